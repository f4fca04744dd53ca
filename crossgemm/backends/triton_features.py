"""What the installed Triton can do. Removed functions still exist and raise, so ask its version."""

import triton

from crossgemm.backends.startup import version_pair


def interprets_dot_scaled() -> bool:
    return version_pair(triton.__version__) >= (3, 9)


def has_block_pointers() -> bool:
    return version_pair(triton.__version__) < (3, 7)  # Intel's 3.7 makes masked loads of them


def has_int8_tcgen05() -> bool:
    return version_pair(triton.__version__) >= (3, 8)  # older ones fall back to mma.sync


def fits_paired_block_tiles() -> bool:
    """Whether sm_90 holds a block-scaled 128×128 tile in four warps. Triton 3.9's spills."""
    return version_pair(triton.__version__) < (3, 7)


def has_launch_control() -> bool:
    """Whether Blackwell's Cluster Launch Control is a compile option."""
    try:
        from triton.backends.nvidia.compiler import CUDAOptions
    except ImportError:  # another vendor's build
        return False
    return "clc" in CUDAOptions.__dataclass_fields__
