"""What the installed Triton can do. Removed functions still exist and raise, so ask its version."""

import triton

from crossgemm.backends.startup import version_pair


def has_block_pointers() -> bool:
    return version_pair(triton.__version__) < (3, 8)  # deprecated in 3.8, removed in 3.9
