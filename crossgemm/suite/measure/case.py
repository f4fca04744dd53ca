"""One case in one process: check every provider, choose its best, race them, check again."""

import gc
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import DeviceLost, Uncapturable, Unsupported
from crossgemm.ops.problem import dtype_name
from crossgemm.results.schema import Measurement, Row
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench, copies_needed
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.measure.timer import FIRST_HEAT, SUSTAINED, TimerKind, race
from crossgemm.suite.reasons import describe_error, publishable
from crossgemm.suite.settings import Failure, Losses, Settings, Suspect
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.base import TIMED, Workload, tensors_of

Winners = dict[Hashable, str]  # the implementation that ranked first, by Provider.work_key


def timer_kind(backend: Backend, settings: Settings) -> TimerKind:
    if backend.interpreted:
        return "none"
    return "graph" if backend.has_graphs and settings.timer == "auto" else "events"


def copy_count(workload: Workload, case: Case, backend: Backend, settings: Settings) -> int:
    rotates = settings.timed and settings.cache == "cold"
    return copies_needed(workload, case, backend) if rotates else 1


def measure_case(
    case: Case,
    providers: Sequence[Provider],
    backend: Backend,
    settings: Settings,
    losses: Losses | None = None,
    announce: Callable[[Suspect], None] = lambda suspect: None,
    winners: Winners | None = None,
) -> Measurement:
    """Raises Uncapturable if a provider needs the events timer, and DeviceLost after a fault."""
    with backend.private_stream(), torch.no_grad():
        winners = {} if winners is None else winners
        measurement = _CaseRun(case, backend, settings, losses or {}, announce, winners).run(
            providers
        )
    if not backend.interpreted:
        gc.collect()  # graphs and closures hold each other
    held = {"memory_after_bytes": backend.release_memory()} if measurement.telemetry else {}
    return replace(measurement, telemetry=measurement.telemetry | held)


@dataclass
class _Entry:
    """A provider's progress through the case."""

    provider: Provider
    finalists: list[Contender] = field(default_factory=list)
    contender: Contender | None = None
    failures: dict[str, Failure] = field(default_factory=dict)  # by implementation
    first_heat_us: dict[str, float] = field(default_factory=dict)
    samples_us: list[float] = field(default_factory=list)


