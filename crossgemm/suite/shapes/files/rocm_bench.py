"""The hipblaslt-bench and rocblas-bench commands that those libraries log, and rocBLAS's trace."""

import re
from dataclasses import replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import (
    REMEMBERED_CALLS,
    column_major_shape,
    is_gemm,
    is_transposed,
    rocm_scaling,
)
from crossgemm.suite.shapes.files.dtypes import known_dtype
from crossgemm.suite.shapes.files.sizes import plain_size
from crossgemm.suite.shapes.shape import Shape

_COMMAND = re.compile(r"(?:hipblaslt|rocblas)-bench(?:\.exe)?(?=[\s;\"]+--?[a-z])")
_UNIQ_COUNT = re.compile(r"\s*([0-9]{1,18})\s+(?:\S*/)?")  # from `sort | uniq -c`
_FLAGS = {
    "m": "m",
    "sizem": "m",
    "n": "n",
    "sizen": "n",
    "k": "k",
    "sizek": "k",
    "f": "function",
    "function": "function",
    "r": "precision",
    "precision": "precision",
    "batch": "batch",
    "batch_count": "batch",
    "transa": "transA",
    "transposea": "transA",
    "transb": "transB",
    "transposeb": "transB",
    "scalea": "scaleA",
    "scaleb": "scaleB",
    **{name: name for name in ("a_type", "b_type", "d_type", "compute_type", "grouped_gemm")},
}
# A flag that matters, and its value unless another flag comes next.
_OPTION = re.compile(rf" --?({'|'.join(_FLAGS)})(?![^ ])(?: +(?!--?[a-z])([^ ]+))?")
_SPACES = str.maketrans(dict.fromkeys("\t\n\xa0=;\"'", " "))
_TRACE = re.compile(
    r"rocblas_([hsdcz]?)gemm((?:_strided)?_batched)?(?:_ex)?(?:_64)?"
    r",([ntc]),([ntc]),([0-9]+),([0-9]+),([0-9]+)(,.*)"
)
_TYPE = re.compile(r",(\w+_[rc])(?=,)")
_LAST_NUMBER = re.compile(r".*,([0-9]+)(?![^,\s])")
_BEFORE_LAST_TYPE = re.compile(r".*,([0-9]+),\w+_[rc],")


def read_line(line: str) -> list[Shape]:
    """The GEMM commands on a line in lower case."""
    if "-bench" not in line:
        return []
    prefix, *commands = _COMMAND.split(line)
    if prefix.lstrip().startswith("#"):
        return []
    shapes = [shape for command in commands if (shape := _read_command(command))]
    if count := _UNIQ_COUNT.fullmatch(prefix):
        return [replace(shape, count=int(count[1])) for shape in shapes]
    return shapes


@lru_cache(REMEMBERED_CALLS)
def _read_command(command: str) -> Shape | None:
    # _shape remembers too, for commands that differ only in flags that are not read.
    return _shape(tuple(_OPTION.findall(command.translate(_SPACES))))


@lru_cache(REMEMBERED_CALLS)
def _shape(options: tuple[tuple[str, str], ...]) -> Shape | None:
    flags: dict[str, str] = {}
    grouped = any(flag == "grouped_gemm" for flag, _ in options)
    for flag, value in options:
        if flags.setdefault(_FLAGS[flag], value) != value and not grouped:
            raise InputError(f"{_FLAGS[flag]} is given twice, with different values")
    function = flags.get("function", "gemm")
    if not is_gemm(function):
        return None
    for flag in ("m", "n", "k"):
        if flag not in flags:
            raise InputError(f"the command has no -{flag}; was it cut short?")
    m, n, k = (plain_size(flags[flag], f"-{flag}") for flag in ("m", "n", "k"))
    a_transposed, b_transposed = (
        is_transposed(flags.get(flag, "n"), flag) for flag in ("transA", "transB")
    )
    precision = flags.get("precision", "")
    a, b, d = (flags.get(flag, precision) for flag in ("a_type", "b_type", "d_type"))
    if known_dtype(a) == "float32" and known_dtype(flags.get("compute_type", "")) == "tf32":
        a = b = "tf32"
    # rocblas-bench ignores a batch count that its function has no use for.
    batched = "function" not in flags or function == "matmul" or "batched" in function
    batch = plain_size(flags.get("batch", "1"), "--batch_count") if batched else 1
    scaling = rocm_scaling(flags.get("scaleA", ""), flags.get("scaleB", ""))
    shape = column_major_shape((m, n, k), (a_transposed, b_transposed), (a, b, d), batch, scaling)
    if grouped:
        return replace(shape, unsupported="a grouped GEMM; the sizes are its first problem's")
    return shape


def read_trace(line: str) -> list[Shape]:
    """A call as ROCBLAS_LAYER=1 logs it, in lower case: its arguments in order."""
    call = _TRACE.search(line) if "rocblas_" in line else None
    if not call:
        return []
    precision, batched, trans_a, trans_b, m, n, k, rest = call.groups()
    types = _TYPE.findall(rest)  # the _ex functions give A's, B's, C's, D's and the compute type
    batch = (_LAST_NUMBER if precision else _BEFORE_LAST_TYPE).match(rest) if batched else None
    if (not precision and len(types) < 5) or (batched and not batch):
        raise InputError("the rocBLAS call lacks arguments; was it cut short?")
    a, b, _, d = [precision] * 4 if precision else types[:4]
    options = {"m": m, "n": n, "k": k, "transa": trans_a, "transb": trans_b}
    options |= {"a_type": a, "b_type": b, "d_type": d, "batch": batch[1] if batch else "1"}
    return [shape] if (shape := _shape(tuple(options.items()))) else []
