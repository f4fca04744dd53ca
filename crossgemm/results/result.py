"""One case's repeats merged into a result per provider: every figure is computed here, once."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from json import dumps, loads
from typing import NamedTuple

from crossgemm.results.roofline import Roofline, roofline
from crossgemm.results.schema import BASELINES, OURS, Ceilings, Measurement, Method, Row, Run
from crossgemm.results.statistics import (
    Estimate,
    median_estimate,
    paired_ratios,
    pooled_estimate,
    usable,
)
from crossgemm.specs import Case, KernelConfig

# The usual baselines. The speed-up over the portable kernel is the price of portability.
RIVALS = (*BASELINES, "triton", "inductor")
BEST = "best"  # as a baseline: on each case, whichever provider `Result.best` names
FELL_BACK = "fell back to triton"
NOISY_SPREAD = 0.05
STEADY_SPREAD = NOISY_SPREAD / 2
FLAGS = {
    "above-peak": "faster than the hardware's peak, so the figure cannot be true",
    "noisy": f"the time is uncertain by over {NOISY_SPREAD:.0%}, and no rival's moved in step",
    "drift": (
        f"the time is uncertain by over {NOISY_SPREAD:.0%}, but a rival's moved in step, as when "
        "a power cap moves the clock; trust the speed-up's interval over the time and rates"
    ),
    "shared-gpu": "another process was using the GPU",
    "throttled": "the chip slowed down for heat or a hardware alarm",
    "warm-cache": "operands stayed in the cache, as asked",
    "partial-cache": "operands are too small to be rotated out of the cache",
    "events-timer": "timed with events, not graph replay",
}
GRAVE_FLAGS = ("above-peak", "shared-gpu", "throttled")  # those that put a speed-up in doubt
_WORST_FIRST = ("incorrect", "failed", "timeout", "unsupported", "ok")
# A power cap is absent on purpose: it is the normal state of a chip under sustained load.
_ABNORMAL_THROTTLING = ("therm", "temp", "slowdown", "brake", "hot")

Repeat = tuple[Run, Measurement]
Race = dict[str, list[float]]  # one process's samples, by provider that passed in every process


@dataclass(frozen=True, slots=True)
class Result:
    """A provider on a case. Only an ok result of a measured run has times and speed-ups."""

    row: Row  # from the repeat that went worst
    measurement: Measurement  # the one that holds `row`
    method: Method | None  # None without a time
    races: list[Race]
    samples_us: list[list[float]]  # by process
    process_times_us: list[Estimate]
    process_speedups: dict[str, list[Estimate]]  # by rival
    time_us: Estimate | None
    speedups: dict[str, Estimate]  # over the usual baselines and the best
    best: str  # the fastest other provider that passed, is not ours, and has the same operands
    tflops: float | None
    gbps: float | None
    roofline: Roofline | None
    flags: list[str]

    @property
    def case(self) -> Case:
        return self.measurement.case

    @property
    def config(self) -> str:
        row = self.row
        return _config_label(dumps(row.config), row.provider in OURS) if row.config else ""

    @property
    def roofline_share(self) -> float | None:
        least_us = self.roofline.least_us if self.roofline else 0.0
        return least_us / self.time_us.value if least_us and self.time_us else None

    @property
    def weakness(self) -> str:
        """Why a speed-up over this row flatters, if it does."""
        is_eager = self.row.provider == "torch" and self.case.k == 0
        return self.row.weakness or ("eager, with a kernel for every step" if is_eager else "")

    @property
    def is_shared(self) -> bool:
        return "shared-gpu" in self.flags

    def rival(self, baseline: str) -> str:
        return self.best if baseline == BEST else baseline

    def over(self, baseline: str) -> Estimate | None:
        """The speed-up over any other provider, or over BEST."""
        rival = self.rival(baseline)
        return self.speedups.get(rival) or pooled_estimate(
            _process_speedups(self.races, self.row.provider, rival)
        )


@dataclass(frozen=True, slots=True)
class CaseResults:
    case: Case
    results: dict[str, Result]  # by provider

    def outcome(self, provider: str) -> str:
        """The row's status, except where the native kernel stands aside for the portable one."""
        status = self.results[provider].row.status if provider in self.results else "not run"
        # In some workloads it has a row only for the cases that it takes.
        stands_aside = provider == "native" and status in ("unsupported", "not run")
        return FELL_BACK if stands_aside and self.outcome("triton") == "ok" else status


def commonest_method(methods: Iterable[Method | None]) -> Method | None:
    timed = Counter(method for method in methods if method and method.timer != "none")
    return max(timed, key=timed.__getitem__, default=None)


def merge_repeats(repeats: Sequence[Repeat]) -> CaseResults:
    worst: dict[str, tuple[Run, Measurement, Row]] = {}
    for run, measurement in repeats:
        for row in measurement.rows:
            if row.provider not in worst or _severity(row) < _severity(worst[row.provider][2]):
                worst[row.provider] = run, measurement, row
    passed = {provider: row for provider, (*_, row) in worst.items() if row.status == "ok"}
    timed = [one for run, one in repeats if run.header.evidence == "measured"]
    method = commonest_method(one.method for one in timed)
    timed = [one for one in timed if method in (None, one.method)]
    races = [{r.provider: r.samples_us for r in one.rows if r.provider in passed} for one in timed]
    times = {provider: _times(provider, timed, races) for provider in worst}
    times_us = {name: time_us.value for name in passed if (time_us := times[name].pooled_us)}
    rivals = [
        passed[name] for name in sorted(times_us, key=times_us.__getitem__) if name not in OURS
    ]
    results = {
        provider: _result(run.ceilings, measurement, row, times[provider], races, rivals)
        for provider, (run, measurement, row) in worst.items()
    }
    return CaseResults(repeats[0][1].case, results)


