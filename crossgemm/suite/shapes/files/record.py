"""From named values to shapes: what tables and key=value lines share, and each tool's terms."""

import re
from dataclasses import replace
from functools import lru_cache

from crossgemm.errors import InputError
from crossgemm.results.experts import grouped_form
from crossgemm.specs import LAYOUTS
from crossgemm.suite.shapes.files.blas import (
    REMEMBERED_CALLS,
    column_major_shape,
    is_gemm,
    is_transposed,
    rocm_scaling,
)
from crossgemm.suite.shapes.files.dtypes import describe_types, known_dtype
from crossgemm.suite.shapes.files.sizes import spreadsheet_size
from crossgemm.suite.shapes.shape import Shape, expert_options
from crossgemm.suite.shapes.text import quote
from crossgemm.wording import counted

Record = dict[str, str]  # values by field

_NAMES = {
    "m": "size_m m_size dim_m m_dim",
    "n": "size_n n_size dim_n n_dim",
    "k": "size_k k_size dim_k k_dim",
    "batch": "batches batch_count batchcount batch_size batchsize",
    "count": "counts calls call_count num_calls occurrences",
    "name": "layer layer_name label",
    "dtype": "dtypes data_type datatype precision in_dtype input_dtype",
    "a_type": "a_dtype dtype_a q_dtype_a",
    "b_type": "b_dtype dtype_b q_dtype_w w_dtype weight_dtype",
    "d_type": "out_dtype outdtype output_dtype otype",
    "transa": "trans_a transpose_a transposea",
    "transb": "trans_b transpose_b transposeb",
    "experts": "e expert num_experts n_experts",
    "top_k": "topk",
    **dict.fromkeys(("type", "layout", "workload", "variant", "unsupported"), ""),
    # B is the batch, unless A is there too: CUTLASS's profiler gives operands, such as "bf16:row".
    **dict.fromkeys(("a", "b", "d"), ""),
    # rocBLAS and hipBLASLt, then DeepBench.
    "function": "rocblas_function",
    "lda": "rocblas_gflops hipblaslt_gflops",
    **dict.fromkeys(("scalea", "scaleb", "compute_type", "grouped_gemm", "a_t", "b_t"), ""),
    # AITER's tables of MoE layers.
    **dict.fromkeys(("token", "model_dim", "inter_dim", "use_g1u1", "q_type"), ""),
}
FIELDS = {name: field for field, names in _NAMES.items() for name in (field, *names.split())}
GEMM_SIZES = ("m", "n", "k")
MOE_SIZES = ("token", "model_dim", "inter_dim")
TRANSPOSES = frozenset(("transa", "transb", "a_t", "b_t"))

_COLUMN_MAJOR = frozenset(("lda", "a_t", "b_t"))
_TRUTH = {"0": "n", "false": "n", "no": "n", "1": "t", "true": "t", "yes": "t"}
_AITER_SCALING = {
    "per_token": "row",
    "per_1x128": "block",
    "per_128x128": "block",
    "per_1x32": "mx",
}
_OPERAND = re.compile(r"(\w+):(row|col|column|[nt])", re.IGNORECASE)
_MOE_OPTION = re.compile(r"act=none|rows=sorted|top_k=[1-9][0-9]{0,3}|weights=w\w+a16")
_BETWEEN_SIZES = re.compile(r"\s*[,;x×*]\s*|\s+", re.IGNORECASE)


def is_column_major(fields: frozenset[str]) -> bool:
    return bool(fields & _COLUMN_MAJOR and fields & TRANSPOSES)


def listed_fields(text: str) -> tuple[str, ...]:
    """The order of sizes that share a cell, from "Shape (B, M, N, K)" or "MxKxN"; else nothing."""
    text = text.lower()
    for found in re.findall(r"[(\[]([^()\[\]]*)[)\]]", text) or text.split()[-1:]:
        is_run = re.fullmatch("[bmnk]{3,4}", found)
        parts = list(found) if is_run else _BETWEEN_SIZES.split(found.strip())
        if set(GEMM_SIZES) <= set(parts):
            return tuple(FIELDS.get(part, "") for part in parts)
    return ()


def listed_values(fields: tuple[str, ...], text: str) -> list[tuple[str, str]]:
    inside = text.strip("()[] ")
    values = re.split(r"\s*[x×*]\s*" if re.search("[0-9] ?[x×*]", inside) else r"[,;]\s*", inside)
    if len(values) != len(fields):
        raise InputError(
            f"{quote(text)} has {counted(len(values), 'value')} "
            f"under {counted(len(fields), 'name')}"
        )
    return list(zip(fields, values, strict=True))


