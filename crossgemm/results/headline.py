"""Which runs stand for a device, when there are several."""

from collections.abc import Iterable

from crossgemm.results.schema import OURS
from crossgemm.results.summary import providers_of
from crossgemm.results.sweep import Sweep


def headline_sweeps(sweeps: Iterable[Sweep]) -> dict[str, Sweep]:
    """Each device's default run: the newest of those that are nearest to a plain, whole run."""
    ranked = sorted(
        sweeps, key=lambda s: (_standing(s), not s.option("workload"), s.header.started)
    )
    return {sweep.header.device.name: sweep for sweep in ranked}


def current_sweeps(sweeps: Iterable[Sweep]) -> dict[tuple[str, str, str], Sweep]:
    """The run that stands for each device, workload and variant.

    A later run of a few workloads updates those, if it was timed as the device's default run was.
    """
    sweeps = list(sweeps)
    defaults = headline_sweeps(sweeps)

    def rank(sweep: Sweep) -> tuple[object, ...]:
        default = defaults[sweep.header.device.name]
        return sweep.header.suite == default.header.suite, _standing(sweep), sweep.header.started

    alike = [s for s in sweeps if s.method == defaults[s.header.device.name].method]
    return {
        (sweep.header.device.name, *workload): sweep
        for sweep in sorted(alike, key=rank)
        for workload in sweep.by_workload()
    }


def _standing(sweep: Sweep) -> tuple[bool, ...]:
    """What makes a run fit to be quoted, the weightiest first."""
    suite, method, providers = sweep.header.suite, sweep.method, providers_of(sweep.cases)
    return (
        sweep.is_measured,
        any(name in providers for name in OURS),
        suite != "custom",
        not suite.startswith("smoke"),
        method.cache == "cold",
        method.timer != "events",
        "vendor" in providers and not sweep.option("provider"),
        sweep.option("tuning") not in ("defaults", "never"),
        not sweep.shortfall,
        method.launch == "spaced",
    )
