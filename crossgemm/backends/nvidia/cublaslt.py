"""cuBLASLt called directly, so that each algorithm that its heuristics offer can be raced.

torch runs only their first choice. The library is column-major, so it is asked for the transposed
product: its A is our b, and its B is our a.
"""

import ctypes
import math
import weakref
from collections.abc import Callable
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

import torch

from crossgemm.backends.base import Library
from crossgemm.errors import Unsupported
from crossgemm.specs import Problem

MOST_ALGORITHMS = 16
WORKSPACE_BYTES = 128 << 20
BEST_ALIGNMENT = 256

# From library_types.h, cublas_api.h and cublasLt.h.
DATA_TYPES = {
    torch.float32: 0,
    torch.float16: 2,
    torch.int8: 3,
    torch.int32: 10,
    torch.bfloat16: 14,
    torch.float8_e4m3fn: 28,
}
COMPUTE_32F, COMPUTE_32I = 68, 72
SCALE_MODES = {"tensor": (0, 0), "row": (3, 3), "block": (5, 4), "mx": (2, 2)}  # of b, then of a
STATUS_INVALID_VALUE, STATUS_NOT_SUPPORTED = 7, 15


class Matrix(NamedTuple):
    """The transpose of a tensor, as the library sees it."""

    data_type: int
    transposed: bool  # against how it is stored
    rows: int  # as it is stored
    columns: int
    leading: int
    batch: int
    batch_stride: int
    alignment: int


def algorithms(
    problem: Problem, a: torch.Tensor, b: torch.Tensor, out: torch.Tensor
) -> list[Library]:
    """For tensors that lie as these do, which may be meta. Raises if the binding does not work."""
    try:
        count = len(_product(problem, a, b, out).algorithms)
    except Unsupported:
        return []
    return [
        Library(
            f"cuBLASLt, algorithm {index + 1} of {count}",
            partial(_multiply, problem, index),
            takes_out=True,
        )
        for index in range(count)
    ]


def _multiply(
    problem: Problem,
    index: int,
    a: torch.Tensor,
    b: torch.Tensor,
    *scales: torch.Tensor,
    out: torch.Tensor | None = None,
) -> torch.Tensor:
    if out is None:
        out = a.new_empty((*a.shape[:-1], b.shape[-1]), dtype=getattr(torch, problem.out_dtype))
    product = _product(problem, a, b, out)
    if index >= len(product.algorithms):
        raise Unsupported("cuBLASLt has fewer algorithms for these strides")
    product.launch(index, a, b, scales, out)
    return out


def _matrix(tensor: torch.Tensor) -> Matrix:
    (columns, rows), (leading, step) = tensor.shape[-2:], tensor.stride()[-2:]
    transposed = step != 1
    if transposed:
        rows, columns, leading, step = columns, rows, step, leading
    if step != 1 or tensor.dtype not in DATA_TYPES or not tensor.numel():
        raise Unsupported("cuBLASLt takes no such matrix")
    batch, batch_stride = (len(tensor), tensor.stride(0)) if tensor.dim() == 3 else (1, 0)
    # Every allocation starts at the best alignment.
    alignment = math.gcd(BEST_ALIGNMENT, int(tensor.storage_offset()) * tensor.itemsize)
    stored = rows, columns, max(leading, rows)
    return Matrix(DATA_TYPES[tensor.dtype], transposed, *stored, batch, batch_stride, alignment)


@cache
def _session(device: int) -> tuple[Any, int, torch.Tensor]:
    """The binding, a handle, and a workspace that all calls share: the suite has one stream."""
    from nvmath.bindings import cublasLt

    workspace = torch.empty(WORKSPACE_BYTES, dtype=torch.uint8, device=f"cuda:{device}")
    return cublasLt, cublasLt.create(), workspace


