"""Plain descriptions of a format, a case, a problem, a device and a kernel config."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any, Literal, NamedTuple, Self

from msgspec import Meta

from crossgemm.errors import Unsupported

Count = Annotated[int, Meta(ge=0, le=2**63 - 1)]  # the bounds apply when a file is read

# Types are named as torch names them, without the "torch." prefix.
DTYPE_BYTES = {
    "float32": 4,
    "int32": 4,
    "float16": 2,
    "bfloat16": 2,
    "int8": 1,
    "float8_e4m3fn": 1,
    "float8_e4m3fnuz": 1,
    "float8_e5m2": 1,
}

ELEMENT_BITS = {name: 8 * size for name, size in DTYPE_BYTES.items()} | {
    "uint4": 4,
    "float4_e2m1": 4,
}

# The contiguous dimension of A, then of B. "kk" is x @ W.T; "kn" is two row-major matrices.
LAYOUTS = ("kk", "kn", "mk", "mn")

# What shares a scale. "row": a row of A, or a column of B. "block": 1×128 of A, or 128×128 of B.
# "mx": 32 along K, with a power of two for a scale. "group": Problem.group_size along K.
Scaling = Literal["none", "tensor", "row", "block", "mx", "group"]
SCALE_BLOCK = 128
MX_BLOCK = 32
NV_BLOCK = 16
SWIZZLE_LINES, SWIZZLE_GROUPS = 128, 4  # a tile of swizzled scales
EVERY_STEP = 1  # as promote_every: after each K step, where the matrix instruction cannot be asked
# Gate and up columns alternate in runs of this many.
INTERLEAVES = (1, 8, 64, 128)
MOST_EXPERTS = 1024  # a program holds all their offsets at once

# What a kernel may have to do with its sums before it stores them, in this order.
EpilogueStep = Literal["tensor scale", "row scales", "swiglu", "quantize"]
PORTABLE_KERNELS = ("gemm", "mx_swiglu")  # any other is for one architecture

Activation = Literal["none", "forward", "backward"]
ScaleAxes = Literal["rowwise", "columnwise", "both"]
Addressing = Literal["pointers", "block_pointers", "host_descriptors", "device_descriptors"]
Schedule = Literal["tiled", "persistent", "split_k", "stream_k"]
TileOrder = Literal["row", "column"]


class Format(NamedTuple):
    """How a GEMM's operands are stored. Each layer has a registry of its own, keyed by `name`."""

    name: str
    element: str  # the type of the weights, and of the activations too unless `packed`
    scaling: Scaling = "none"
    scale_type: str = "float32"  # empty where it is the activations' 16-bit type
    group_sizes: tuple[int, ...] = (0,)  # along K; the first is the default, and 0 is all of K
    packed: bool = False  # into 32-bit words, which the kernel unpacks for 16-bit activations
    has_tensor_scale: bool = False  # a second level above the groups' scales, as in NVFP4

    @property
    def bits(self) -> int:
        return ELEMENT_BITS[self.element]

    @property
    def rows_per_scale(self) -> int:
        """Of an [N,K] weight."""
        return SCALE_BLOCK if self.scaling == "block" else 1

    @property
    def is_group_major(self) -> bool:
        """Whether a packed weight keeps its scales as [groups, N], so that they load as tiles."""
        return self.packed and self.group_sizes != (0,) and self.rows_per_scale == 1

    def stored_group(self, group_size: int) -> int:
        """Elements along K to each stored scale. Packed NVFP4 keeps four in a word."""
        return 4 * group_size if self.packed and self.has_tensor_scale else group_size

    def block(self, k: int, group_size: int) -> tuple[int, int]:
        """The rows and columns of an [N,K] weight that share a scale."""
        return self.rows_per_scale, group_size or max(k, 1)


