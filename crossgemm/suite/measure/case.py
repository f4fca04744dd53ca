"""One case in one process: check every provider, choose its best, race them, check again."""

import gc
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from functools import partial
from statistics import median
from typing import Any, Literal

import torch

from crossgemm.backends.base import Backend
from crossgemm.errors import DeviceLost, Uncapturable
from crossgemm.results.schema import Measurement
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench, copies_needed
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.entry import Entry, require_possible
from crossgemm.suite.measure.inductor_timing import steady_inductor_timing
from crossgemm.suite.measure.providers import KERNELS, OpProvider, Provider
from crossgemm.suite.measure.timer import FINAL_PASS, SUSTAINED, Pace, TimerKind, race
from crossgemm.suite.reasons import describe_error, failure_from
from crossgemm.suite.settings import Failure, Losses, Settings, Suspect
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.base import SAME_SIGN, TIMED, Implementation, Workload

Winners = dict[Hashable, str]  # the implementation that ranked first, by Provider.work_key
LEADERS_MARGIN = 1.5  # more than a chip gains in clock when it is not at its power limit


def timer_kind(backend: Backend, settings: Settings) -> TimerKind:
    if backend.interpreted:
        return "none"
    return "graph" if backend.has_graphs and settings.timer == "auto" else "events"


def copy_count(workload: Workload, case: Case, backend: Backend, settings: Settings) -> int:
    rotates = settings.timed and settings.cache == "cold"
    return copies_needed(workload, case, backend) if rotates else 1


