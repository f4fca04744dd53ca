"""Tunes each GEMM, races the best for a whole layer against vLLM's own choice, writes the files."""

import json
import os
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory, TemporaryFile
from typing import NamedTuple

from crossgemm.drafts import write_texts
from crossgemm.errors import InputError, trying_to
from crossgemm.results.reports.render import Block, Heading, render_document, text_table
from crossgemm.results.schema import Run
from crossgemm.suite.run.loop import run_suite
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.shapes.select import model_and_tokens
from crossgemm.suite.tuning.report import rejections
from crossgemm.suite.tuning.vllm.plan import DENSE, Config, Gemm, Slot, candidates, slots_of
from crossgemm.suite.tuning.vllm.survey import Survey, ask_vllm
from crossgemm.tuned.plugin_config import PluginConfig
from crossgemm.tuned.store import check_writable, saved_records

DEFAULT_TOKENS = ",".join(str(2**power) for power in range(13))
FINALISTS = 3
PROVIDER = "vllm"
# It imports vLLM so that its records go stale with that version.
_PLUGIN = "import vllm\nfrom crossgemm.suite.tuning.vllm.kernels import register\nregister(*{!r})\n"

Table = Mapping[Gemm, list[Config]]
Times = dict[Gemm, dict[str, float]]  # microseconds, by the label of each config that passed


class Outcome(NamedTuple):
    config: Config | None  # None if none passed
    time_us: float | None
    present_us: float | None  # None if vLLM's own choice did not pass


