"""How long a run should take, from costs seen on Hopper. Nothing is launched."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import lru_cache

from crossgemm.backends.base import Backend
from crossgemm.backends.chips import find_chip
from crossgemm.backends.interpreter.stand_in import StandInBackend
from crossgemm.backends.registry import backend_for
from crossgemm.errors import Unsupported
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.gate.bench import least_elements
from crossgemm.suite.measure.planning import choose_providers, entering
from crossgemm.suite.measure.providers import OpProvider, Provider
from crossgemm.suite.measure.timer import FIRST_PASS, MIN_ROUNDS
from crossgemm.suite.settings import Forecast, PlannedCase, Settings
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.plugin_config import PluginConfig

CASE_S, TUNED_CASE_S = 1.9, 2.2  # however small the case
COMPILE_CORE_S = 1.0
# A large case adds its own arithmetic, at round figures for an H100.
KERNEL_FLOPS_PER_S, REFERENCE_FLOPS_PER_S = 600e12, 50e12
REFERENCES = 3  # in fp64, one for each set of data
CALLS_A_PROVIDER = MIN_ROUNDS + 5  # with the warm-up and the checks
CALLS_A_CANDIDATE = FIRST_PASS.rounds + 4


def described_chip(backend: Backend) -> Backend:
    """With no GPU, the chip that --backend names or else an H100. It takes larger cases too."""
    if isinstance(backend, StandInBackend):
        return backend.absent
    return backend_for(find_chip("sm_90")) if backend.interpreted else backend


def forecast(
    planned: Sequence[PlannedCase],
    providers: Mapping[str, Provider],
    backend: Backend,
    settings: Settings,
) -> list[Forecast]:
    described = described_chip(backend)
    chip = _remembering(described)
    chosen = choose_providers(providers, settings)
    compiled: set[tuple[object, ...]] = set()
    tuned: set[Case] = set()
    forecasts = []
    for case, names, refusal, too_big in planned:
        if refusal and not (too_big and backend.interpreted and _fits(case, chip)):
            forecasts.append(Forecast(refusal))
            continue
        configs: list[KernelConfig | PluginConfig] = []
        if described is not backend:
            names = tuple(one.name for one in entering(case, chosen, chip, settings))
        running, declined = [], []
        for name in names:
            try:
                providers[name].require(case, chip)
                configs += providers[name].configs(case, chip, settings)
                running.append(name)
            except Unsupported as reason:
                declined.append(f"{name}: {reason}")
        if not running:
            forecasts.append(Forecast("every provider declines", declined=tuple(declined)))
            continue
        candidates = _candidates([providers[name] for name in running], case, chip, settings)
        if case in tuned and settings.tuning != "all":  # another layer of the same shape
            candidates = 0
        tuned.add(case)
        kernels = {_kernel(case, config) for config in configs} - compiled
        compiled |= kernels
        flops = WORKLOADS[case.workload].flops(case)
        forecasts.append(
            Forecast(
                candidates=candidates,
                compile_core_s=len(kernels) * COMPILE_CORE_S,
                first_s=_seconds(flops, len(running), candidates),
                providers=tuple(running),
                repeat_s=_seconds(flops, len(running), 0),
                declined=tuple(declined),
            )
        )
    return forecasts


def _remembering(chip: Backend) -> Backend:
    """Ranking a case's configs is most of the work, and each provider asks for them many times."""
    chip = copy(chip)
    for name in ("candidates", "native_candidates"):
        setattr(chip, name, lru_cache(8)(getattr(chip, name)))
    return chip


def _candidates(running: Sequence[Provider], case: Case, chip: Backend, settings: Settings) -> int:
    """The configs that tuning would try. The op has none but those of its kernels."""
    tunable: set[Provider] = set()
    for one in running:
        tunable.update(
            one.kernels_to_tune(case, chip, settings) if isinstance(one, OpProvider) else [one]
        )
    tuning = (one for one in tunable if one.tunes(case, chip, settings))
    return sum(len(one.configs(case, chip, settings)) for one in tuning)


def _fits(case: Case, chip: Backend) -> bool:
    return 2 * least_elements(case) < chip.device.memory_bytes


def _kernel(case: Case, config: KernelConfig | PluginConfig) -> tuple[object, ...]:
    """Cases share a compiled kernel unless their sizes differ in what Triton specialises on."""
    sizes = [(size == 1, size % 16 == 0) for size in (case.m, case.n, case.k, case.batch)]
    whole_steps = isinstance(config, KernelConfig) and case.k % max(1, config.block_k) == 0
    return case.workload, case.variant, case.layout, case.experts, config, whole_steps, *sizes


def _seconds(flops: int, providers: int, candidates: int) -> float:
    calls = providers * CALLS_A_PROVIDER + candidates * CALLS_A_CANDIDATE
    arithmetic_s = flops * (calls / KERNEL_FLOPS_PER_S + REFERENCES / REFERENCE_FLOPS_PER_S)
    return (TUNED_CASE_S if candidates else CASE_S) + arithmetic_s