def forget_compiled() -> None:
    """Resets torch.compile, unless that would first have to import it, which takes over 1 s."""
    if "torch._dynamo" in sys.modules:
        torch.compiler.reset()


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
    winners = {} if winners is None else winners
    run = _CaseRun(case, backend, settings, losses or {}, announce, winners)
    with backend.private_stream(), torch.no_grad():
        measurement = run.run(providers)
    with run.spending("release"):
        run.benches.clear()
        if not backend.interpreted:
            gc.collect()  # graphs and closures hold each other
        held = {"memory_after_bytes": backend.release_memory()} if run.telemetry else {}
    spent_s = {step: round(seconds, 2) for step, seconds in run.spent_s.items() if run.is_timed}
    return replace(measurement, telemetry=run.telemetry | held, spent_s=spent_s)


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
    spent_s: dict[str, float] = field(default_factory=lambda: defaultdict(float))

    @property
    def timer(self) -> TimerKind:
        return timer_kind(self.backend, self.settings)

    @property
    def is_timed(self) -> bool:
        return self.settings.timed and self.timer != "none"

    def run(self, providers: Sequence[Provider]) -> Measurement:
        forget_compiled()  # else a new shape counts against torch.compile's recompile limit
        entries = [Entry(provider, provider.name) for provider in providers]
        # The op reads the records that its kernels' tuning leaves, so it goes last.
        ops = [entry for entry in entries if isinstance(entry.provider, OpProvider)]
        others = [entry for entry in entries if entry not in ops]
        self._choose(others + [one for op in ops for one in self._unnamed_kernels(op, providers)])
        self._choose(ops)
        racers = [entry for entry in entries if entry.contender and self.is_timed]
        counts = [entry.contender.recording.count for entry in racers if entry.contender]
        if self.settings.leaders_apart and len(racers) > 1:
            racers = self._leaders(racers)
        pace = SUSTAINED.after(self.spent_s["tuning"] + self.spent_s["race"])
        spacer_us = self._race(racers, pace) if racers else 0.0
        for entry in entries:
            self._confirm(entry)
        self.announce(Suspect())
        with self.spending("data"):
            rows = [entry.row(self.settings) for entry in entries]
        return Measurement(
            self.case,
            rows,
            timer=self.timer if self.is_timed else "none",
            cache=self._cache_state(),
            calls_per_sample=max(counts, default=0),
            launch=self.settings.launch,
            spacer_us=round(spacer_us, 4),
        )

    @contextmanager
    def spending(self, step: str) -> Iterator[None]:
        started = time.perf_counter()
        try:
            yield
        finally:
            self.spent_s[step] += time.perf_counter() - started

    def _unnamed_kernels(self, op: Entry, named: Sequence[Provider]) -> list[Entry]:
        """Kernels that have no row here, but must be tuned for the op's sake."""
        kernels: Sequence[Provider] = ()
        if isinstance(op.provider, OpProvider) and Suspect(op.name) not in self.losses:
            with self._attempt(op, ""):
                kernels = op.provider.kernels_to_tune(self.case, self.backend, self.settings)
        return [Entry(kernel, op.name) for kernel in kernels if kernel not in named]

    def _choose(self, entries: Sequence[Entry]) -> None:
        """Leave each with its fastest correct implementation, ready to race."""
        for entry in entries:
            self._qualify(entry)
        # The op compares its kernels' records, so if one is tuned all are timed side by side.
        tuned = any(entry.tunes for entry in entries if entry.provider in KERNELS)
        recorded = [one for one in entries if one.tunes or (tuned and one.provider in KERNELS)]
        final = [
            entry
            for entry in entries
            if len(tuner.finalists(entry.ranking)) > (0 if entry in recorded else 1)
        ]
        if final:
            self._suspect(final)
            with self.spending("tuning"):
                rankings = tuner.decide([entry.ranking for entry in final])
            for entry, ranking in zip(final, rankings, strict=True):
                entry.ranking = ranking
        for entry in entries:
            self._settle(entry, entry in recorded)
            if self.is_timed and self.settings.launch == "chained":
                self._confirm(entry, lambda contender: contender.record("chained"))

    def _settle(self, entry: Entry, is_recorded: bool) -> None:
        """A winner takes the last check now too, while the next best can still replace it."""
        ranking, entry.ranking = entry.ranking, {}
        for entry.contender in ranking:
            if not (is_recorded or len(ranking) > 1) or self._confirm(entry, _try_last_check):
                break
        if winner := entry.contender:
            work = entry.provider.work_key(self.case, self.backend)
            if work and len(ranking) > 1 and not entry.failures:  # else each failure is told again
                self.winners[work] = winner.implementation.name
            if is_recorded:
                passed = {k: v for k, v in entry.first_pass_us.items() if k not in entry.failures}
                tuner.remember(entry.provider, winner, ranking[winner], passed)

    def _qualify(self, entry: Entry) -> None:
        provider = entry.provider
        passed: list[Contender] = []
        if Suspect(entry.name) in self.losses:
            entry.failures[""] = self.losses[Suspect(entry.name)]
            return
        implementations: Iterable[Implementation] = ()
        work = None
        with self._attempt(entry, ""):
            with self.spending(provider.name):
                found = provider.implementations(self.case, self.backend, self.settings)
                entry.tunes = provider.tunes(self.case, self.backend, self.settings)
                work = provider.work_key(self.case, self.backend)
            bench, implementations = self._bench(provider.workload(self.case)), found
        if work in self.winners:  # a dozen workloads share one baseline, which is ranked once
            implementations = [one for one in implementations if one.name == self.winners[work]]
        for implementation in implementations:
            if lost := self.losses.get(Suspect(entry.name, implementation.name)):
                entry.failures[implementation.name] = lost
                continue
            with self._attempt(entry, implementation.name), self.spending(provider.name):
                compiles = implementation.compiles
                with steady_inductor_timing(self.backend) if compiles else nullcontext():
                    contender = Contender(implementation, bench, self.timer)
                contender.record("spaced" if self.is_timed else None)  # as tuning always is
                if self.is_timed or not passed:  # each holds its outputs
                    passed.append(contender)
        if len(passed) < 2:
            entry.ranking = dict.fromkeys(passed, 0.0)
            return
        with self._attempt(entry, ""), self.spending("tuning"):
            entry.ranking = tuner.rank(passed)
        for contender, time_us in entry.ranking.items():
            entry.first_pass_us[contender.implementation.name] = round(time_us, 2)

    def _leaders(self, entries: Sequence[Entry]) -> list[Entry]:
        """The rest keep the times of a short race. A slow rival takes most of a race's time and
        draws little power, so beside it the leaders would run at a clock that they cannot hold.
        """
        self._race(entries, FINAL_PASS)
        times_us = {entry: median(entry.samples_us) for entry in entries if entry.contender}
        limit_us = LEADERS_MARGIN * min(times_us.values(), default=0)
        return [entry for entry, time_us in times_us.items() if time_us <= limit_us]

    def _race(self, entries: Sequence[Entry], pace: Pace) -> float:
        """Returns the spacer's time."""
        self._suspect(entries)
        for bench in self.benches.values():
            bench.load(TIMED)
        with self.spending("race"):
            times = race(
                self.backend,
                [entry.contender.recording for entry in entries if entry.contender],
                pace,
                under_load=lambda: self.telemetry.update(self.backend.telemetry()),
            )
        for entry, samples_us in zip(entries, times.samples_us, strict=True):
            entry.samples_us = samples_us
            # The fastest, since a busy GPU slows the rest; and with the spacer, so that noise
            # in its time can fail nobody.
            whole_us = min(samples_us) + times.spacer_us
            self._confirm(entry, partial(require_possible, time_us=whole_us))
        return times.spacer_us

    def _confirm(
        self, entry: Entry, check: Callable[[Contender], None] = Contender.recheck
    ) -> bool:
        """The entry keeps its contender only if that passes."""
        contender, entry.contender = entry.contender, None
        if contender is not None:
            with self._attempt(entry, contender.implementation.name), self.spending("recheck"):
                check(contender)
                entry.contender = contender
        return entry.contender is not None

    def _suspect(self, racing: Sequence[Entry]) -> None:
        names = {entry.name for entry in racing}
        self.announce(Suspect(*names) if len(names) == 1 else Suspect())

    @contextmanager
    def _attempt(self, entry: Entry, implementation: str) -> Iterator[None]:
        """Whatever goes wrong inside costs this implementation alone."""
        self.announce(Suspect(entry.name, implementation))
        try:
            yield
        except Uncapturable:
            raise
        except Incorrect as error:
            entry.failures[implementation] = Failure("incorrect", str(error))
        except (Exception, SystemExit) as error:
            entry.failures[implementation] = failure_from(error)
        try:
            self.backend.synchronize()
        except RuntimeError as error:
            raise DeviceLost(describe_error(error)) from error

    def _bench(self, workload: Workload) -> Bench:
        if workload.name not in self.benches:
            copies = copy_count(workload, self.case, self.backend, self.settings)
            with self.spending("data"):
                bench = Bench(workload, self.case, self.backend, copies)
                bench.expected(SAME_SIGN), bench.expected(TIMED)
            self.benches[workload.name] = bench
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


def _try_last_check(contender: Contender) -> None:
    contender.recheck()
    contender.load(TIMED)