def export_vllm(
    request: Request, folder: Path, force: bool, progress: Progress
) -> tuple[str, bool]:
    """Returns what to print, and whether every file was written."""
    if request.model is None:
        raise InputError("--format vllm needs --model")
    sizes = DEFAULT_TOKENS if request.tokens is None else request.tokens
    model, tokens = model_and_tokens(request.model, sizes)
    slots = slots_of(model, tokens, request.tp, request.ep, request.workloads)
    top_ks = {-(-layer.top_k // request.ep) for layer in model.layers if layer.experts}
    if len(top_ks) > 1:
        raise InputError(f"{model.name}'s routed layers differ in top_k, and vLLM's files cannot")
    top_k = max(top_ks, default=1)
    survey = ask_vllm(slots, top_k, progress)
    _check_destination(folder, survey.files.values(), force)
    check_writable()
    workloads = tuple(dict.fromkeys(slot.gemms[0].workload for slot in slots))
    variant = "" if workloads == (DENSE,) else "act=none rows=gathered"
    request = replace(request, tokens=sizes, workloads=workloads, variant=variant, only_tune=True)

    offered = {slot: candidates(slot, survey.shared_bytes) for slot in slots}
    tuned = _run(request, {PROVIDER: _by_gemm(offered)}, top_k, progress)
    first_pass = _recorded_times(tuned)
    finalists = {
        slot: [survey.present[slot], *_fastest(slot, offered[slot], first_pass)[:FINALISTS]]
        for slot in slots
    }
    # Each is a provider of its own, so that it takes every check and the sustained timer.
    lanes: defaultdict[str, dict[Gemm, list[Config]]] = defaultdict(dict)
    for gemm, configs in _by_gemm(finalists).items():
        for index, config in enumerate(configs):
            lanes[f"{PROVIDER}-{index + 1}"][gemm] = [config]
    untuned = replace(request, settings=replace(request.settings, tuning="defaults"))
    final = _run(untuned, lanes, top_k, progress)
    times = _measured_times(final)
    outcomes = {slot: _outcome(slot, finalists[slot], times) for slot in slots}
    is_whole = _write(folder, survey, outcomes)
    problems = [*rejections(tuned), *_failures(final, slots, outcomes)]
    return _render(folder, survey, outcomes, problems), is_whole


def _check_destination(folder: Path, names: Iterable[str], force: bool) -> None:
    for name in names:
        if os.path.lexists(folder / name) and not force:
            raise InputError(f"{folder / name} already exists; pass --force to overwrite it")
    with trying_to(f"write in {folder}"):
        folder.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=folder).close()


def _label(config: Config) -> str:
    return PluginConfig.from_dict(config).label


def _by_gemm(configs: Mapping[Slot, list[Config]]) -> Table:
    """With expert parallelism, small token counts can give one GPU the same GEMM."""
    table: defaultdict[Gemm, dict[str, Config]] = defaultdict(dict)
    for slot, own in configs.items():
        for gemm in slot.gemms:
            table[gemm] |= {_label(config): config for config in own}
    return {gemm: list(own.values()) for gemm, own in table.items()}


def _run(request: Request, tables: Mapping[str, Table], top_k: int, progress: Progress) -> Run:
    plain = {name: {tuple(key): one[key] for key in one} for name, one in tables.items()}
    with TemporaryDirectory() as scratch:
        plugin = Path(scratch, "vllm_configs.py")
        plugin.write_text(_PLUGIN.format((plain, top_k, request.ep == 1)))
        settings = replace(request.settings, providers=tuple(tables), plugins=(plugin,))
        outcome = run_suite(replace(request, settings=settings), Path(scratch, "run"), progress)
    (run,) = outcome.finished()
    return run


def _recorded_times(run: Run) -> Times:
    header = run.header
    here = header.device.name, header.software["triton"], header.plan["plugins"][PROVIDER]
    return {
        Gemm.of(one.case): one.candidates_us or {one.config.label: one.median_us}
        for one in saved_records()
        if (one.key.device, one.key.triton, one.key.kernel_source) == here
    }


def _measured_times(run: Run) -> Times:
    times: Times = defaultdict(dict)
    for measurement in run.measurements:
        for row in measurement.rows:
            if row.status == "ok":
                times[Gemm.of(measurement.case)][row.implementation] = median(row.samples_us)
    return times


def _total_us(slot: Slot, config: Config, times: Times) -> float | None:
    label = _label(config)
    each = [times[gemm][label] for gemm in slot.gemms if label in times.get(gemm, {})]
    return sum(each) if len(each) == len(slot.gemms) else None


def _fastest(slot: Slot, configs: Sequence[Config], times: Times) -> list[Config]:
    """Those that passed on all of the slot's GEMMs, the best first."""
    passed = [(total, one) for one in configs if (total := _total_us(slot, one, times)) is not None]
    return [config for _, config in sorted(passed, key=lambda pair: pair[0])]


def _outcome(slot: Slot, finalists: Sequence[Config], times: Times) -> Outcome:
    best = next(iter(_fastest(slot, finalists, times)), None)
    time_us = _total_us(slot, best, times) if best else None
    return Outcome(best, time_us, _total_us(slot, finalists[0], times))


def _write(folder: Path, survey: Survey, outcomes: Mapping[Slot, Outcome]) -> bool:
    """A file that lacks a token count would serve it with a neighbour's config, unchecked."""
    files: defaultdict[Path, dict[int, Config | None]] = defaultdict(dict)
    for slot, outcome in outcomes.items():
        files[folder / survey.files[slot]].setdefault(slot.tokens, outcome.config)
    whole = {path: configs for path, configs in files.items() if all(configs.values())}
    with trying_to(f"write in {folder}"):
        write_texts({path: json.dumps(one, indent=4) + "\n" for path, one in whole.items()})
    return len(whole) == len(files)


def _failures(run: Run, slots: Sequence[Slot], outcomes: Mapping[Slot, Outcome]) -> list[str]:
    """Most lanes decline most cases, so a refusal is told only where nothing passed."""
    unserved = {gemm for slot in slots if not outcomes[slot].config for gemm in slot.gemms}
    lines = (
        f"{measurement.case.label}: {row.implementation or 'all'}: {row.status}: {row.reason}"
        for measurement in run.measurements
        for row in measurement.rows
        if row.status != "ok"
        and (row.status != "unsupported" or Gemm.of(measurement.case) in unserved)
    )
    return list(dict.fromkeys(lines))


def _render(
    folder: Path, survey: Survey, outcomes: Mapping[Slot, Outcome], problems: list[str]
) -> str:
    blocks: list[Block] = []
    for name in dict.fromkeys(survey.files.values()):
        own = {slot.tokens: one for slot, one in outcomes.items() if survey.files[slot] == name}
        is_written = all(one.config for one in own.values())
        lines = [_line(tokens, one) for tokens, one in own.items()]
        blocks += [Heading(name if is_written else f"{name} (not written)"), text_table(lines)]
    if problems:
        blocks += [Heading("Rejected configs"), problems]
    kinds = {slot.gemms[0].workload for slot, one in outcomes.items() if one.config}
    if kinds - {DENSE}:
        blocks.append(f"For the E= files, set VLLM_TUNED_CONFIG_FOLDER to {folder.resolve()}")
    if DENSE in kinds:
        blocks.append(f"vLLM reads the N= files only from {survey.dense_folder}; copy them there")
    return render_document(blocks, "table")


def _line(tokens: int, outcome: Outcome) -> dict[str, str]:
    config, time_us, present_us = outcome
    return {
        "tokens": str(tokens),
        "before_us": f"{present_us:.2f}" if present_us else "rejected",
        "after_us": f"{time_us:.2f}" if time_us else "",
        "speed-up": f"{present_us / time_us:.2f}×" if present_us and time_us else "",
        "config": _label(config) if config else "none passed",
    }