def _severity(row: Row) -> tuple[int, float]:
    return _WORST_FIRST.index(row.status), -(row.error or 0.0)


class _Times(NamedTuple):
    """One provider's, with an item for each process that timed it."""

    measurements: list[Measurement]
    samples_us: list[list[float]]
    medians_us: list[Estimate]
    pooled_us: Estimate | None


def _times(provider: str, timed: list[Measurement], races: list[Race]) -> _Times:
    measurements, samples_us = [], []
    for measurement, race in zip(timed, races, strict=True):
        if kept_us := usable(race.get(provider, [])):
            measurements.append(measurement)
            samples_us.append(kept_us)
    medians_us = [median_estimate(samples) for samples in samples_us]
    return _Times(measurements, samples_us, medians_us, pooled_estimate(medians_us))


def _process_speedups(races: list[Race], provider: str, rival: str) -> list[Estimate]:
    if rival == provider:
        return []
    ratios = (paired_ratios(race.get(rival, []), race.get(provider, [])) for race in races)
    return [median_estimate(process) for process in ratios if process]


def _same_operands(case: Case, one: Row, other: Row) -> bool:
    """Every provider gets the workload's operands but torch, which runs 16 bits throughout."""
    if "torch" not in (one.provider, other.provider):
        return True
    first, second = (
        (row.operand_dtype, row.bytes_moved, row.quantization_loss is None) for row in (one, other)
    )
    return first == second and not case.has_packed_weights


def _result(
    ceilings: Ceilings | None,
    measurement: Measurement,
    row: Row,
    times: _Times,
    races: list[Race],
    rivals: list[Row],  # the fastest first
) -> Result:
    measurements, samples_us, process_times_us, time_us = times
    case = measurement.case
    alike = (one.provider for one in rivals if one is not row and _same_operands(case, one, row))
    best = next(alike, "") if time_us else ""
    process_speedups = {
        rival: processes
        for rival in dict.fromkeys((*RIVALS, best))
        if (processes := _process_speedups(races, row.provider, rival))
    }
    tflops = gbps = roof = None
    flags: set[str] = set()
    if time_us:
        tflops = row.flops / time_us.value / 1e6 or None
        gbps = row.bytes_moved / time_us.value / 1e3 or None
        flags = flags.union(*map(_condition_flags, measurements))
        if _spread(process_times_us) > NOISY_SPREAD:
            in_step = any(_is_steady(speedups) for speedups in process_speedups.values())
            flags.add("drift" if in_step else "noisy")
        if ceilings:
            roof = roofline(ceilings, row, copying=case.k == 0)
            # Operands that stay in the cache may well arrive faster than memory could send them.
            if _exceeds(tflops, ceilings.peak_tflops.get(row.operand_dtype)) or (
                measurement.cache == "cold" and _exceeds(gbps, ceilings.peak_gbps)
            ):
                flags.add("above-peak")
    return Result(
        row=row,
        measurement=measurement,
        method=measurements[0].method if measurements else None,
        races=races,
        samples_us=samples_us,
        process_times_us=process_times_us,
        process_speedups=process_speedups,
        time_us=time_us,
        speedups={
            rival: pooled
            for rival, processes in process_speedups.items()
            if (pooled := pooled_estimate(processes))
        },
        best=best,
        tflops=tflops,
        gbps=gbps,
        roofline=roof,
        flags=[flag for flag in FLAGS if flag in flags],
    )


def _exceeds(rate: float | None, peak: float | None) -> bool:
    return rate is not None and peak is not None and rate > peak > 0


def _spread(processes: list[Estimate]) -> float:
    """The widest of each process's interval and the range of their medians, as a share."""
    medians = [process.value for process in processes]
    spans = [(p.low, p.high) for p in processes if p.low and p.high]
    spans.append((min(medians), max(medians)))
    return max(high / low for low, high in spans) - 1


def _is_steady(processes: list[Estimate]) -> bool:
    has_evidence = len(processes) > 1 or processes[0].low is not None
    return has_evidence and _spread(processes) <= STEADY_SPREAD


def _condition_flags(measurement: Measurement) -> set[str]:
    throttling = str(measurement.telemetry.get("throttling")).lower()
    conditions = {
        "shared-gpu": measurement.telemetry.get("other_processes"),
        "throttled": any(word in throttling for word in _ABNORMAL_THROTTLING),
        "warm-cache": measurement.cache == "warm",
        "partial-cache": measurement.cache == "partial",
        "events-timer": measurement.timer == "events",
    }
    return {flag for flag, holds in conditions.items() if holds}


@lru_cache(maxsize=4096)
def _config_label(config_json: str, is_ours: bool) -> str:
    config = loads(config_json)
    if is_ours:  # a plugin's may have fields of the same names
        with suppress(TypeError, AttributeError):  # another crossgemm version's
            return KernelConfig.from_dict(config).label
    return " ".join(f"{key}={value}" for key, value in config.items())
