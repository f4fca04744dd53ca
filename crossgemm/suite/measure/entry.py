"""A provider's progress through a case, and the row that it ends in."""

from dataclasses import dataclass, field

from crossgemm.backends.datasheets import least_us
from crossgemm.ops.problem import dtype_name
from crossgemm.results.schema import Row
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.measure.providers import Provider
from crossgemm.suite.settings import Failure, Settings
from crossgemm.suite.tuning import tuner
from crossgemm.suite.workloads.base import tensors_of


@dataclass(eq=False)
class Entry:
    provider: Provider
    name: str  # of the row that answers for it
    tunes: bool = False
    ranking: tuner.Ranking = field(default_factory=dict)
    contender: Contender | None = None
    failures: dict[str, Failure] = field(default_factory=dict)  # by implementation
    first_pass_us: dict[str, float] = field(default_factory=dict)
    samples_us: list[float] = field(default_factory=list)

    def row(self, settings: Settings) -> Row:
        name, contender = self.name, self.contender
        # A real failure says more than a refusal.
        failures = sorted(self.failures.items(), key=lambda item: item[1].status == "unsupported")
        notes = [f"{which}: {status}: {reason}" for which, (status, reason) in failures]
        is_spoilt = bool(failures) and settings.every_config
        if self.provider.all_must_pass:  # but a config may decline, and the tuner drops what fails
            is_spoilt = not self.tunes and any(one.status != "unsupported" for _, one in failures)
        if contender is None or is_spoilt:
            which, (status, reason) = failures[0]
            return Row(name, status, reason, implementation=which, notes=notes[1:])
        bench, implementation = contender.bench, contender.implementation
        config = implementation.config or implementation.plugin_config
        return Row(
            name,
            "ok",
            implementation=contender.label,
            samples_us=[float(f"{sample:.6g}") for sample in self.samples_us],
            config=config.to_dict() if config else None,
            config_source=implementation.config_source,
            error=contender.error,
            bound_used=contender.bound_used,
            quantization_loss=bench.quantization_loss if settings.timed else None,
            operand_dtype=_operand_dtype(bench),
            flops=bench.workload.flops(bench.case),
            bytes_moved=self.provider.bytes_moved(bench.case, bench.backend),
            notes=notes,
            weakness=implementation.weakness,
            allowances=contender.allowances,
        )


def _operand_dtype(bench: Bench) -> str:
    dtype = dtype_name(tensors_of(bench.copies[0])[0].dtype)
    return "float4_e2m1" if dtype == "uint8" else dtype  # two to a byte


def require_possible(contender: Contender, time_us: float) -> None:
    """A kernel that keeps answers by their operands' content passes every other check."""
    bench, device = contender.bench, contender.bench.backend.device
    # Each copy may keep its share of the caches, of which there is more than the last level.
    uncached_bytes = bench.bytes_moved - 2 * device.cache_bytes // len(bench.copies)
    floor_us = least_us(
        device, _operand_dtype(bench), bench.workload.flops(bench.case), uncached_bytes
    )
    if time_us < floor_us:
        raise Incorrect(
            f"took {time_us:.3g} us, and this chip needs {floor_us:.3g} us for the work: "
            "a call must compute its answer, not keep it"
        )
