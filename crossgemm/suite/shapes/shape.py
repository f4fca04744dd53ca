"""A GEMM's size before a workload is chosen for it."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from crossgemm.specs import MOST_EXPERTS

MAX_DIMENSION = 2**31 - 1
DEFAULT_EXPERTS = 8
FAMILIES = ("gemm", "swiglu", "moe", "activation")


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
    # The only workloads that it is for. The user's own shapes have none: they run in the GEMM
    # workloads, and in any other that is named.
    family: str = ""
    experts: int = 0  # for the moe family, where M counts the rows of them all
    fixed: str = ""  # options that its layer decides whatever --variant says, such as "top_k=8"
    also: str = ""  # a variant that it runs in besides the usual one, where the workload has it
    # A routed layer, which the sizes above give as a batch, as the moe family takes it.
    grouped: "Shape | None" = field(default=None, compare=False)
    # A file may state experts for rows that no moe workload runs. With --experts that is a mistake.
    from_file: bool = field(default=False, compare=False)

    @property
    def activations(self) -> str:
        """The 16-bit type that its source states for A, as a variant names it, or nothing."""
        return {"float16": "fp16", "bfloat16": "bf16"}.get(self.dtype.partition("*")[0], "")


def nothing_to_time(label: str) -> str:
    return f"{label} is 0, so there is nothing to time"


def flag_unrunnable(shape: Shape) -> Shape:
    """The shape, with the reason in `unsupported` if its sizes rule out every workload."""
    for label, size in (("M", shape.m), ("N", shape.n), ("K", shape.k), ("batch", shape.batch)):
        if size == 0 and not (label == "K" and shape.workload.startswith("mxfp8-swiglu")):
            return replace(shape, unsupported=nothing_to_time(label))
        if size > MAX_DIMENSION:
            return replace(shape, unsupported=f"{label} is above {MAX_DIMENSION}")
    if shape.experts > MOST_EXPERTS:
        return replace(shape, unsupported=f"there are more than {MOST_EXPERTS} experts")
    return shape


def expert_options(layer: str) -> str:
    """Only gate_up ends in the activation, and down reads rows that are sorted already."""
    if layer.endswith("gate_up"):
        return ""
    return "act=none rows=sorted" if layer.endswith("down") else "act=none"


def for_family(family: str, shapes: Iterable[Shape]) -> tuple[Shape, ...]:
    """An activation has no product, and so no K."""
    return tuple(
        replace(shape, family=family, k=0 if family == "activation" else shape.k)
        for shape in shapes
    )
