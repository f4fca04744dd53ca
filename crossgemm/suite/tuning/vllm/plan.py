"""Which of vLLM's files a model needs, and the configs worth trying for each."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from crossgemm.errors import InputError
from crossgemm.specs import SCALE_BLOCK, Case
from crossgemm.suite.shapes.models.layers import Model
from crossgemm.suite.shapes.shape import Shape

DENSE = "fp8-block"
WORKLOADS = ("moe-bf16", "moe-fp8", DENSE)
UNQUANTIZED = ("router", "head")  # an FP8 checkpoint keeps these layers in 16 bits

Config = dict[str, Any]


class Gemm(NamedTuple):
    workload: str
    m: int
    n: int
    k: int
    experts: int
    is_gathered: bool

    @classmethod
    def of(cls, case: Case) -> "Gemm":
        is_gathered = case.options.get("rows") == "gathered"
        return cls(case.workload, case.m, case.n, case.k, case.experts, is_gathered)


class Slot(NamedTuple):
    """One token count in one file. vLLM runs both of an expert's GEMMs with the same config."""

    tokens: int
    gemms: tuple[Gemm, ...]


def slots_of(
    model: Model, tokens: Sequence[int], tp: int, ep: int, workloads: Sequence[str]
) -> list[Slot]:
    """`workloads` that are not named are all those that the model has layers for."""
    for name in workloads:
        if name not in WORKLOADS:
            raise InputError(f"vLLM has config files for {', '.join(WORKLOADS)}, not {name!r}")
    slots = []
    for size in sorted(set(tokens)):
        layers = dict(zip(model.layers, model.shapes([size], tp, ep), strict=True))
        routed = [(layer.name, shape.grouped) for layer, shape in layers.items() if shape.grouped]
        for up, down in _expert_pairs(routed):
            slots += [
                Slot(size, (_gemm(name, up, is_gathered=True), _gemm(name, down)))
                for name in WORKLOADS
                if name != DENSE
            ]
        slots += [
            Slot(size, (_gemm(DENSE, shape),))
            for layer, shape in layers.items()
            if not layer.experts and not layer.name.endswith(UNQUANTIZED)
        ]
    for name in workloads or [one.gemms[0].workload for one in slots] or [DENSE]:
        if all(one.gemms[0].workload != name for one in slots):
            raise InputError(f"{model.name} has no layers for {name}")
    return [
        one for one in dict.fromkeys(slots) if one.gemms[0].workload in (workloads or WORKLOADS)
    ]


def _gemm(workload: str, shape: Shape, is_gathered: bool = False) -> Gemm:
    return Gemm(workload, shape.m, shape.n, shape.k, shape.experts, is_gathered)


def _expert_pairs(routed: list[tuple[str, Shape]]) -> Iterator[tuple[Shape, Shape]]:
    downs = [shape for name, shape in routed if name.endswith("down")]
    for name, up in routed:
        if name.endswith("down"):
            continue
        fitting = (one for one in downs if (one.n, one.experts) == (up.k, up.experts))
        down = next((one for one in fitting if up.n in (one.k, 2 * one.k)), None)
        if down is None:
            raise InputError(f"vLLM tunes {name} with its down layer, and the model has none")
        yield up, down


def candidates(slot: Slot, shared_bytes: int) -> list[Config]:
    """Tiles near an expert's share of the rows, with the deepest pipelines that fit the chip."""
    gemm = slot.gemms[0]
    rows = gemm.m / min(gemm.m, max(1, gemm.experts))
    is_fp8 = "fp8" in gemm.workload
    heights = [size for size in (16, 32, 64, 128) if min(rows / 2, 64) <= size <= max(16, 2 * rows)]
    found = []
    for m, n, k in product(heights, (32, 64, 128, 256), (64, 128, 256)):
        # The FP8 kernels apply one scale a step, so a longer step is wrong and a shorter one slow.
        if (is_fp8 and k != SCALE_BLOCK) or n < m or (m > 16 and (n == 32 or k == 256)):
            continue
        stage_bytes = (m + n) * k * (1 if is_fp8 else 2)
        depths = [depth for depth in (2, 3, 4, 5) if depth * stage_bytes <= shared_bytes]
        warps = (4,) if m * n < 128 * 128 else (4, 8) if m * n == 128 * 128 else (8,)
        groups = (1, 16) if rows > 2 * m else (1,)
        found += [
            {"BLOCK_SIZE_M": m, "BLOCK_SIZE_N": n, "BLOCK_SIZE_K": k, "GROUP_SIZE_M": group}
            | {"num_warps": num_warps, "num_stages": depth}
            for group, num_warps, depth in product(groups, warps, depths[-3:])
        ]
    return found
