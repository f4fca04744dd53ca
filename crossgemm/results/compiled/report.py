"""A cross-compilation as a table for people, or as data."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, fields
from typing import Any

import pandas as pd

from crossgemm.results.compiled.schema import Compilation, CompiledRow, MachineCode
from crossgemm.results.grouping import grouped
from crossgemm.results.reports.render import (
    Block,
    Heading,
    render_document,
    render_table,
    text_table,
)
from crossgemm.results.summary import table_shape, workload_label


def render_compilation(compilation: Compilation, format: str) -> str:
    if format in ("csv", "json"):
        # As objects, so that a row without code leaves the others' integers integers.
        return render_table(pd.DataFrame(map(_as_data, compilation.rows), dtype=object), format)
    return render_document(_blocks(compilation), format)


def _as_data(row: CompiledRow) -> dict[str, Any]:
    case = row.case
    code = asdict(row.code) if row.code else dict.fromkeys(one.name for one in fields(MachineCode))
    return {
        "target": row.target,
        "workload": case.workload,
        "variant": case.variant,
        **{name: getattr(case, name) for name in ("m", "n", "k", "batch", "layout")},
        **{name: getattr(row, name) for name in ("provider", "status", "reason", "default")},
        **code,
        "config": row.config,
        "experts": case.experts,
    }


def _blocks(compilation: Compilation) -> Iterator[Block]:
    rows = compilation.rows
    for target, own in grouped(rows, lambda row: row.target).items():
        codes = [row.code for row in own if row.code]
        limit = f": {_kib(codes[0].shared_limit_bytes)} KiB of shared memory" if codes else ""
        yield Heading(target + limit)
        configs = dict.fromkeys(row.config for row in own if row.config)
        numbers = {label: f"#{index}" for index, label in enumerate(configs, start=1)}
        yield text_table([_line(row) | {"config": numbers.get(row.config, "")} for row in own])
        reasons = (
            f"{workload_label(row.case.workload, row.case.variant)} {row.status}: {row.reason}"
            for row in own
            if row.status != "ok"
        )
        notes = [*(f"{number} {label}" for label, number in numbers.items()), *reasons]
        if notes:
            yield list(dict.fromkeys(notes))
    tally = ", ".join(
        f"{count} {status}" for status, count in Counter(row.status for row in rows).most_common()
    )
    yield f"Rows: {tally}. Compiled by Triton {compilation.software.get('triton')}; nothing ran."


def _line(row: CompiledRow) -> dict[str, str]:
    line = {
        "workload": workload_label(row.case.workload, row.case.variant),
        "MxNxK": table_shape(row.case),
        "provider": row.provider,
        "status": row.status,
    }
    code = row.code
    if code is None:
        return line
    features = {
        "TMA": code.tma,
        "specialised": code.warp_specialized,
        "CLC": code.launch_control,
        "buffer loads": code.buffer_loads,
    }
    matrix = f"{code.matrix_instruction} {code.matrix_path}"
    return line | {
        "matrix": "no matrix work" if code.matrix_path == "none" else matrix,
        "uses": ", ".join(name for name, used in features.items() if used),
        "regs": str(code.registers),
        "spills": str(code.spills),
        "KiB": _kib(code.shared_bytes),
        "occupancy": f"{code.occupancy:.0%}",
    }


def _kib(size: int) -> str:
    return str(-(-size // 1024))
