"""A case's operands on the device: rotating copies, the data in them, and the right answers."""

from functools import cached_property

import torch
from torch.utils._pytree import tree_flatten, tree_leaves, tree_unflatten

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.accuracy import CHUNK_ELEMENTS, Incorrect
from crossgemm.suite.slab import Slab, slab_bytes
from crossgemm.suite.timer import MAX_CALLS
from crossgemm.suite.workloads.base import TIMED, Dataset, Expectation, Operands, Workload

CACHE_MULTIPLE = 4  # twice would do for true LRU, which GPU caches are not
DATASETS = 3


def bytes_moved(workload: Workload, case: Case, backend: Backend) -> int:
    return sum(tensor.nbytes for tensor in tree_leaves(workload.templates(case, backend)))


def copies_needed(workload: Workload, case: Case, backend: Backend) -> int:
    """How many copies push each other out of the last-level cache."""
    wanted = CACHE_MULTIPLE * backend.device.cache_bytes
    return min(MAX_CALLS, wanted // max(1, bytes_moved(workload, case, backend)) + 1)


def footprint_bytes(
    workload: Workload, case: Case, backend: Backend, copies: int, outputs: int
) -> int:
    """An upper estimate for a Bench with `outputs` providers on it, made without allocating."""
    *operands, out = tree_leaves(workload.templates(case, backend))
    elements = case.batch * case.k * (case.m + case.n)  # drawn in fp32, however they are packed
    inputs = (copies + DATASETS) * sum(map(slab_bytes, operands))
    results = outputs * (copies + 1) * slab_bytes(out) + (DATASETS + 1) * 4 * out.numel()
    scratch = workload.scratch_bytes_per_element * elements + 5 * 8 * min(
        CHUNK_ELEMENTS, elements + out.numel()
    )
    return inputs + results + scratch


class Bench:
    def __init__(self, workload: Workload, case: Case, backend: Backend, copies: int) -> None:
        self.workload, self.case, self.backend = workload, case, backend
        templates, self.out_template = workload.templates(case, backend)
        tensors, structure = tree_flatten(templates)
        self._slabs = [Slab(like, copies, backend.torch_device) for like in tensors]
        self.copies: list[Operands] = [
            tree_unflatten([slab.copies[index] for slab in self._slabs], structure)
            for index in range(copies)
        ]
        self._datasets: dict[Dataset, tuple[list[torch.Tensor], Expectation]] = {}

    @cached_property
    def outputs(self) -> Slab:
        """Output buffers for our own kernels, which take turns with them."""
        return Slab(self.out_template, len(self.copies), self.backend.torch_device)

    @cached_property
    def quantization_loss(self) -> float | None:
        return self.workload.quantization_loss(self.case, self.backend, self.expected(TIMED))

    def expected(self, dataset: Dataset) -> Expectation:
        return self._data(dataset)[1]

    def load(self, dataset: Dataset) -> None:
        for slab, values in zip(self._slabs, self._data(dataset)[0], strict=True):
            slab.load(values)

    def check_inputs(self, dataset: Dataset) -> None:
        for index, (slab, values) in enumerate(
            zip(self._slabs, self._data(dataset)[0], strict=True)
        ):
            if changed := slab.changed_elements(values):
                raise Incorrect(f"changed {changed} of {values.numel()} elements of input {index}")

    def _data(self, dataset: Dataset) -> tuple[list[torch.Tensor], Expectation]:
        if dataset not in self._datasets:
            with torch.no_grad():
                operands = self.workload.draw(self.case, self.backend, dataset)
                expected = self.workload.expect(self.case, self.backend, operands, dataset)
            self._datasets[dataset] = tree_leaves(operands), expected
        return self._datasets[dataset]
