"""What a run file holds: a header line, then one JSON object a line as results arrive."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, Literal, NamedTuple

from crossgemm.specs import Case, Count, Device

FORMAT = "crossgemm-run"
VERSION = 1

Status = Literal["ok", "incorrect", "unsupported", "failed", "timeout"]
FAILURES = ("incorrect", "failed", "timeout")
BASELINES = ("torch", "vendor")
OURS = ("crossgemm", "triton", "native")  # the public op, and the two kernels that it chooses from
OPEN_RIVALS = ("deepgemm", "marlin", "machete", "humming", "cutlass", "triton-kernels")
LIBRARIES = (*BASELINES, "inductor", *OPEN_RIVALS)  # a provider of any other name is the user's

# The activations behind FormatCosts.loss: one channel in so many is so many times larger.
OUTLIER_SPACING, OUTLIER_SIZE = 128, 6

# "spaced": an ordinary kernel runs before each call. "chained": each call follows the last.
LaunchMode = Literal["spaced", "chained"]


def in_utc(started: str) -> str:
    """So that times sort as text. One without an offset is taken as UTC."""
    try:
        time = datetime.fromisoformat(started)
        return time.replace(tzinfo=time.tzinfo or UTC).astimezone(UTC).isoformat()
    except (ValueError, OverflowError):
        raise ValueError(f"started should be a time in ISO 8601, not {started!a:.40}") from None


class Method(NamedTuple):
    """How times were taken. Times of two methods are never compared, pooled or scored together."""

    launch: str
    cache: str  # "cold" or "warm", as asked
    timer: str

    def __str__(self) -> str:
        return f"{self.launch} launches, {self.cache} cache, {self.timer} timer"


@dataclass(frozen=True)
class Header:
    """The first line, which also carries "format" and "version"."""

    id: str  # random, so that a copy of a run is never counted twice
    started: str  # ISO 8601, UTC
    command: str
    suite: str  # "quick@2"; "custom" for the user's own shapes
    evidence: Literal["measured", "interpreted"]
    device: Device
    software: dict[str, str]  # name to version: crossgemm, kernels, torch, triton, driver, ...
    # What was asked for: "cases" (how many), "digest" (of them), "providers", "repeats", "cache",
    # "timer" and "shard" ("I/N" or null). A resumed run must ask for the same.
    plan: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        object.__setattr__(self, "started", in_utc(self.started))


@dataclass(frozen=True)
class Ceilings:
    """What the device did on probes that are no GEMM. Line type "ceilings"."""

    read_gbps: list[tuple[Count, float]]  # by bytes read in one launch, ascending
    matrix_tflops: dict[str, float]  # by operand type
    # From the datasheet where the chip is known. A row above either cannot be true.
    peak_gbps: float | None = None
    peak_tflops: dict[str, float] = field(default_factory=dict)
    # As read_gbps, by bytes read and written together. Older files have none.
    copy_gbps: list[tuple[Count, float]] = field(default_factory=list)


@dataclass(frozen=True)
class Row:
    """One provider's result on one case. Only an ok row of a measured run has samples."""

    provider: str
    status: Status
    reason: str = ""
    implementation: str = ""  # what ran, such as "cuBLASLt"
    # Time per call. Sample i of every row in a measurement was taken in the same round.
    samples_us: list[float] = field(default_factory=list)
    config: dict[str, Any] | None = None  # a KernelConfig, for our kernels
    config_source: str = ""  # "tuned", "nearest" or "default"
    error: float | None = None  # ‖output − reference‖ / ‖reference‖
    bound_used: float | None = None  # the largest share of any accuracy bound; 1 is the limit
    quantization_loss: float | None = None
    operand_dtype: str = ""  # selects the matrix ceiling; torch runs 16 bits on every workload
    flops: Count = 0
    bytes_moved: Count = 0  # each input read once and each output written once
    notes: list[str] = field(default_factory=list)  # such as a tuning candidate that crashed
    weakness: str = ""  # why this baseline is weaker than its library can be
    allowances: list[str] = field(default_factory=list)  # what the gate allowed this row alone


@dataclass(frozen=True)
class Measurement:
    """All providers on one case, interleaved in one process. Line type "measurement"."""

    case: Case
    rows: list[Row]
    repeat: Count = 0  # each repeat ran in a fresh process
    timer: Literal["graph", "events", "none"] = "none"
    # "partial": the operands are too small for any practical rotation to leave the cache.
    cache: Literal["cold", "partial", "warm"] = "cold"
    calls_per_sample: Count = 0
    # Any of clock_mhz, memory_clock_mhz, power_w, power_limit_w, temperature_c (numbers),
    # throttling (a list of reasons) and other_processes (a count).
    telemetry: dict[str, Any] = field(default_factory=dict)
    command: str = ""  # runs this case alone
    launch: LaunchMode = "chained"  # as in every file that lacks the field
    spacer_us: float = 0.0  # the spacer's own time, which is already off the samples
    # Wall-clock seconds that measuring the case took, by step. No result depends on them.
    spent_s: dict[str, float] = field(default_factory=dict, compare=False)

    @property
    def method(self) -> Method:
        return Method(self.launch, "warm" if self.cache == "warm" else "cold", self.timer)


@dataclass(frozen=True)
class Quantizing:
    """crossgemm.quantize on one layer's 16-bit activations."""

    layer: str  # the name of the layer's case
    rows: Count
    k: Count
    count: Count  # calls per forward pass
    samples_us: list[float] = field(default_factory=list)
    failure: str = ""  # why there are no samples


@dataclass(frozen=True)
class FormatCosts:
    """What a format costs one GPU of a model, besides its GEMMs. Line type "format"."""

    model: str
    parallelism: str  # such as "tp=2 ep=4"
    workload: str
    variant: str
    weight_bytes: Count | None = None  # with their scales
    loss: float | None = None  # as Row.quantization_loss, on activations with outliers
    refusal: str = ""  # why it does not suit this model or chip
    quantizing: list[Quantizing] = field(default_factory=list)
    weakness: str = ""  # why that takes longer than in a server


@dataclass(frozen=True)
class Run:
    """A run file, read."""

    path: Path
    header: Header
    ceilings: Ceilings | None
    measurements: list[Measurement]
    formats: list[FormatCosts] = field(default_factory=list)  # only from crossgemm advise


Record = Ceilings | Measurement | FormatCosts
LINE_TYPES: dict[str, type[Record]] = {
    "ceilings": Ceilings,
    "measurement": Measurement,
    "format": FormatCosts,
}
