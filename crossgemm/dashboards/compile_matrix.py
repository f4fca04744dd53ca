"""The cross-compile matrix: each workload's default configs on each target."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

from crossgemm.backends.chips import CHIPS
from crossgemm.results.compiled.schema import Compilation, CompiledRow
from crossgemm.results.schema import FAILURES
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
        cells = {key: rows for key, rows in cells.items() if key not in own} | own  # newest last
    return [
        dict(zip(("triton", "workload", "provider", "target"), key, strict=True))
        | {"kernels": [_kernel(row) for row in rows]}
        for key, rows in cells.items()
    ]


def compiled_chips(cells: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """For each target, its chip and how its workloads fared under the Triton last used for it."""
    versions = {cell["target"]: cell["triton"] for cell in cells}
    chips = []
    for target, version in versions.items():
        workloads: dict[str, list[dict[str, Any]]] = {}
        for cell in cells:
            if (cell["target"], cell["triton"]) == (target, version):
                workloads.setdefault(cell["workload"], []).extend(cell["kernels"])
        name = CHIPS[target].name if target in CHIPS else target
        outcomes = Counter(map(_outcome, workloads.values()))
        chips.append({"target": target, "name": name, "workloads": outcomes})
    return chips


def _outcome(kernels: list[dict[str, Any]]) -> str:
    if any(kernel["status"] in FAILURES for kernel in kernels):
        return "failed"
    if all(kernel["status"] == "unsupported" for kernel in kernels):
        return "unsupported"
    paths = {kernel["code"]["matrix_path"] for kernel in kernels if kernel["code"]}
    return "emulated" if "emulated" in paths else "ok"


def _kernel(row: CompiledRow) -> dict[str, Any]:
    return {
        "shape": shape_label(row.case),
        "status": row.status,
        "reason": row.reason,
        "config": row.config,
        "code": asdict(row.code) if row.code else None,
    }
