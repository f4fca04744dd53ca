"""One case's repeats merged into a result per provider: every figure is computed here, once."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from json import dumps, loads

from crossgemm.results.roofline import roofline_us
from crossgemm.results.schema import BASELINES, Ceilings, Measurement, Row, Run
from crossgemm.results.statistics import (
    Estimate,
    median_estimate,
    paired_ratios,
    pooled_estimate,
    usable,
)
from crossgemm.specs import Case, KernelConfig

# What speed-ups are taken over. The one over the portable kernel is the price of portability.
RIVALS = (*BASELINES, "triton", "inductor")
REGIMES = ("decode", "middle", "prefill")
LEFT_TO_TRITON = "left to triton"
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
_WORST_FIRST = ("incorrect", "failed", "timeout", "unsupported", "ok")
# A power cap is absent on purpose: it is the normal state of a chip under sustained load.
_ABNORMAL_THROTTLING = ("therm", "temp", "slowdown", "brake", "hot")

Repeat = tuple[Run, Measurement]


@dataclass(frozen=True, slots=True)
class Result:
    """A provider on a case. Only an ok result of a measured run has times and speed-ups."""

    row: Row  # from the repeat that went worst
    measurement: Measurement  # the one that holds `row`
    timer: str
    samples_us: list[list[float]]  # by process
    process_times_us: list[Estimate]
    process_speedups: dict[str, list[Estimate]]  # by rival
    time_us: Estimate | None
    speedups: dict[str, Estimate]
    tflops: float | None
    gbps: float | None
    roofline_share: float | None
    flags: list[str]

    @property
    def case(self) -> Case:
        return self.measurement.case

    @property
    def config(self) -> str:
        return _config_label(dumps(self.row.config)) if self.row.config else ""


@dataclass(frozen=True, slots=True)
class CaseResults:
    case: Case
    results: dict[str, Result]  # by provider

    def outcome(self, provider: str) -> str:
        """The row's status, except where the native kernel stands aside for the portable one."""
        status = self.results[provider].row.status if provider in self.results else "not run"
        # In some workloads it has a row only for the cases that it takes.
        stands_aside = provider == "native" and status in ("unsupported", "not run")
        return LEFT_TO_TRITON if stands_aside and self.outcome("triton") == "ok" else status


def regime(case: Case) -> str:
    if case.m <= 16 * max(1, case.experts):  # each expert's weights meet only its own rows
        return "decode"
    return "middle" if case.m <= 1024 else "prefill"


def merge_repeats(repeats: Sequence[Repeat]) -> CaseResults:
    worst: dict[str, tuple[Run, Measurement, Row]] = {}
    for run, measurement in repeats:
        for row in measurement.rows:
            if row.provider not in worst or _severity(row) < _severity(worst[row.provider][2]):
                worst[row.provider] = run, measurement, row
    passed = {provider for provider, (*_, row) in worst.items() if row.status == "ok"}
    timed = [
        (measurement, {r.provider: r.samples_us for r in measurement.rows if r.provider in passed})
        for run, measurement in repeats
        if run.header.evidence == "measured"
    ]
    results = {
        provider: _result(run.ceilings, measurement, row, timed)
        for provider, (run, measurement, row) in worst.items()
    }
    return CaseResults(repeats[0][1].case, results)


def _severity(row: Row) -> tuple[int, float]:
    return _WORST_FIRST.index(row.status), -(row.error or 0.0)


def _result(
    ceilings: Ceilings | None,
    measurement: Measurement,
    row: Row,
    timed: list[tuple[Measurement, dict[str, list[float]]]],
) -> Result:
    measurements, samples_us = [], []
    process_speedups: dict[str, list[Estimate]] = {}
    for repeat, by_provider in timed:
        own_us = by_provider.get(row.provider, [])
        if not (kept_us := usable(own_us)):
            continue
        measurements.append(repeat)
        samples_us.append(kept_us)
        for rival in RIVALS:
            ratios = paired_ratios(by_provider.get(rival, []), own_us)
            if ratios and rival != row.provider:
                process_speedups.setdefault(rival, []).append(median_estimate(ratios))
    process_times_us = [median_estimate(samples) for samples in samples_us]
    time_us = pooled_estimate(process_times_us)
    tflops = gbps = share = None
    flags: set[str] = set()
    if time_us:
        tflops = row.flops / time_us.value / 1e6 or None
        gbps = row.bytes_moved / time_us.value / 1e3 or None
        flags = flags.union(*map(_condition_flags, measurements))
        if _spread(process_times_us) > NOISY_SPREAD:
            in_step = any(_is_steady(speedups) for speedups in process_speedups.values())
            flags.add("drift" if in_step else "noisy")
        if ceilings:
            least_us = roofline_us(ceilings, row, copying=measurement.case.k == 0)
            share = least_us / time_us.value if least_us else None
            # Operands that stay in the cache may well arrive faster than memory could send them.
            if _exceeds(tflops, ceilings.peak_tflops.get(row.operand_dtype)) or (
                measurement.cache == "cold" and _exceeds(gbps, ceilings.peak_gbps)
            ):
                flags.add("above-peak")
    return Result(
        row=row,
        measurement=measurement,
        timer="+".join(sorted({repeat.timer for repeat in measurements})),
        samples_us=samples_us,
        process_times_us=process_times_us,
        process_speedups=process_speedups,
        time_us=time_us,
        speedups={
            rival: pooled
            for rival, processes in process_speedups.items()
            if (pooled := pooled_estimate(processes))
        },
        tflops=tflops,
        gbps=gbps,
        roofline_share=share,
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
def _config_label(config_json: str) -> str:
    config = loads(config_json)
    try:
        return KernelConfig.from_dict(config).label
    except (TypeError, AttributeError):  # a plugin's config, or another crossgemm version's
        return " ".join(f"{key}={value}" for key, value in config.items())
