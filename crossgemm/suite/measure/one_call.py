"""One row's call, set up as the suite sets it up, for the scripts that `explain` writes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from crossgemm.backends.registry import live_backend
from crossgemm.errors import InputError
from crossgemm.kernels.registry import KERNELS
from crossgemm.ops.calling import forced
from crossgemm.results.schema import OURS
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import prepared
from crossgemm.suite.plugins.providers import load_providers
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import TIMED, Call, Implementation


@contextmanager
def prepared_call(
    case: Case,
    provider: str,
    implementation: str,
    config: dict[str, Any] | None,
    plugins: Sequence[str] = (),
) -> Iterator[Call]:
    """The arguments are a row's. The call is on the timed data, and waits for the device."""
    backend, available = live_backend(), load_providers([Path(one) for one in plugins])
    if provider not in available:
        raise InputError(
            f"there is no provider {provider!r}; name its plugin's file as an argument"
        )
    is_ours = provider in OURS
    # Ours are all the public op, in which any config can be forced.
    maker = available["crossgemm" if is_ours and config else provider]
    settings = Settings((maker.name,), tuning="never", every_config=not is_ours)
    offered = list(maker.implementations(case, backend, settings))
    chosen = offered[0] if is_ours else _named(offered, implementation)
    if is_ours and config:
        own = KernelConfig.from_dict(config)
        if own.kernel not in KERNELS:
            raise InputError("this version lacks the row's kernel; run the case again")
        if backend.interpreted and (own.dependent_launch or own.kernel.startswith("sm")):
            raise InputError("the row's config needs its GPU, and none is in use")
        chosen = replace(chosen, setting=partial(forced, own))
    with torch.no_grad():
        bench = Bench(maker.workload(case), case, backend, copies=1)
        bench.load(TIMED)
        out = bench.outputs.copies[0] if chosen.writes_out else None
        launch = chosen.bind(prepared(chosen, bench.copies[0]), out)

        def call() -> Any:
            result = launch()
            backend.synchronize()
            return result

        with chosen.setting():
            yield call


def _named(offered: list[Implementation], name: str) -> Implementation:
    for one in offered:
        if one.name == name or (not name and len(offered) == 1):
            return one
    raise InputError(f"{name!r} is not at hand here; these are: {[one.name for one in offered]}")