@lru_cache(REMEMBERED_CALLS)
def shapes_of(
    values: tuple[tuple[str, str], ...], fields: frozenset[str], delimiter: str = ","
) -> tuple[Shape, ...]:
    """`fields` also holds those that a table has and this row leaves empty."""
    record = dict(values)
    if "lda" in fields and not is_gemm(record.get("function", "gemm").lower()):
        return ()

    def size(field: str, default: str = "") -> int:
        label = field.upper() if field in GEMM_SIZES else field
        if not (text := record.get(field, default)):
            raise InputError(f"{label} is empty")
        return spreadsheet_size(text, label, delimiter)

    if not fields.issuperset(GEMM_SIZES):
        shapes = _moe_layer(record, *map(size, (*MOE_SIZES, "experts", "top_k")))
        return tuple(replace(shape, count=size("count", "1")) for shape in shapes)
    _read_operands(record)
    shape = _gemm(record, fields, size("m"), size("n"), size("k"), size("batch", "1"))
    workload = record.get("workload", shape.workload).lower()
    # Outside a moe row, a column E may hold anything.
    has_experts = workload.startswith("moe") or record.get("experts", "").isdecimal()
    experts = size("experts", "0") if has_experts else 0
    options = record.get("variant", "").split() if experts else []
    options += [f"top_k={size('top_k')}"] if experts and "top_k" in record else []
    if unknown := [option for option in options if not _MOE_OPTION.fullmatch(option)]:
        raise InputError(f"a row cannot set {quote(unknown[0])}")
    is_grouped = record.get("grouped_gemm", "0") != "0"
    return (
        replace(
            shape,
            layout=_layout(record["layout"]) if "layout" in record else shape.layout,
            name=record.get("name", ""),
            count=size("count", "1"),
            workload=workload,
            unsupported=record.get("unsupported", "a grouped GEMM" if is_grouped else ""),
            experts=experts,
            fixed=" ".join(options),
        ),
    )


def _read_operands(record: Record) -> None:
    a, b, d = (_OPERAND.fullmatch(record.get(field, "")) for field in "abd")
    if a and b:
        a_is_rows, b_is_rows = (operand[2].lower() in ("row", "t") for operand in (a, b))
        layout = ("k" if a_is_rows else "m") + ("n" if b_is_rows else "k")
        record |= {"a_type": a[1], "b_type": b[1], "d_type": d[1] if d else "", "layout": layout}
    elif "b" in record and "a" in record and "batch" not in record:
        raise InputError("beside A, B may be an operand or the batch; call the batch `batch`")
    elif "a" not in record and "b" in record:
        batch = record.setdefault("batch", record["b"])
        if batch != record["b"]:
            raise InputError(f"two columns give batch: {quote([batch, record['b']])}")


def _types(record: Record) -> tuple[str, str, str]:
    # A column headed "type" may as well hold "prefill".
    a, _, b = (record.get("dtype") or known_dtype(record.get("type", ""))).partition("*")
    a, b = record.get("a_type", a), record.get("b_type", b)
    if known_dtype(a) == "float32" and known_dtype(record.get("compute_type", "")) == "tf32":
        a = b = "tf32"
    return a, b, record.get("d_type", "")


def _gemm(record: Record, fields: frozenset[str], m: int, n: int, k: int, batch: int) -> Shape:
    a_transposed, b_transposed = (
        is_transposed(_TRUTH.get(text.lower(), text), field)
        for field, other in (("transa", "a_t"), ("transb", "b_t"))
        for text in [record.get(field, record.get(other, "n"))]
    )
    if is_column_major(fields):
        scaling = rocm_scaling(record.get("scalea", ""), record.get("scaleb", ""))
        transposed = a_transposed, b_transposed
        return column_major_shape((m, n, k), transposed, _types(record), batch, scaling)
    layout = ("m" if a_transposed else "k") + ("k" if b_transposed else "n")
    workload, dtype = describe_types(*_types(record), _scaling(record))
    layout = layout if fields & TRANSPOSES else "kk"
    return Shape(m, n, k, batch, layout, workload=workload, dtype=dtype)


def _scaling(record: Record) -> str:
    return _AITER_SCALING.get(record.get("q_type", "").lower().rpartition(".")[2], "tensor")


def _moe_layer(
    record: Record, tokens: int, hidden: int, width: int, experts: int, top_k: int
) -> list[Shape]:
    """Both of its GEMMs."""
    if not 1 <= top_k <= experts:
        raise InputError(f"topk must be from 1 to the {counted(experts, 'expert')}, not {top_k}")
    a, b, _ = _types(record)
    dense, dtype = describe_types(a, b, "", _scaling(record))
    workload, options = grouped_form(dense or "matmul-bf16", {}) or (f"moe-{dense}", {})
    is_gated = record.get("use_g1u1", "1").lower() not in ("0", "false")
    up = ("gate_up", 2 * width, hidden) if is_gated else ("up", width, hidden)
    weights = options.get("weights", "16bit")
    common = f"top_k={top_k}" + ("" if weights == "16bit" else f" weights={weights}")
    return [
        Shape(tokens * top_k, n, k, workload=workload, dtype=dtype, experts=experts, fixed=fixed)
        for layer, n, k in (up, ("down", hidden, width))
        for fixed in [f"{expert_options(layer)} {common}".strip()]
    ]


def _layout(text: str) -> str:
    # NN and TT mean the same in row-major and column-major terms. NT and TN do not.
    layout = {"nn": "kn", "tt": "mk"}.get(text.lower(), text.lower())
    if layout in ("nt", "tn"):
        raise InputError(
            f"layout {quote(text)} is ambiguous, as BLAS and torch read it in opposite ways;"
            " write kk for x @ W.T, or mn for A.T @ B"
        )
    if layout not in LAYOUTS:
        raise InputError(f"layout must be one of {', '.join(LAYOUTS)}, not {quote(text)}")
    return layout
