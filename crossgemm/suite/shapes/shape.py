"""A GEMM's size before a workload is chosen for it."""

from dataclasses import dataclass, replace

MAX_DIMENSION = 2**31 - 1


@dataclass(frozen=True)
class Shape:
    """[M,K] @ [K,N], in torch's terms."""

    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "kk"
    name: str = ""
    count: int = 1  # calls in the program or forward pass that it came from
    # The workload that its source asks for; empty where any will do. It may name one that does
    # not exist, such as matmul-fp32: the run reports that row as unsupported.
    workload: str = ""
    dtype: str = ""  # the operand type that its source states
    # Why no workload can run it as written, such as a zero size: the reason on its unsupported row.
    unsupported: str = ""

    @property
    def activations(self) -> str:
        """The 16-bit type that its source states for A, as a variant names it, or nothing."""
        return {"float16": "fp16", "bfloat16": "bf16"}.get(self.dtype.partition("*")[0], "")


def flag_unrunnable(shape: Shape) -> Shape:
    """The shape, with the reason in `unsupported` if its sizes rule out every workload."""
    for label, size in (("M", shape.m), ("N", shape.n), ("K", shape.k), ("batch", shape.batch)):
        if size == 0:
            return replace(shape, unsupported=f"{label} is 0, so there is nothing to time")
        if size > MAX_DIMENSION:
            return replace(shape, unsupported=f"{label} is above {MAX_DIMENSION}")
    return shape
