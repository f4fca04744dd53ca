"""What changed between two cross-compilations, and whether any of it is a regression."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple, replace
from typing import NamedTuple

import pandas as pd

from crossgemm.errors import InputError
from crossgemm.results.compiled.schema import Compilation, CompiledRow, MachineCode
from crossgemm.results.reports.labels import brief
from crossgemm.results.reports.render import Block, render_document, render_table
from crossgemm.results.schema import FAILURES
from crossgemm.results.sweep import check_names

# A chip still accepts the instructions of earlier ones, and runs them more slowly.
GENERATION = {"mma.sync": 1, "wgmma": 2, "tcgen05": 3}
FEATURES = ("tma", "warp_specialized", "launch_control", "buffer_loads")

Difference = tuple[str, object, object, str]  # what, old, new, verdict


class Change(NamedTuple):
    target: str
    case: str
    provider: str
    config: str  # empty for the default
    what: str
    old: str
    new: str
    verdict: str  # "regression", "improvement" or "change"


class CompiledComparison(NamedTuple):
    old: Compilation
    new: Compilation
    paired: int
    changes: list[Change]

    @property
    def regressions(self) -> list[Change]:
        return [change for change in self.changes if change.verdict == "regression"]


def compare_compiled(
    old: Compilation,
    new: Compilation,
    *,
    providers: Sequence[str] = (),
    workloads: Sequence[str] = (),
    allow_missing: bool = False,
) -> CompiledComparison:
    """Defaults pair whatever their configs; further candidates pair by config."""
    check_names("provider", providers, (row.provider for row in old.rows + new.rows))
    check_names("workload", workloads, (row.case.workload for row in old.rows + new.rows))
    compiled = {(row.target, row.case) for row in new.rows}
    old, new = (_narrowed(one, providers, workloads) for one in (old, new))
    before, after = _by_identity(old), _by_identity(new)
    pairs = [(before[key], row) for key, row in after.items() if key in before]
    found = [(row, difference) for was, row in pairs for difference in _differences(was, row)]
    found += [
        (row, ("status", "absent", _status(row), "regression"))
        for key, row in after.items()
        if key not in before and row.default and row.status in FAILURES
    ]
    present = {(row.target, row.case, row.provider) for row in new.rows}
    found += [
        (row, ("status", row.status, "absent", "change" if allow_missing else "regression"))
        for row in old.rows
        if row.default and row.status != "unsupported" and (row.target, row.case) in compiled
        if (row.target, row.case, row.provider) not in present
    ]
    changes = [
        Change(
            *(row.target, row.case.label, row.provider, "" if row.default else row.config),
            *(what, str(was), str(now), verdict),
        )
        for row, (what, was, now, verdict) in found
    ]
    changes.sort(key=lambda change: change.verdict != "regression")
    comparison = CompiledComparison(old, new, len(pairs), changes)
    if not pairs and not comparison.regressions:
        raise InputError("the two results have no target, case and provider in common")
    return comparison


def _narrowed(one: Compilation, providers: Sequence[str], workloads: Sequence[str]) -> Compilation:
    rows = (row for row in one.rows if not providers or row.provider in providers)
    return replace(one, rows=[r for r in rows if not workloads or r.case.workload in workloads])


def _status(row: CompiledRow) -> str:
    return f"{row.status}: {row.reason}" if row.reason else row.status


def render_compiled_comparison(comparison: CompiledComparison, format: str) -> str:
    old, new, paired, changes = comparison
    table = pd.DataFrame(changes, columns=list(Change._fields))
    if format in ("csv", "json"):
        return render_table(table, format)
    versions = [
        f"{name}: {old.software.get(name)} to {new.software.get(name)}"
        for name in old.software | new.software
        if old.software.get(name) != new.software.get(name)
    ]
    blocks: list[Block] = [versions] if versions else []
    if changes:
        blocks.append(table.assign(case=table["case"].map(brief)).loc[:, (table != "").any()])
    blocks.append(
        f"Rows in both: {paired}; only in the old: {len(old.rows) - paired}; only in the new: "
        f"{len(new.rows) - paired}. Regressions: {len(comparison.regressions)}."
    )
    return render_document(blocks, format)


def _by_identity(compilation: Compilation) -> dict[tuple[object, ...], CompiledRow]:
    seen: Counter[tuple[object, ...]] = Counter()
    rows: dict[tuple[object, ...], CompiledRow] = {}
    for row in compilation.rows:
        key = (row.target, astuple(row.case), row.provider, "" if row.default else row.config)
        seen[key] += 1  # a plugin may launch several kernels
        rows[*key, seen[key]] = row
    return rows


def _differences(old: CompiledRow, new: CompiledRow) -> Iterator[Difference]:
    if old.status != new.status:
        worse = old.status == "ok" or (new.status in FAILURES and old.status not in FAILURES)
        yield "status", old.status, _status(new), _verdict(worse, better=new.status == "ok")
    if old.code and new.code:
        same_config = old.config == new.config
        if not same_config:
            yield "config", old.config, new.config, "change"
        yield from _code_differences(old.code, new.code, same_config)


def _code_differences(
    old: MachineCode, new: MachineCode, same_config: bool
) -> Iterator[Difference]:
    if (old.matrix_path, old.matrix_instruction) != (new.matrix_path, new.matrix_instruction):
        was, now = (f"{code.matrix_instruction} {code.matrix_path}".strip() for code in (old, new))
        yield "matrix", was, now, _verdict(_rank(new) < _rank(old), _rank(new) > _rank(old))
    for feature in FEATURES:
        had, has = getattr(old, feature), getattr(new, feature)
        if had != has:  # another config may go without on purpose
            yield feature, had, has, _verdict(had and same_config, has and same_config)
    if old.spills != new.spills:
        yield "spills", old.spills, new.spills, _verdict(new.spills > old.spills, better=True)
    # Registers and shared memory drift with every release, and matter through this alone.
    if old.blocks_per_core != new.blocks_per_core:
        yield "blocks_per_core", old.blocks_per_core, new.blocks_per_core, "change"


def _rank(code: MachineCode) -> tuple[bool, bool, int]:
    family = code.matrix_instruction
    return code.matrix_path == "native", bool(family), GENERATION.get(family, 0)


def _verdict(worse: bool, better: bool) -> str:
    return "regression" if worse else "improvement" if better else "change"
