"""Specialises cuda/gemm.cu for a problem's formats and a config."""

from pathlib import Path
from typing import NamedTuple

from crossgemm.kernels.sm90.nvrtc import Binary, Metadata, compile_file
from crossgemm.specs import KernelConfig, Problem

SOURCE = Path(__file__).parent / "cuda/gemm.cu"
SM_SHARED_BYTES = 233472
RESERVED_BYTES = 1024  # of shared memory, by the driver, for each block
REGISTERS_PER_LANE = 512  # shared by the warps of a quarter of an SM
INSTRUCTIONS = {  # the depth and types, and what follows the operands
    "float16": ("k16.f32.f16.f16", ", 1, 1, 0, 0"),
    "bfloat16": ("k16.f32.bf16.bf16", ", 1, 1, 0, 0"),
    "float8_e4m3fn": ("k32.f32.e4m3.e4m3", ", 1, 1"),
    "int8": ("k32.s32.s8.s8", ""),
}
ENUMS = """
enum class Type { float16, bfloat16, float8_e4m3fn, int8, int32, uint4, float4_e2m1 };
enum class Scaling { none, tensor, row, block, group, mx };
"""


class Threads(NamedTuple):
    """A block's consumer warpgroups and producer threads, and the registers of each thread."""

    consumers: int
    producers: int
    registers: int
    producer_registers: int  # 0 if the producer does not hand any of its own to the consumers

    @property
    def in_all(self) -> int:
        return 128 * self.consumers + self.producers


def threads_for(problem: Problem, config: KernelConfig) -> Threads:
    consumers = config.num_warps // 4
    trades = consumers > 1 and config.blocks_per_sm == 1  # only whole warpgroups can
    copies_much = problem.gathered or (problem.is_fp8 and problem.scaling == "mx")
    producers = 128 if trades or copies_much else 32
    if problem.scaling == "block":  # which warps other than TMA's copy
        producers = max(producers, 128 // config.blocks_per_sm)
    warps = (config.num_warps + producers // 32) * config.blocks_per_sm
    even_share = min(255, REGISTERS_PER_LANE // -(-warps // 4) // 8 * 8)
    if not trades:
        return Threads(consumers, producers, even_share, 0)
    kept = 56 if copies_much else 40 if consumers == 2 else 32
    if consumers == 2 and problem.is_plain and not problem.experts:
        kept = 24  # it only drives TMA
    return Threads(
        consumers, producers, (even_share * (consumers + 1) - kept) // consumers // 8 * 8, kept
    )


def compile_gemm(problem: Problem, config: KernelConfig, has_wide_index: bool = False) -> Binary:
    threads = threads_for(problem, config)
    shared_bytes = SM_SHARED_BYTES // config.blocks_per_sm // 128 * 128 - RESERVED_BYTES
    width = config.block_m if config.weight_as_a else config.block_n
    mma_n = width // config.mma_parts
    promotes = config.promote_every > 0
    constants = {
        "WEIGHT_BITS": problem.weight_bits,
        "GROUP_SIZE": problem.format.stored_group(problem.group_size),
        "IS_NVFP4": problem.format.has_tensor_scale,
        "ZERO_POINTS": problem.zero_points,
        "INTERLEAVE": problem.interleave,
        "EXPERT_SLOTS": problem.experts and max(32, 1 << (problem.experts - 1).bit_length()),
        "GATHERED": problem.gathered,
        "BLOCK_M": config.block_m,
        "BLOCK_N": config.block_n,
        "BLOCK_K": config.block_k,
        "SWAP_AB": config.weight_as_a,
        "MMA_N": mma_n,
        "PROMOTES": promotes,
        "PERSISTENT": config.schedule == "persistent",
        "CLUSTER_M": config.cluster_m,
        "CLUSTER_N": config.cluster_n,
        "SPLIT_K": config.split_k,
        "MOST_STAGES": config.num_stages,
        "SHARED_BYTES": shared_bytes,
        "BLOCKS_PER_SM": config.blocks_per_sm,
        "CONSUMERS": threads.consumers,
        "PRODUCER_THREADS": threads.producers,
        "REGISTERS": threads.registers,
        "PRODUCER_REGISTERS": threads.producer_registers,
    }
    loop = "UnpackingLoop" if problem.is_packed else "PromotingLoop" if promotes else "PlainLoop"
    is_cluster = cluster_size(config) > 1 or local_splits(config) > 1
    lines = [
        ENUMS,
        f"constexpr Type TOKEN = Type::{problem.a_dtype}, WEIGHT = Type::{problem.b_dtype};",
        f"constexpr Type OUT = Type::{problem.out_dtype};",
        f"constexpr Scaling SCALING = Scaling::{problem.scaling};",
        f"typedef {'long long' if has_wide_index else 'int'} Index;",
        *(f"constexpr int {name} = {int(value)};" for name, value in constants.items()),
        f"#define MAINLOOP {loop}",
        f"#define CLUSTER_DIMS {'__cluster_dims__(CLUSTER, 1, 1)' * is_cluster}",
        *_instructions(problem.a_dtype, mma_n),
    ]
    metadata = Metadata(threads.in_all // 32, shared_bytes)
    return compile_file(SOURCE, "wgmma_gemm", "\n".join(lines), metadata)


def cluster_size(config: KernelConfig) -> int:
    return config.cluster_m * config.cluster_n * config.split_k


def local_splits(config: KernelConfig) -> int:
    """The warpgroups that have the same rows, and split each step's K."""
    rows = config.block_n if config.weight_as_a else config.block_m
    return -(-16 * config.num_warps // rows)


def _instructions(dtype: str, width: int) -> list[str]:
    """Macros, since inline PTX must name each register, which no template can do."""
    shape, flags = INSTRUCTIONS[dtype]
    count, kind = width // 2, "r" if dtype == "int8" else "f"
    sums = ", ".join(f"%{i}" for i in range(count))
    outputs = ", ".join(f'"+{kind}"((sums)[{i}])' for i in range(count))

    def macro(name: str, a: str, inputs: str, flags: str) -> str:
        instruction = f"wgmma.mma_async.sync.aligned.m64n{width}{shape} {{{sums}}}, {a}"
        text = rf".reg .pred p; setp.ne.b32 p, %{count}, 0;\n{instruction}, %{count + 1}, p{flags};"
        operands = f'{outputs} : "r"(int(keeps)), "l"(b), {inputs}'
        return f'#define {name}(sums, a, b, keeps) asm volatile("{{{text}}}" : {operands})'

    registers = "{" + ", ".join(f"%{count + 2 + i}" for i in range(4)) + "}"
    words = ", ".join(f'"r"((a)[{i}])' for i in range(4))
    return [
        macro("WGMMA", f"%{count + 2}", '"l"(a)', flags),
        # A in registers has no flag that would transpose it.
        macro("WGMMA_FROM_REGISTERS", registers, words, flags.removesuffix(", 0")),
    ]
