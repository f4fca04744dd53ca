"""Asks the installed vLLM, in a worker, what it would load and what it uses now."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from crossgemm.errors import InputError
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.rivals.catalogue import in_vllm
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import TUNING_NEEDS_GPU, Suspect
from crossgemm.suite.tuning.vllm.plan import Config, Slot

INSTALL = "pip install vllm==0.26.0"  # whose functions these are known to match


class Survey(NamedTuple):
    files: dict[Slot, str]
    present: dict[Slot, Config]
    dense_folder: Path  # the only place where it looks for the dense kernel's files
    shared_bytes: int


def ask_vllm(slots: Sequence[Slot], top_k: int, progress: Progress) -> Survey:
    if not (installed := in_vllm("").find()):
        raise InputError(f"vLLM's own kernels are what is tuned, and it is not here: {INSTALL}")
    try:
        with Worker[Surveyor](f"{__name__}:Surveyor", show=progress.note) as worker:
            return worker.service().survey(slots, top_k)
    except WorkerLost as lost:
        raise InputError(f"cannot use {installed.version} ({lost}); try {INSTALL}") from lost


class Surveyor:
    def __init__(self, announce: Callable[[Suspect], None]) -> None:
        from crossgemm.backends.startup import start_triton

        start_triton()
        from crossgemm.backends.registry import live_backend

        self._backend = live_backend()

    def survey(self, slots: Sequence[Slot], top_k: int) -> Survey:
        if self._backend.interpreted:
            raise InputError(TUNING_NEEDS_GPU)
        from crossgemm.suite.tuning.vllm import kernels

        found = {slot: kernels.present_choice(slot, top_k) for slot in slots}
        return Survey(
            {slot: name for slot, (name, _) in found.items()},
            {slot: config for slot, (_, config) in found.items()},
            kernels.dense_folder(),
            self._backend.device.shared_bytes,
        )
