"""A case's operands on the device: rotating copies, the data in them, and the right answers."""

from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import CHUNK_ELEMENTS, Incorrect
from crossgemm.suite.gate.guarded import Slab, slab_bytes
from crossgemm.suite.measure.timer import MAX_CALLS
from crossgemm.suite.workloads.base import (
    TIMED,
    Dataset,
    Expectation,
    Operands,
    Workload,
    tensors_of,
)

CACHE_MULTIPLE = 4  # twice would do for true LRU, which GPU caches are not
DATASETS = 3


def operand_elements(case: Case) -> int:
    """How many numbers the operands stand for, however they are packed."""
    weights = case.k * case.n * max(1, case.experts)
    return case.batch * (case.m * case.k + weights if case.k else case.m * case.n)


def least_elements(case: Case) -> int:
    """With the result's. It needs no meta tensors, whose sizes can overflow."""
    return operand_elements(case) + (case.batch * case.m * case.n if case.k else 0)


def copies_needed(workload: Workload, case: Case, backend: Backend) -> int:
    """How many copies push each other out of the last-level cache."""
    wanted = CACHE_MULTIPLE * backend.device.cache_bytes
    return min(MAX_CALLS, wanted // max(1, workload.bytes_moved(case, backend)) + 1)


def footprint_bytes(
    workload: Workload, case: Case, backend: Backend, copies: int, outputs: int
) -> int:
    """An upper estimate for a Bench with `outputs` providers on it, made without allocating."""
    operands, out = map(tensors_of, workload.templates(case, backend))
    elements, out_elements = operand_elements(case), sum(tensor.numel() for tensor in out)
    inputs = (copies + DATASETS) * sum(map(slab_bytes, operands))
    results = outputs * (copies + 1) * sum(map(slab_bytes, out)) + (DATASETS + 1) * 4 * out_elements
    scratch = workload.scratch_bytes_per_element * elements + 5 * 8 * min(
        CHUNK_ELEMENTS, elements + out_elements
    )
    return inputs + results + scratch


class Slabs:
    """Copies of a pytree, with a slab for each of its tensors."""

    def __init__(self, templates: object, count: int, device: str) -> None:
        leaves, structure = tree_flatten(templates)
        self.slabs = [Slab(like, count, device) for like in tensors_of(leaves)]
        self.copies: list[Any] = []
        for index in range(count):
            own = (slab.copies[index] for slab in self.slabs)
            filled = [next(own) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            self.copies.append(tree_unflatten(filled, structure))

    def wipe(self) -> int:
        return sum(slab.wipe() for slab in self.slabs)


class Bench:
    def __init__(self, workload: Workload, case: Case, backend: Backend, copies: int) -> None:
        self.workload, self.case, self.backend = workload, case, backend
        templates, self.out_template = workload.templates(case, backend)
        inputs = Slabs(templates, copies, backend.torch_device)
        self._slabs = inputs.slabs
        self.copies: list[Operands] = inputs.copies
        self._datasets: dict[Dataset, tuple[list[torch.Tensor], Expectation]] = {}

    @cached_property
    def outputs(self) -> Slabs:
        """Output buffers for our own kernels, which take turns with them."""
        return Slabs(self.out_template, len(self.copies), self.backend.torch_device)

    @cached_property
    def bytes_moved(self) -> int:
        return self.workload.bytes_moved(self.case, self.backend)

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
            self._datasets[dataset] = tensors_of(operands), expected
        return self._datasets[dataset]
