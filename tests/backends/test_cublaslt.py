"""The direct call of cuBLASLt: against a model of its column-major interface, and on a GPU."""

import ctypes
import itertools
import sys
from types import SimpleNamespace

import pytest
import torch

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.nvidia import cublaslt
from crossgemm.backends.nvidia.cuda import CudaBackend
from crossgemm.specs import LAYOUTS, Case
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.workloads.registry import WORKLOADS

TYPES = {number: dtype for dtype, number in cublaslt.DATA_TYPES.items()}


class Names:
    def __getitem__(self, name):
        return name


class Results(list):
    ptr = 0


def memory(address, dtype, sizes, strides):
    span = 1 + sum((size - 1) * step for size, step in zip(sizes, strides, strict=True))
    buffer = (ctypes.c_char * (span * dtype.itemsize)).from_address(address)
    return torch.frombuffer(buffer, dtype=dtype).as_strided(sizes, strides)


class Model:
    """D = op(A) op(B), on the CPU. Of its three algorithms the second is not ready."""

    MatmulDescAttribute = MatrixLayoutAttribute = MatmulPreferenceAttribute = Names()
    matmul_desc_destroy = matrix_layout_destroy = matmul_preference_destroy = id
    matmul_preference_create = dict

    class cuBLASLtError(Exception):
        status = cublaslt.STATUS_NOT_SUPPORTED

    def matmul_desc_create(self, compute, sums):
        return {"A_SCALE_MODE": 0, "B_SCALE_MODE": 0}

    def matrix_layout_create(self, data_type, rows, columns, leading):
        assert leading >= rows
        shape = (TYPES[data_type], rows, columns, leading)
        return {"shape": shape, "BATCH_COUNT": 1, "STRIDED_BATCH_OFFSET": 0}

    def matmul_desc_set_attribute(self, owner, name, address, size):
        owner[name] = int.from_bytes(ctypes.string_at(address, size), sys.byteorder)

    matrix_layout_set_attribute = matmul_preference_set_attribute = matmul_desc_set_attribute

    def MatmulHeuristicResult(self, count):
        return Results(SimpleNamespace(ptr=index, state=index % 2) for index in range(count))

    def matmul_algo_get_heuristic(self, _, operation, a, b, c, d, preference, most, found, count):
        if operation["B_SCALE_MODE"] == 4 and d["shape"][2] % 4:
            raise self.cuBLASLtError
        self.preference, ctypes.c_int.from_address(count).value = preference, 3

    def matmul(self, _, operation, alpha, a, of_a, b, of_b, beta, c, of_c, d, of_d, algorithm, *__):
        assert algorithm in (0, 2)
        left, right = self._matrix(a, of_a).double(), self._matrix(b, of_b).double()
        left = left.mT if operation["TRANSA"] else left
        right = right.mT if operation["TRANSB"] else right
        left, right = self._scaled(left, operation, "A"), self._scaled(right.mT, operation, "B").mT
        self._matrix(d, of_d).copy_(left @ right)
        self.operation = operation

    def _matrix(self, address, layout):
        dtype, rows, columns, leading = layout["shape"]
        sizes = (layout["BATCH_COUNT"], rows, columns)
        return memory(address, dtype, sizes, (layout["STRIDED_BATCH_OFFSET"], 1, leading))

    def _scaled(self, lines, operation, side):
        if f"{side}_SCALE_POINTER" not in operation:
            return lines
        (count, k), mode = lines.shape[1:], operation[f"{side}_SCALE_MODE"]
        groups = -(-k // 128)
        padded = groups + -groups % 4
        strides = {0: (0, 0), 3: (1, 0), 4: (1, count), 5: (padded, 1)}[mode]
        down = 128 if mode == 5 else 1
        sizes = (-(-count // down), groups)
        scales = memory(operation[f"{side}_SCALE_POINTER"], torch.float32, sizes, strides)
        return lines * scales.repeat_interleave(down, 0).repeat_interleave(128, 1)[:count, :k]


class Hopper(CudaBackend):
    torch_device, interpreted = "cpu", True  # so that nothing is compiled

    def synchronize(self):
        pass


HOPPER = Hopper(CHIPS["sm_90"])


@pytest.fixture
def model(monkeypatch):
    model = Model()
    monkeypatch.setattr(cublaslt, "_session", lambda device: (model, 0, torch.empty(8)))
    monkeypatch.setattr(cublaslt, "_recent_product", cublaslt._Product)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: SimpleNamespace(cuda_stream=0))
    return model


def gated(case, backend, timer="none"):
    workload = WORKLOADS[case.workload]
    direct = [one for one in workload.vendor(case, backend) if ", algorithm" in one.name]
    bench = Bench(workload, case, backend, 2)
    for implementation in direct[:2]:
        Contender(implementation, bench, timer).record(None)
    return direct


EVERY_FORMAT = [
    Case("matmul-bf16", 1, 256, 512),
    Case("int8", 1, 256, 512),
    Case("int8-scaled", 24, 256, 512),
    *(
        Case(name, 7, 256, 512, f"accum={accum}")
        for name, accum in itertools.product(("fp8-tensor", "fp8-row"), ("precise", "fast"))
    ),
    Case("fp8-block", 8, 256, 512),
    Case("fp8-block", 7, 256, 768),
    Case("swiglu-bf16", 7, 256, 512, WORKLOADS["swiglu-bf16"].variants[0]),
    Case("swiglu-fp8", 7, 512, 512),
]
EVERY_PLACEMENT = [
    *(Case("matmul-fp16", 24, 40, 56, "pad=8", layout=layout) for layout in LAYOUTS),
    Case("matmul-fp16", 24, 40, 56, "view=sliced", batch=3),
    Case("matmul-fp16", 24, 1, 56),
]


@pytest.mark.parametrize("case", EVERY_FORMAT + EVERY_PLACEMENT, ids=lambda case: case.label)
def test_each_ready_algorithm_passes_the_gate(model, case):
    direct = gated(case, HOPPER)
    assert len(direct) == 2
    assert direct[1].name.startswith("cuBLASLt, algorithm 2 of 2")
    assert model.operation.get("FAST_ACCUM", 0) == (case.variant == "accum=fast")


def test_the_search_is_told_of_a_misaligned_base_and_skips_a_strided_view(model):
    assert gated(Case("matmul-fp16", 8, 8, 8, "view=offset"), HOPPER)
    assert model.preference["MIN_ALIGNMENT_A_BYTES"] == 2
    assert not gated(Case("matmul-fp16", 8, 8, 8, "view=strided"), HOPPER)


def test_only_a_call_that_was_not_searched_is_weak(model, monkeypatch):
    def weaknesses():
        return {one.weakness for one in WORKLOADS["int8"].vendor(Case("int8", 32, 32, 32), HOPPER)}

    assert weaknesses() == {""}
    monkeypatch.setattr(cublaslt, "_session", lambda device: __import__("no_such_binding"))
    assert weaknesses() == {"cuBLASLt's algorithms were not searched; pip install nvmath-python"}


@pytest.mark.gpu
@pytest.mark.parametrize("case", EVERY_FORMAT + EVERY_PLACEMENT, ids=lambda case: case.label)
def test_on_hopper_the_library_has_algorithms_that_pass_in_a_graph(backend, case):
    pytest.importorskip("nvmath")
    if backend.device.arch != "sm_90":
        pytest.skip("other chips have other formats")
    with backend.private_stream():
        assert gated(case, backend, "graph")


def test_a_graph_gets_a_cublas_workspace_of_its_own(monkeypatch):
    log = []
    graph = SimpleNamespace(
        capture_begin=lambda: log.append("begin"), capture_end=lambda: log.append("end"), replay=id
    )
    monkeypatch.setattr(torch.cuda, "CUDAGraph", lambda: graph)
    monkeypatch.setattr(
        torch._C, "_cuda_clearCublasWorkspaces", lambda: log.append("clear"), raising=False
    )
    HOPPER.capture(lambda: log.append("work"))
    assert log == ["clear", "begin", "work", "end", "clear"]