@dataclass
class _CaseRun:
    case: Case
    backend: Backend
    settings: Settings
    losses: Losses
    announce: Callable[[Suspect], None]
    winners: Winners
    benches: dict[str, Bench] = field(default_factory=dict)
    telemetry: dict[str, Any] = field(default_factory=dict)

    @property
    def timer(self) -> TimerKind:
        return timer_kind(self.backend, self.settings)

    @property
    def is_timed(self) -> bool:
        return self.settings.timed and self.timer != "none"

    def run(self, providers: Sequence[Provider]) -> Measurement:
        torch.compiler.reset()  # else a new shape counts against torch.compile's recompile limit
        entries = [_Entry(provider) for provider in providers]
        for entry in entries:
            self._qualify(entry)
        self._decide([entry for entry in entries if entry.finalists])
        racers = {entry.provider.name: entry.contender for entry in entries if entry.contender}
        samples = self._race(racers) if racers and self.is_timed else {}
        for entry in entries:
            entry.samples_us = samples.get(entry.provider.name, [])
            self._confirm(entry)
        self.announce(Suspect())
        return Measurement(
            self.case,
            [self._row(entry) for entry in entries],
            timer=self.timer if self.is_timed else "none",
            cache=self._cache_state(),
            calls_per_sample=max((racers[name].recording.count for name in samples), default=0),
            telemetry=self.telemetry,
        )

    def _qualify(self, entry: _Entry) -> None:
        """Leave the provider's one correct implementation ready to race, or else its finalists."""
        provider, passed = entry.provider, []
        if Suspect(provider.name) in self.losses:
            entry.failures[""] = self.losses[Suspect(provider.name)]
            return
        implementations, work = [], None
        with self._attempt(entry, ""):
            bench = self._bench(provider.workload(self.case))
            implementations = provider.implementations(self.case, self.backend, self.settings)
            work = provider.work_key(self.case, self.backend)
        if work in self.winners:  # a dozen workloads share one baseline, which is ranked once
            implementations = [one for one in implementations if one.name == self.winners[work]]
        ranked = self.is_timed and len(implementations) > 1
        final_pace = SUSTAINED if self.is_timed else None
        for implementation in implementations:
            if lost := self.losses.get(Suspect(provider.name, implementation.name)):
                entry.failures[implementation.name] = lost
                continue
            with self._attempt(entry, implementation.name):
                contender = Contender(implementation, bench, self.timer)
                contender.record(FIRST_HEAT if ranked else final_pace)
                passed.append(contender)
        if not ranked or not passed:
            entry.contender = passed[0] if passed else None
            return
        with self._attempt(entry, ""):
            entry.finalists, entry.first_heat_us = tuner.rank(passed)

    def _decide(self, entries: Sequence[_Entry]) -> None:
        self.announce(Suspect(entries[0].provider.name) if len(entries) == 1 else Suspect())
        winners = tuner.decide([entry.finalists for entry in entries])
        for entry, winner in zip(entries, winners, strict=True):
            entry.finalists = []
            with self._attempt(entry, ""):
                winner.record(SUSTAINED)
                entry.contender = winner
                work = entry.provider.work_key(self.case, self.backend)
                if work and not entry.failures:  # else all are tried, and reported, each time
                    self.winners[work] = winner.implementation.name

    def _race(self, racers: dict[str, Contender]) -> dict[str, list[float]]:
        self.announce(Suspect(*racers) if len(racers) == 1 else Suspect())
        for bench in self.benches.values():
            bench.load(TIMED)
        samples = race(
            self.backend,
            [contender.recording for contender in racers.values()],
            SUSTAINED,
            under_load=lambda: self.telemetry.update(self.backend.telemetry()),
        )
        return dict(zip(racers, samples, strict=True))

    def _confirm(self, entry: _Entry) -> None:
        contender, entry.contender = entry.contender, None
        if contender is None:
            return
        with self._attempt(entry, contender.implementation.name):
            contender.recheck()
            entry.contender = contender
        if entry.contender and entry.first_heat_us:
            tuner.remember(entry.provider.name, contender, entry.samples_us, entry.first_heat_us)

    @contextmanager
    def _attempt(self, entry: _Entry, implementation: str) -> Iterator[None]:
        """Whatever goes wrong inside costs this implementation alone."""
        self.announce(Suspect(entry.provider.name, implementation))
        try:
            yield
        except Uncapturable:
            raise
        except Incorrect as error:
            entry.failures[implementation] = Failure("incorrect", str(error))
        except Unsupported as error:
            reason = publishable(str(error)) or "declined"
            entry.failures[implementation] = Failure("unsupported", reason)
        except (Exception, SystemExit) as error:
            entry.failures[implementation] = Failure("failed", describe_error(error))
        try:
            self.backend.synchronize()
        except RuntimeError as error:
            raise DeviceLost(describe_error(error)) from error

    def _bench(self, workload: Workload) -> Bench:
        if workload.name not in self.benches:
            copies = copy_count(workload, self.case, self.backend, self.settings)
            self.benches[workload.name] = Bench(workload, self.case, self.backend, copies)
        return self.benches[workload.name]

    def _cache_state(self) -> Literal["cold", "partial", "warm"]:
        if self.settings.cache == "warm":
            return "warm"
        rotated = [len(bench.copies) * bench.bytes_moved for bench in self.benches.values()]
        return (
            "partial"
            if any(size < 2 * self.backend.device.cache_bytes for size in rotated)
            else "cold"
        )

    def _row(self, entry: _Entry) -> Row:
        name, contender = entry.provider.name, entry.contender
        # A real failure says more than a refusal.
        failures = sorted(entry.failures.items(), key=lambda item: item[1].status == "unsupported")
        notes = [f"{which}: {status}: {reason}" for which, (status, reason) in failures]
        if contender is None or (failures and self.settings.every_config):
            which, (status, reason) = failures[0]
            return Row(name, status, reason, implementation=which, notes=notes[1:])
        bench, implementation = contender.bench, contender.implementation
        return Row(
            name,
            "ok",
            implementation=contender.label,
            samples_us=[float(f"{sample:.6g}") for sample in entry.samples_us],
            config=implementation.config.to_dict() if implementation.config else None,
            config_source=implementation.config_source,
            error=contender.error,
            bound_used=contender.bound_used,
            quantization_loss=bench.quantization_loss if self.settings.timed else None,
            operand_dtype=dtype_name(tensors_of(bench.copies[0])[0].dtype),
            flops=bench.workload.flops(self.case),
            bytes_moved=bench.bytes_moved,
            notes=notes,
            allowances=contender.allowances,
        )