ALL_FORMATS = {
    one.name: one
    for one in (
        Format("matmul-fp16", "float16"),
        Format("matmul-bf16", "bfloat16"),
        Format("int8", "int8"),
        Format("int8-scaled", "int8", "row"),
        Format("fp8-tensor", "float8_e4m3fn", "tensor"),
        Format("fp8-row", "float8_e4m3fn", "row"),
        Format("fp8-block", "float8_e4m3fn", "block", "float32", (SCALE_BLOCK,)),
        Format("mxfp8", "float8_e4m3fn", "mx", "float8_e8m0fnu", (MX_BLOCK,)),
        Format("mxfp4", "float4_e2m1", "mx", "float8_e8m0fnu", (MX_BLOCK,)),
        Format("nvfp4", "float4_e2m1", "group", "float8_e4m3fn", (NV_BLOCK,), False, True),
        Format("w8a16", "int8", "row", packed=True),
        Format("wfp8a16", "float8_e4m3fn", "block", "float32", (SCALE_BLOCK,), packed=True),
        Format("w4a16", "uint4", "group", "", (128, 64, 32), packed=True),
        Format("wmxfp4a16", "float4_e2m1", "mx", "float8_e8m0fnu", (MX_BLOCK,), packed=True),
        Format("wnvfp4a16", "float4_e2m1", "group", "float8_e4m3fn", (NV_BLOCK,), True, True),
    )
}


@dataclass(frozen=True)
class Case:
    """One thing to benchmark: a workload on [M,K] @ [K,N]. A workload that is no GEMM has K=0."""

    workload: str
    m: Count
    n: Count
    k: Count
    variant: str = ""  # space-separated key=value, sorted by key
    batch: Count = 1
    layout: str = "kk"
    experts: Count = 0
    # Where the case came from. Neither changes what is measured, so neither is part of identity.
    name: str = field(default="", compare=False)
    count: Count = field(default=1, compare=False)

    @property
    def options(self) -> dict[str, str]:
        return dict(pair.split("=", 1) for pair in self.variant.split())

    @property
    def has_packed_weights(self) -> bool:
        """As an option of a fused workload."""
        return self.options.get("weights", "16bit") != "16bit"

    @property
    def shape(self) -> str:
        return f"{self.m}x{self.n}x{self.k}"

    @property
    def label(self) -> str:
        parts = (
            self.workload,
            self.shape,
            self.variant,
            f"batch={self.batch}" if self.batch != 1 else "",
            f"layout={self.layout}" if self.layout != "kk" else "",
            f"experts={self.experts}" if self.experts else "",
        )
        return " ".join(part for part in parts if part)


def variant_text(options: dict[str, str]) -> str:
    return " ".join(f"{key}={value}" for key, value in sorted(options.items()))


