"""Which cases a run has on one kind of device, and the header that records what was asked."""

import hashlib
import uuid
from collections.abc import Sequence
from dataclasses import astuple, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, NamedTuple

from crossgemm.errors import InputError
from crossgemm.results.schema import Header
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import TUNING_NEEDS_GPU, Environment, PlannedCase, PlannedFormat
from crossgemm.suite.shapes.shape import Shape

if TYPE_CHECKING:
    from crossgemm.suite.services.device import DeviceService


class Plan(NamedTuple):
    environment: Environment
    header: Header
    cases: list[PlannedCase]  # this shard's
    refusal: str  # set if no case can run, and one is too large for the device
    formats: list[PlannedFormat]  # if the request advises


def make_plan(
    request: Request,
    selection: tuple[str, Sequence[Shape]],
    device: "DeviceService",
    *,
    dry: bool = False,
) -> Plan:
    """`selection` is the request's. A `dry` plan keeps a GPU's default suite with no GPU."""
    suite, shapes = selection
    environment = device.environment()
    interpreted = environment.timer == "none"
    if interpreted and request.only_tune:
        raise InputError(TUNING_NEEDS_GPU)
    if interpreted and suite != "custom" and not dry:
        suite, shapes = request.select_shapes("smoke")
    formats = []
    if request.advises:
        formats = device.plan_formats(shapes, request.workloads, request.variant)
        cases = [one for format in formats for one in format.cases]
    else:
        cases = device.plan(shapes, request.workloads, request.variant)
    if request.only_tune:
        cases = device.for_tuning(cases)
    too_big = [f"{one.case.label} is refused: it {one.refusal}" for one in cases if one.too_big]
    refusal = too_big[0] if too_big and all(one.refusal for one in cases) and not formats else ""

    index, count = request.shard_of()
    settings = request.settings
    everything = repr([(astuple(one.case), one.providers) for one in cases])
    header = Header(
        id=uuid.uuid4().hex,
        started=datetime.now(UTC).isoformat(timespec="seconds"),
        command=replace(
            request, suite=request.suite if suite == "custom" else suite.split("@")[0]
        ).command,
        suite=suite,
        evidence="interpreted" if interpreted else "measured",
        device=environment.device,
        software=environment.software,
        plan={
            "repeats": request.repeats,
            "cache": settings.cache,
            "launch": settings.launch,
            "timer": environment.timer,
            "tuning": settings.tuning,
            "tunableop": settings.tunableop,
            "draw": request.draw or 0,
            "shard": f"{index}/{count}" if count > 1 else None,
            "plugins": environment.plugins,
            "providers": list(dict.fromkeys(name for one in cases for name in one.providers)),
            "cases": len(cases),
            "digest": hashlib.sha256(everything.encode()).hexdigest()[:16],
        }
        | ({"model": formats[0].costs.model, "formats": len(formats)} if formats else {}),
    )
    return Plan(environment, header, cases[index::count], refusal, formats)
