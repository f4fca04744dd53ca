"""Two providers with one kernel. With PLANT_SLOWDOWN=1, `subject` does 5% more work."""

import itertools
import os

import crossgemm

WORKLOADS = ["matmul-bf16", "fp8-tensor"]
calls = itertools.count(1)


def multiply(operands):
    if len(operands) == 2:
        return crossgemm.matmul(*operands)
    return crossgemm.scaled_matmul(*operands, use_fast_accum=True)


@crossgemm.provider("twin", workloads=WORKLOADS)
def twin(*operands):
    return multiply(operands)


def with_spares(*operands):
    """The extra work gets operands of its own, which no other call brings into the cache."""
    return operands, [one.clone() for one in operands]


@crossgemm.provider("subject", workloads=WORKLOADS, prepare=with_spares)
def subject(operands, spares):
    if os.environ.get("PLANT_SLOWDOWN") == "1" and next(calls) % 20 == 0:
        multiply(spares)
    return multiply(operands)
