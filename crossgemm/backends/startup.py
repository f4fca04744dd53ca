"""Readies a fresh process. Triton decides whether to interpret at import, so this comes first."""

import os
import re
import warnings
from importlib.util import find_spec

from crossgemm.errors import InputError

OLDEST_TORCH = (2, 11)
OLDEST_TRITON, NEWEST_TRITON = (3, 6), (3, 9)
# In the environment, so that the public ops see them too.
BACKEND_VARIABLE = "CROSSGEMM_BACKEND"  # whose configs the interpreter runs
TUNABLEOP_VARIABLE = "CROSSGEMM_TUNABLEOP"


def version_pair(version: str) -> tuple[int, int]:
    major, minor = re.findall(r"\d+", version)[:2]
    return int(major), int(minor)


def start_triton(*, compiling: bool = False) -> None:
    """Check the versions that pip is not told about; with no GPU, choose the interpreter."""
    if find_spec("torch") is None:
        raise InputError("torch is not installed; install the build for your GPU from pytorch.org")
    import torch

    if version_pair(torch.__version__) < OLDEST_TORCH:
        raise InputError(f"crossgemm needs torch 2.11 or later, and found {torch.__version__}")
    if find_spec("triton") is None:
        raise InputError(
            "Triton is not installed. GPU builds of torch bring their own; "
            "with a CPU build, run: pip install 'triton>=3.6,<3.10'"
        )
    if compiling:
        os.environ["TRITON_INTERPRET"] = "0"
    elif os.environ.get(BACKEND_VARIABLE) or not (
        torch.cuda.is_available() or torch.xpu.is_available()
    ):
        os.environ["TRITON_INTERPRET"] = "1"
    import triton

    # Else torch.compile moves the cache, and everything compiled ahead is compiled again.
    os.environ.setdefault("TRITON_CACHE_DIR", triton.knobs.cache.dir)
    if version_pair(triton.__version__) < OLDEST_TRITON:
        raise InputError(f"crossgemm needs Triton 3.6 or later, and found {triton.__version__}")
    if version_pair(triton.__version__) > NEWEST_TRITON:
        warnings.warn(f"Triton {triton.__version__} is newer than any tested (3.9)", stacklevel=2)
