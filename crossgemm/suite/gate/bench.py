"""A case's operands on the device: rotating copies, the data in them, and the right answers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch.utils._pytree import tree_flatten, tree_unflatten

from crossgemm.backends.base import Backend
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import CHUNK_ELEMENTS, Accuracy, Incorrect
from crossgemm.suite.gate.guarded import GuardedBuffer, bits, guarded_bytes
from crossgemm.suite.gate.rounding import Rounding
from crossgemm.suite.measure.timer import MAX_CALLS
from crossgemm.suite.workloads.base import (
    TIMED,
    Dataset,
    Expectation,
    Operands,
    Workload,
    tensors_of,
)
from crossgemm.wording import counted

CACHE_MULTIPLE = 4  # twice would do for true LRU, which GPU caches are not
DATASETS = 3
LARGEST_REMEMBERED_BYTES = 1 << 30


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
    inputs = (copies + DATASETS) * sum(map(guarded_bytes, operands))
    out_bytes = sum(map(guarded_bytes, out))
    results = outputs * (copies + 1) * out_bytes
    # A gated product keeps both sums and a tolerance too. An activation alone keeps nothing.
    is_gated = out_elements != case.batch * case.m * case.n
    reference_bytes = (16 if is_gated else 4) * out_elements if case.k else 0
    references = DATASETS * (reference_bytes + min(out_bytes, LARGEST_REMEMBERED_BYTES))
    scratch = workload.scratch_bytes_per_element * elements + 5 * 8 * min(
        CHUNK_ELEMENTS, elements + out_elements
    )
    return inputs + results + references + scratch


class GuardedCopies:
    """Copies of a pytree, with a guarded buffer for each of its tensors."""

    def __init__(self, templates: object, count: int, device: str) -> None:
        leaves, structure = tree_flatten(templates)
        self.buffers = [GuardedBuffer(like, count, device) for like in tensors_of(leaves)]
        self.copies: list[Any] = []
        for index in range(count):
            own = (buffer.copies[index] for buffer in self.buffers)
            filled = [next(own) if isinstance(leaf, torch.Tensor) else leaf for leaf in leaves]
            self.copies.append(tree_unflatten(filled, structure))

    def wipe(self) -> int:
        return sum(buffer.wipe() for buffer in self.buffers)


@dataclass
class Judge:
    """Most tuning candidates give the very same bits, which need to be judged only once."""

    expected: Expectation
    _passed: tuple[object, list[torch.Tensor], Accuracy] | None = None

    def __call__(self, output: object) -> Accuracy:
        leaves, structure = tree_flatten(output)
        tensors = tensors_of(leaves)
        form = structure, [(one.dtype, one.device, one.layout) for one in tensors]
        if self._passed and self._passed[0] == form:
            _, inverted, accuracy = self._passed
            if all(map(torch.equal, _inverted(tensors), inverted)):
                return accuracy
        accuracy = self.expected.judge(output)
        if sum(one.nbytes for one in tensors) <= LARGEST_REMEMBERED_BYTES:
            self._passed = form, _inverted(tensors), accuracy
        return accuracy


def _inverted(tensors: list[torch.Tensor]) -> list[torch.Tensor]:
    """So that no right answer is left in memory that a kernel's `torch.empty` may get."""
    return [~bits(one.detach().resolve_neg()) for one in tensors]


class Bench:
    def __init__(self, workload: Workload, case: Case, backend: Backend, copies: int) -> None:
        self.workload, self.case, self.backend = workload, case, backend
        templates, self.out_template = workload.templates(case, backend)
        inputs = GuardedCopies(templates, copies, backend.torch_device)
        self._buffers = inputs.buffers
        self.copies: list[Operands] = inputs.copies
        self._datasets: dict[Dataset, tuple[list[torch.Tensor], Expectation]] = {}
        self._judges: dict[tuple[Dataset, Rounding], Judge] = {}

    @cached_property
    def outputs(self) -> GuardedCopies:
        """Output buffers for our own kernels, which take turns with them."""
        return GuardedCopies(self.out_template, len(self.copies), self.backend.torch_device)

    @cached_property
    def bytes_moved(self) -> int:
        return self.workload.bytes_moved(self.case, self.backend)

    @cached_property
    def quantization_loss(self) -> float | None:
        return self.workload.quantization_loss(self.case, self.backend, self.expected(TIMED))

    def expected(self, dataset: Dataset) -> Expectation:
        return self._data(dataset)[1]

    def judge(self, dataset: Dataset, extra: Rounding) -> Judge:
        if (dataset, extra) not in self._judges:
            expected = self.expected(dataset)
            self._judges[dataset, extra] = Judge(
                expected.allowing(extra) if any(extra) else expected
            )
        return self._judges[dataset, extra]

    def load(self, dataset: Dataset) -> None:
        for buffer, values in zip(self._buffers, self._data(dataset)[0], strict=True):
            buffer.load(values)

    def check_inputs(self, dataset: Dataset) -> None:
        for index, (buffer, values) in enumerate(
            zip(self._buffers, self._data(dataset)[0], strict=True)
        ):
            if changed := buffer.changed_elements(values):
                raise Incorrect(
                    f"changed {changed} of {counted(values.numel(), 'element')} of input {index}"
                )

    def _data(self, dataset: Dataset) -> tuple[list[torch.Tensor], Expectation]:
        if dataset not in self._datasets:
            with torch.no_grad():
                operands = self.workload.draw(self.case, self.backend, dataset)
                expected = self.workload.expect(self.case, self.backend, operands, dataset)
            self._datasets[dataset] = tensors_of(operands), expected
        return self._datasets[dataset]