@dataclass(frozen=True)
class Problem:
    """Everything about a launch that a config may depend on."""

    m: int
    n: int
    k: int
    a_dtype: str
    b_dtype: str
    out_dtype: str
    scaling: Scaling = "none"
    fast_accum: bool = False
    layout: str = "kk"
    # Each operand has a contiguous dimension, with its base and other strides on 16 bytes.
    aligned: bool = True
    out_aligned: bool = True
    wide_offsets: bool = False  # some element lies 2^31 or more from its tensor's base
    batch: int = 1
    experts: int = 0
    group_size: int = 0  # elements along K that share a scale; 0 if scales do not vary along K
    zero_points: bool = False
    interleave: int = 0  # one of INTERLEAVES, if the result is silu(gate) · up and N counts both
    gathered: bool = False  # an index names the row of A for each row of the result
    experts_apart: bool = False  # the experts' weights are not the rows of one matrix
    tiny_scales: bool = False  # packed weights so small that bf16 has no exponents to spare
    # SwiGLU and MX quantization alone, on an [M,N] input. There is no product, and K is 0.
    activation: Activation = "none"
    scale_axes: ScaleAxes = "rowwise"
    clamped: bool = False
    swizzled: bool = False  # its scales, or a GEMM's, are flat, in cuBLASLt's tiles

    @property
    def operand_bytes(self) -> int:
        return -(-ELEMENT_BITS[self.a_dtype] // 8)

    @property
    def format(self) -> Format:
        """Of a GEMM. AMD's fnuz counts as e4m3fn, and int8 with a tensor's scale as by rows."""
        scaling = "row" if (self.b_dtype, self.scaling) == ("int8", "tensor") else self.scaling
        wanted = self.b_dtype.removesuffix("uz"), scaling, self.is_packed
        for one in ALL_FORMATS.values():
            if (one.element, one.scaling, one.packed) == wanted:
                return one
        raise Unsupported(f"no format has {self.b_dtype} weights with {self.scaling} scales")

    @property
    def is_packed(self) -> bool:
        """16-bit activations meet narrower weights, and only the weights have scales."""
        return self.a_dtype != self.b_dtype

    @property
    def is_plain(self) -> bool:
        """The main loop only multiplies: it neither unpacks nor scales."""
        return not self.is_packed and not self.group_size

    @property
    def weight_bits(self) -> int:
        return ELEMENT_BITS[self.b_dtype]

    @property
    def is_fp8(self) -> bool:
        return self.a_dtype.startswith("float8")

    @property
    def is_fp4(self) -> bool:
        """Both operands are, with two codes along K in each byte."""
        return self.a_dtype == "float4_e2m1"

    @property
    def is_microscaled(self) -> bool:
        """Both operands have the small groups that some matrix instructions scale themselves."""
        return not self.is_packed and self.scaling in ("mx", "group")

    @property
    def epilogue(self) -> tuple[EpilogueStep, ...]:
        """Each kernel accepts or declines these steps."""
        if not self.k:
            return ()
        steps: dict[EpilogueStep, bool] = {
            "tensor scale": self.scaling == "tensor" or self.format.has_tensor_scale,
            "row scales": self.scaling == "row",
            "swiglu": self.interleave > 0,
            "quantize": self.out_dtype.startswith("float8"),
        }
        return tuple(step for step, is_taken in steps.items() if is_taken)

    @property
    def can_prefetch(self) -> bool:
        """Where a tile's lines lie is known before the previous kernel has finished."""
        return self.aligned and self.layout == "kk" and self.batch == 1 and not self.experts

    def most_bands(self, block_m: int) -> int:
        """Rows of tiles. With experts it is a bound, since each may end in a partial one."""
        return min(self.m, (self.m + max(1, self.experts) * (block_m - 1)) // block_m)


@dataclass(frozen=True)
class Device:
    """A chip as its driver describes it. It holds nothing that identifies the machine."""

    backend: str  # "cuda", "rocm", "xpu" or "interpreter"
    name: str
    arch: str  # "sm_90", "gfx942", ...
    cores: Count  # SMs, CUs or Xe cores
    shared_bytes: Count  # the most that one block may use
    cache_bytes: Count  # last level
    memory_bytes: Count


@dataclass(frozen=True)
class KernelConfig:
    """One way to launch a kernel. Blocks are in the problem's M and N, even with weight_as_a."""

    block_m: int
    block_n: int
    block_k: int
    num_warps: int = 4
    num_stages: int = 3
    addressing: Addressing = "pointers"
    schedule: Schedule = "tiled"
    split_k: int = 1
    tile_order: TileOrder = "row"
    group: int = 8  # tile rows (or columns) walked together, so that they share operands in cache
    weight_as_a: bool = False  # compute the transposed product, putting few tokens on the MMA's N
    store_slices: int = 1  # storing a tile in 2 or 4 slices frees shared memory for a stage
    promote_every: int = 0  # FP8 products summed in the matrix unit before an fp32 add; 0: no limit
    flatten: bool = True  # pipeline a persistent loop's loads across tile boundaries
    warp_specialize: bool = False
    dependent_launch: bool = False  # overlap this launch's start-up with the previous kernel's tail
    chiplets: int = 1  # dies that are dealt programs in turn, each with its own cache
    compiler_options: tuple[tuple[str, int | str | bool], ...] = ()  # passed to Triton unread
    wait_each_step: bool = False  # leave no matrix instruction in flight between K steps
    kernel: str = "gemm"  # a name in kernels/registry.py
    second_n: int = 0  # of block_n, the columns that have an accumulator of their own
    prefetch_bytes: int = 0  # of each weight row, fetched to cache while a dependent launch waits
    tokens_by_pointers: bool = False  # whatever the addressing of the rest
    unit_scales: bool = False  # multiply FP8 by the MX instruction, with every scale 1
    drains_stores: bool = False  # split-K waits for its stores, where a barrier does not
    scaled_mma: bool = False  # the matrix instruction applies the scales; else we widen to bf16
    streams_weights: bool = False  # pointer loads of them bypass the first cache, as `.cg` does
    cluster_m: int = 1  # neighbouring tiles along M, whose blocks load their weights once for all
    cluster_n: int = 1  # the same along N, for their tokens
    blocks_per_sm: int = 1  # that share an SM's registers and shared memory
    mma_parts: int = 1  # matrix instructions that cover a tile's width, where sums are promoted
    scales_by_descriptor: bool = False  # swizzled ones, for each operand that takes whole tiles

    @property
    def provider(self) -> str:
        return "triton" if self.kernel in PORTABLE_KERNELS else "native"

    @property
    def is_persistent(self) -> bool:
        """Each core has one program, which loops over tiles."""
        return self.schedule in ("persistent", "stream_k")

    def suits(self, problem: Problem) -> bool:
        """Whether tiles keep gate and up columns together, and each part within a scale block."""
        run, narrowest = problem.interleave, self.second_n or self.block_n
        if problem.scaling == "block" and self.second_n and self.block_n != 2 * self.second_n:
            return False
        is_one_pair = self.block_n == 2 * run and self.second_n in (0, run)
        return not run or is_one_pair or (narrowest % (2 * run) == 0 and not problem.is_fp8)

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"compiler_options": dict(self.compiler_options)}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return cls(**config_fields(data))

    @property
    def label(self) -> str:
        parts = [
            f"{self.block_m}x{self.block_n}x{self.block_k}",
            f"warps={self.num_warps} stages={self.num_stages}",
            self.addressing,
            f"split_k={self.split_k}" if self.schedule == "split_k" else self.schedule,
            f"{self.tile_order}/{self.group}",
        ]
        plain = asdict(KernelConfig(self.block_m, self.block_n, self.block_k))
        shown = (
            "num_warps",
            "num_stages",
            "addressing",
            "schedule",
            "split_k",
            "tile_order",
            "group",
        )
        for name, value in asdict(self).items():
            if name == "kernel":
                parts += [value] * (self.provider == "native")
            elif name not in (*shown, "compiler_options") and value != plain[name]:
                parts.append(name if value is True else f"{name}={value}")
        parts += [f"{name}={value}" for name, value in self.compiler_options]
        return " ".join(parts)


def config_fields(saved: dict[str, Any]) -> dict[str, Any]:
    """A KernelConfig's fields from its saved form, in which 0.1.0 had `native` for `kernel`."""
    fields = saved | {"compiler_options": tuple(sorted(saved.get("compiler_options", {}).items()))}
    if isinstance(fields.get("native"), bool) and fields.pop("native"):
        fields["kernel"] = "sm90_swap_ab" if fields.get("weight_as_a") else "sm90_tokens"
    return fields


def current_label(saved: str) -> str:
    """A config's label, in which 0.1.0 had "native" for the kernel's name."""
    words = saved.split(" ")
    kernel = config_fields({"native": True, "weight_as_a": "weight_as_a" in words})["kernel"]
    return " ".join(kernel if word == "native" else word for word in words)
