"""hipblaslt-bench and rocblas-bench command lines, as those libraries log them."""

import re
import warnings
from dataclasses import replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.suite.shapes.files.blas import REMEMBERED_CALLS, column_major_shape, is_transposed
from crossgemm.suite.shapes.files.dtypes import known_dtype
from crossgemm.suite.shapes.files.sizes import plain_size
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.text import quote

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
_GEMM = re.compile(r"matmul|gemm(_strided)?(_batched)?(_ex3?)?(_64)?")
_SCALING = {"2": "row", "v": "row", "3": "mx", "1001": "mx"}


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
    if not _GEMM.fullmatch(function):
        warnings.warn(f"skipping calls to {quote(function)}, which is no GEMM", stacklevel=1)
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
    shape = column_major_shape(
        (m, n, k), (a_transposed, b_transposed), (a, b, d), batch, _scaling(flags)
    )
    if grouped:
        return replace(shape, unsupported="a grouped GEMM; the sizes are its first problem's")
    return shape


def _scaling(flags: dict[str, str]) -> str:
    for mode in (flags.get("scaleA", ""), flags.get("scaleB", "")):
        if mode not in ("", "0", "1", "s"):
            return _SCALING.get(mode, "block")
    return "tensor"
