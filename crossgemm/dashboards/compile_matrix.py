"""The cross-compile matrix: each workload's default configs on each target."""

from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from crossgemm.results.compiled.schema import Compilation, CompiledRow
from crossgemm.results.summary import shape_label, workload_label


def compile_matrix(compilations: Iterable[Compilation]) -> list[dict[str, Any]]:
    """A cell for each Triton version, workload, provider and target, from its latest result."""
    cells: dict[tuple[str, ...], list[CompiledRow]] = {}
    for compilation in compilations:
        own: dict[tuple[str, ...], list[CompiledRow]] = {}
        for row in compilation.rows:
            if row.default:
                workload = workload_label(row.case.workload, row.case.variant)
                key = compilation.software.get("triton", ""), workload, row.provider, row.target
                own.setdefault(key, []).append(row)
        cells |= own
    return [
        dict(zip(("triton", "workload", "provider", "target"), key, strict=True))
        | {"kernels": [_kernel(row) for row in rows]}
        for key, rows in cells.items()
    ]


def _kernel(row: CompiledRow) -> dict[str, Any]:
    return {
        "shape": shape_label(row.case),
        "status": row.status,
        "reason": row.reason,
        "config": row.config,
        "code": asdict(row.code) if row.code else None,
    }
