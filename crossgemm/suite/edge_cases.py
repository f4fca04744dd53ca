"""The inputs that break GEMM kernels, for `crossgemm check`."""

from collections.abc import Sequence
from dataclasses import replace

from crossgemm.specs import Case, variant_text
from crossgemm.suite.workloads.registry import find_workloads


def _edge(
    name: str, m: int, n: int, k: int, variant: str = "", layout: str = "kk", batch: int = 1
) -> Case:
    return Case("", m, n, k, variant, batch, layout, name=name)


IN_EVERY_VARIANT = (
    _edge("ragged sizes", 130, 99, 133),
    _edge("ragged tiles of aligned rows", 130, 144, 208),
    _edge("K that no group divides", 9, 144, 2880),
)
EVERYWHERE = (
    *IN_EVERY_VARIANT,
    _edge("M of 1", 1, 144, 208),
    _edge("N of 1", 70, 1, 208),
    _edge("K of 1", 70, 80, 1),
    _edge("one element", 1, 1, 1),
    _edge("M of 0", 0, 16, 16),
    _edge("N of 0", 16, 0, 16),
    _edge("K of 0", 16, 16, 0),
    _edge("row-major B", 80, 96, 112, layout="kn"),
    _edge("column-major A", 80, 96, 112, layout="mk"),
    _edge("both transposed", 80, 96, 112, layout="mn"),
    _edge("no contiguous dimension", 70, 80, 96, "view=strided"),
    _edge("base off 16 bytes", 64, 64, 128, "view=offset"),
    _edge("rows off 16 bytes", 64, 64, 511),
    _edge("rows that end inside 16 bytes", 64, 466, 123, "view=sliced"),
    _edge("batches", 70, 80, 96, batch=3),
    _edge("long sums", 16, 64, 8192, "data=constant"),
)
# Too much work for the interpreter.
ON_A_GPU = (
    _edge("ragged sizes, several waves", 1000, 999, 1001),
    _edge("ragged tiles, persistent loop", 3000, 3024, 1040),
    _edge("store overrun, persistent loop", 20000, 466, 128, "view=sliced"),
    _edge("row-major B, persistent loop", 3008, 3024, 528, layout="kn"),
    _edge("split-K", 130, 272, 16400),
    _edge("split-K at decode", 5, 528, 16400),
    _edge("few tokens, many tiles", 9, 28680, 1040),
    _edge("some tokens, a tile a core", 40, 4112, 4240),
    _edge("output offsets over 2^31", 32769, 65536, 16),
    _edge("operand offsets over 2^31", 16, 32769, 65536),
    _edge("over 65,535 tiles on one axis", 17_000_000, 16, 16),
    _edge("over 65,535 batches", 16, 16, 16, batch=66_000),
)


def edge_cases(workloads: Sequence[str], *, interpreted: bool) -> list[Case]:
    edges = EVERYWHERE if interpreted else EVERYWHERE + ON_A_GPU
    return [
        replace(edge, workload=workload.name, variant=_joined(edge, variant))
        for workload in find_workloads(workloads)
        for variant in workload.variants + workload.other_variants
        for edge in (edges if variant in workload.variants else IN_EVERY_VARIANT)
    ]


def _joined(edge: Case, variant: str) -> str:
    return variant_text(edge.options | replace(edge, variant=variant).options)
