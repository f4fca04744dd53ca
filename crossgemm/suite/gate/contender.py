"""The accuracy gate: an implementation bound to a bench, and the checks it must pass there."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from crossgemm.errors import Unsupported
from crossgemm.results.schema import LaunchMode
from crossgemm.suite.gate.accuracy import Accuracy, Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.guarded import POISON_BYTE, bits, poison
from crossgemm.suite.gate.replicas import replica
from crossgemm.suite.measure.timer import Recording, TimerKind, calls_per_sample
from crossgemm.suite.reasons import describe_error
from crossgemm.suite.workloads.base import (
    EXTREME,
    SAME_SIGN,
    TIMED,
    Dataset,
    Implementation,
    tensors_of,
)
from crossgemm.wording import counted

HOLDS_BEFORE_CHECK = 4  # loading the data takes the host longer than queueing one sample


class Contender:
    """Construction checks a plain call; `record` checks what will be timed; `recheck` ends it."""

    recording: Recording
    _is_timed: bool

    def __init__(self, implementation: Implementation, bench: Bench, timer: TimerKind) -> None:
        self.implementation, self.bench, self._timer = implementation, bench, timer
        self.error = self.bound_used = 0.0
        bench.load(SAME_SIGN)
        first, *others = bench.copies
        self._arguments = [prepared(implementation, first)]
        self._arguments += [
            replica(self._arguments[0], first, operands)
            if implementation.prepares_once
            else prepared(implementation, operands)
            for operands in others
        ]
        outs = bench.outputs.copies if implementation.writes_out else [None] * len(bench.copies)
        self._calls = [
            implementation.bind(arguments, out)
            for arguments, out in zip(self._arguments, outs, strict=True)
        ]
        self._check(SAME_SIGN, self._call_once)

    def record(self, launch: LaunchMode | None) -> None:
        """Record a sample's worth of calls, or one rotation if nothing will be timed."""
        workload, case, backend = self.bench.workload, self.bench.case, self.bench.backend
        count = len(self._calls)
        self._is_timed = launch is not None
        if launch:
            count = calls_per_sample(workload.flops(case), self.bench.bytes_moved, count)
        setting, spaced = self.implementation.setting, launch == "spaced"
        self.recording = Recording(backend, self._calls, count, self._timer, setting, spaced)
        self.error = self._check(TIMED, self._replay).error

    @property
    def label(self) -> str:
        bench, name, config = self.bench, self.implementation.name, self.implementation.config
        remark = config and bench.workload.remark(bench.case, config, bench.backend)
        return f"{name} ({remark})" if remark else name

    @property
    def allowances(self) -> list[str]:
        """What the gate allowed this implementation and not the others."""
        return self.implementation.rounding.remarks + self.implementation.limit.remarks

    def recheck(self) -> None:
        if self._is_timed:  # thousands of calls may have left a workspace in disorder
            self._check(TIMED, self._replay)
        self._check(EXTREME._replace(limit=self.implementation.limit), self._replay)

    def _check(self, dataset: Dataset, run: Callable[[Dataset], Sequence[Any]]) -> Accuracy:
        judge = self.bench.judge(dataset, self.implementation.rounding)
        outputs: Sequence[Any] = ()
        try:
            outputs = run(dataset)
            self.bench.backend.synchronize()
            self.bench.check_inputs(dataset)
            results = (self.implementation.collect(one, self._arguments[0]) for one in outputs)
            accuracy = max(map(judge, results), key=lambda one: one.bound_used)
        except Incorrect as error:
            raise Incorrect(f"on {dataset.name}: {error}") from None
        finally:
            _poison_all(outputs)  # a right answer must never linger where another could find it
            stray = self.bench.outputs.wipe() if self.implementation.writes_out else 0
        if stray:
            raise Incorrect(f"on {dataset.name}: wrote {counted(stray, 'byte')} outside the output")
        self.bound_used = max(self.bound_used, accuracy.bound_used)
        return accuracy

    def _call_once(self, dataset: Dataset) -> list[Any]:
        self.load(dataset)
        self._poison_free_memory()
        with self.implementation.setting(), self._refusals():
            return [self._calls[0]()]

    def _replay(self, dataset: Dataset) -> list[Any]:
        recording = self.recording
        _poison_all(recording.outputs)
        # The data arrives behind the hold and the answer is copied where the timer would stop, so
        # work that slips onto another stream reads old data or finishes too late.
        for _ in range(HOLDS_BEFORE_CHECK):
            recording.hold()
        self.load(dataset)
        self._poison_free_memory()
        recording.replay()
        ends = sorted({0, len(recording.outputs) - 1}, reverse=True)
        outputs = [recording.outputs[index] for index in ends]
        if self._timer == "events":
            return [tree_map_only(torch.Tensor, torch.clone, one) for one in outputs]
        return outputs

    def load(self, dataset: Dataset) -> None:
        """New data, prepared if need be, in the very buffers that the calls read."""
        self.bench.load(dataset)
        if self.implementation.prepare is None:
            return
        new = None
        for held, operands in zip(self._arguments, self.bench.copies, strict=True):
            if new is None or not self.implementation.prepares_once:
                new = prepared(self.implementation, operands)
            for target, source in zip(tree_leaves(held), tree_leaves(new), strict=True):
                if isinstance(target, torch.Tensor) and target.data_ptr() != source.data_ptr():
                    # A broadcast view can be written only where its elements are distinct.
                    once = tuple(slice(None if step else 1) for step in target.stride())
                    bits(target.detach())[once].copy_(bits(source.detach())[once])

    def _poison_free_memory(self) -> None:
        """What the allocator hands out next for an output is then poison."""
        if not self.implementation.writes_out:
            device = self.bench.backend.torch_device
            held = [  # all at once, or each would take the place of the last
                torch.full((like.nbytes,), POISON_BYTE, dtype=torch.uint8, device=device)
                for like in tensors_of(self.bench.out_template)
            ]
            del held

    @contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except (RuntimeError, ValueError) as error:
            if self.implementation.may_refuse and not isinstance(error, torch.OutOfMemoryError):
                self.bench.backend.synchronize()  # a fault is no refusal
                raise Unsupported(describe_error(error)) from error
            raise


def prepared(implementation: Implementation, operands: tuple[Any, ...]) -> tuple[Any, ...]:
    if implementation.prepare is None:
        return operands
    arguments = implementation.prepare(*operands)
    if arguments is None:
        raise TypeError("prepare returned None, and must return the function's arguments")
    return tuple(arguments) if isinstance(arguments, tuple | list) else (arguments,)


def _poison_all(outputs: Sequence[Any]) -> None:
    for tensor in tensors_of(list(outputs)):
        with suppress(RuntimeError):  # a view that cannot be written
            poison(tensor.detach())
