"""Asks the installed vLLM, in a worker, what it would load and what it uses now."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from crossgemm.errors import InputError
from crossgemm.suite.processes.worker import Worker, WorkerLost
from crossgemm.suite.rivals.catalogue import in_vllm
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.tuning.vllm.plan import Config, Slot

if TYPE_CHECKING:
    from crossgemm.suite.services.vllm_surveyor import VllmSurveyor

SURVEYOR = "crossgemm.suite.services.boot:vllm_surveyor"
INSTALL = "pip install vllm==0.26.0"  # whose functions these are known to match


class Survey(NamedTuple):
    files: dict[Slot, str]
    present: dict[Slot, Config]
    dense_folder: Path  # the only place where it looks for the dense kernel's files
    shared_bytes: int


def ask_vllm(slots: Sequence[Slot], top_k: int, progress: Progress) -> Survey:
    if not (installed := in_vllm("").find()):
        raise InputError(f"vLLM's own kernels are what is tuned, and it is not here: {INSTALL}")
    worker: Worker[VllmSurveyor] = Worker(SURVEYOR, show=progress.note)
    try:
        with worker:
            return worker.service().survey(slots, top_k)
    except WorkerLost as lost:
        raise InputError(f"cannot use {installed.version} ({lost}); try {INSTALL}") from lost
