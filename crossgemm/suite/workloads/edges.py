"""The inputs that break GEMM kernels, for `crossgemm check`."""

from typing import NamedTuple

from crossgemm.specs import Case


class Edges(NamedTuple):
    in_every_variant: tuple[Case, ...]
    in_suite_variants: tuple[Case, ...]  # as well as the former
    # More of each, which would be too much work for the interpreter.
    in_suite_variants_on_a_gpu: tuple[Case, ...]
    in_every_variant_on_a_gpu: tuple[Case, ...] = ()


def edge(
    name: str,
    m: int,
    n: int,
    k: int,
    variant: str = "",
    layout: str = "kk",
    batch: int = 1,
    experts: int = 0,
) -> Case:
    """A case of no workload yet. Its options override those of the variant that it is run in."""
    return Case("", m, n, k, variant, batch, layout, experts, name=name)


IN_EVERY_VARIANT = (
    edge("ragged sizes", 130, 99, 133),
    edge("ragged tiles of aligned rows", 130, 144, 208, "data=ends"),
    edge("K that no group divides", 9, 144, 2880),
)
EVERYWHERE = (
    edge("M of 1", 1, 144, 208),
    edge("N of 1", 70, 1, 208),
    edge("K of 1", 70, 80, 1),
    edge("one element", 1, 1, 1),
    edge("M of 0", 0, 16, 16),
    edge("N of 0", 16, 0, 16),
    edge("K of 0", 16, 16, 0),
    edge("row-major B", 80, 96, 112, layout="kn"),
    edge("column-major A", 80, 96, 112, layout="mk"),
    edge("both transposed", 80, 96, 112, layout="mn"),
    edge("no contiguous dimension", 70, 80, 96, "view=strided"),
    edge("base off 16 bytes", 64, 64, 128, "view=offset"),
    edge("rows off 16 bytes", 64, 64, 511),
    edge("rows that end inside 16 bytes", 64, 466, 123, "view=sliced"),
    edge("batches", 70, 80, 96, batch=3),
    edge("long sums", 16, 64, 8192, "data=constant"),
)
ON_A_GPU = (
    edge("ragged sizes, several waves", 1000, 999, 1001),
    edge("ragged tiles, persistent loop", 3000, 3024, 1040),
    edge("store overrun, persistent loop", 20000, 466, 128, "view=sliced"),
    edge("row-major B, persistent loop", 3008, 3024, 528, layout="kn"),
    edge("split-K", 130, 272, 16400),
    edge("split-K at decode", 5, 528, 16400),
    edge("few tokens, many tiles", 9, 28680, 1040),
    edge("some tokens, a tile per SM or CU", 40, 4112, 4240),
    edge("few tokens, a tile per SM or CU", 9, 8208, 4112),
    edge("one token, a tile per SM or CU", 1, 8208, 4096),
    edge("under a tile of tokens", 96, 5136, 1040),
    edge("uneven tiles", 777, 2880, 1040),
    edge("the ends of each range, in whole tiles", 128, 512, 1024, "data=ends"),
    edge("the ends of each range, at decode", 16, 512, 1024, "data=ends"),
    edge("output offsets over 2^31", 32769, 65536, 16),
    edge("operand offsets over 2^31", 16, 32769, 65536),
    edge("over 65,535 tiles on one axis", 17_000_000, 16, 16),
    edge("over 65,535 batches", 16, 16, 16, batch=66_000),
)
GEMM_EDGES = Edges(IN_EVERY_VARIANT, EVERYWHERE, ON_A_GPU)