class _Product:
    """The library's description of one product, and its algorithms for that, likeliest first."""

    def __init__(self, problem: Problem, device: int, a: Matrix, b: Matrix, out: Matrix) -> None:
        self._lt, self._handle, self._workspace = _session(device)
        lt, is_integer = self._lt, problem.a_dtype == "int8"
        number = ctypes.c_int32 if is_integer else ctypes.c_float
        self._alpha, self._beta = number(1), number(0)
        compute, sums = (COMPUTE_32I, torch.int32) if is_integer else (COMPUTE_32F, torch.float32)
        self._operation = lt.matmul_desc_create(compute, DATA_TYPES[sums])
        weakref.finalize(self, lt.matmul_desc_destroy, self._operation).atexit = False
        self._describe("TRANSA", ctypes.c_int32(b.transposed))
        self._describe("TRANSB", ctypes.c_int32(a.transposed))
        if problem.is_fp8:
            self._describe("FAST_ACCUM", ctypes.c_int8(problem.fast_accum))
            for side, mode in zip("AB", SCALE_MODES[problem.scaling], strict=True):
                if mode:  # libraries before 12.8 have only the default, and no such attribute
                    self._describe(f"{side}_SCALE_MODE", ctypes.c_int32(mode))
            self._point_at_scales(self._workspace, self._workspace)  # the heuristics want some
        self._a, self._b, self._out = map(self._layout, (a, b, out))
        self.algorithms = self._search(a, b, out)

    def launch(
        self,
        index: int,
        a: torch.Tensor,
        b: torch.Tensor,
        scales: tuple[torch.Tensor, ...],
        out: torch.Tensor,
    ) -> None:
        if scales:
            self._point_at_scales(*scales)
        self._lt.matmul(
            *(self._handle, self._operation, ctypes.addressof(self._alpha)),
            *(b.data_ptr(), self._b, a.data_ptr(), self._a, ctypes.addressof(self._beta)),
            *(out.data_ptr(), self._out, out.data_ptr(), self._out),
            self.algorithms[index].ptr,  # a result starts with its algorithm
            *(self._workspace.data_ptr(), self._workspace.nbytes),
            torch.cuda.current_stream().cuda_stream,
        )

    def _search(self, a: Matrix, b: Matrix, out: Matrix) -> list[Any]:
        lt = self._lt
        preference = lt.matmul_preference_create()
        weakref.finalize(self, lt.matmul_preference_destroy, preference).atexit = False
        prefer = _setter(
            lt.matmul_preference_set_attribute, preference, lt.MatmulPreferenceAttribute
        )
        prefer("MAX_WORKSPACE_BYTES", ctypes.c_uint64(self._workspace.nbytes))
        for side, matrix in zip("ABCD", (b, a, out, out), strict=True):
            prefer(f"MIN_ALIGNMENT_{side}_BYTES", ctypes.c_uint32(matrix.alignment))
        found, count = lt.MatmulHeuristicResult(MOST_ALGORITHMS), ctypes.c_int()
        try:
            lt.matmul_algo_get_heuristic(
                *(self._handle, self._operation, self._b, self._a, self._out, self._out),
                *(preference, MOST_ALGORITHMS, found.ptr, ctypes.addressof(count)),
            )
        except lt.cuBLASLtError as error:
            if error.status not in (STATUS_INVALID_VALUE, STATUS_NOT_SUPPORTED):
                raise
            return []
        return [found[index] for index in range(count.value) if found[index].state == 0]

    def _layout(self, matrix: Matrix) -> int:
        lt = self._lt
        layout = lt.matrix_layout_create(
            matrix.data_type, matrix.rows, matrix.columns, matrix.leading
        )
        weakref.finalize(self, lt.matrix_layout_destroy, layout).atexit = False
        if matrix.batch > 1:
            put = _setter(lt.matrix_layout_set_attribute, layout, lt.MatrixLayoutAttribute)
            put("BATCH_COUNT", ctypes.c_int32(matrix.batch))
            put("STRIDED_BATCH_OFFSET", ctypes.c_int64(matrix.batch_stride))
        return layout

    def _point_at_scales(self, scale_a: torch.Tensor, scale_b: torch.Tensor) -> None:
        self._describe("A_SCALE_POINTER", ctypes.c_void_p(scale_b.data_ptr()))
        self._describe("B_SCALE_POINTER", ctypes.c_void_p(scale_a.data_ptr()))

    def _describe(self, name: str, value: Any) -> None:
        lt = self._lt
        _setter(lt.matmul_desc_set_attribute, self._operation, lt.MatmulDescAttribute)(name, value)


_recent_product = lru_cache(maxsize=8)(_Product)


def _product(problem: Problem, *tensors: torch.Tensor) -> _Product:
    return _recent_product(problem, torch.cuda.current_device(), *map(_matrix, tensors))


def _setter(function: Callable[..., None], owner: int, names: Any) -> Callable[[str, Any], None]:
    return lambda name, value: function(
        owner, names[name], ctypes.addressof(value), ctypes.sizeof(value)
    )
