import subprocess
import sys
from dataclasses import replace

import pytest
import torch

from crossgemm.errors import Unsupported
from crossgemm.specs import Case
from crossgemm.suite.gate.accuracy import Incorrect
from crossgemm.suite.gate.bench import Bench
from crossgemm.suite.gate.contender import Contender
from crossgemm.suite.gate.rounding import NO_EXTRA
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.plugins import providers as plugins
from crossgemm.suite.rivals import catalogue, marlin
from crossgemm.suite.rivals.interface import Gemm, zero_words
from crossgemm.suite.rivals.provider import RivalProvider
from crossgemm.suite.rivals.vllm_types import weight_type
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.commands import environment, write_plugin
from tests.rivals import fakes

SERVED = {
    "deepgemm": "fp8-block",
    "marlin": "wfp8a16",
    "machete": "w8a16",
    "humming": "wmxfp4a16",
    "cutlass": "int8-scaled",
    "triton-kernels": "matmul-fp16",
}
LIBRARIES = ("deep_gemm", "humming", "triton_kernels", "vllm")


@pytest.fixture
def site(tmp_path, monkeypatch):
    if any(map(catalogue.find, SERVED)):
        pytest.skip("a real rival is installed")
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in LIBRARIES:
        sys.modules.pop(name, None)


def on_any_chip(name, monkeypatch):
    provider = RivalProvider(name)
    monkeypatch.setattr(provider._rival, "archs", None)
    return provider


def row_of(provider, backend, shape=(4, 128, 128)):
    """Its row, in a case where ours must still pass."""
    case, ours = Case(SERVED[provider.name], *shape), plugins.load_providers([])["triton"]
    theirs, our_row = measure_case(case, [provider, ours], backend, Settings(timed=False)).rows
    assert our_row.status == "ok"
    return theirs


@pytest.mark.parametrize("name", SERVED)
def test_an_absent_rival_stays_out_unless_named_and_then_says_how_to_get_it(name, site, backend):
    provider, case = RivalProvider(name), Case(SERVED[name], 4, 128, 128)
    assert not provider.enters(case, backend, Settings())
    assert provider.enters(case, backend, Settings(providers=(name,)))
    assert provider.software() == {}
    row = row_of(provider, backend)
    assert row.status == "unsupported"
    assert "not installed: pip install" in row.reason


@pytest.mark.parametrize("name", SERVED)
def test_a_rival_that_cannot_be_imported_costs_its_own_row(name, site, backend, monkeypatch):
    fakes.install_all(site, "raise ImportError('undefined symbol')")
    provider, case = on_any_chip(name, monkeypatch), Case(SERVED[name], 4, 128, 128)
    assert provider.enters(case, backend, Settings())
    assert not provider.enters(case, backend, Settings(timed=False))
    assert not provider.enters(Case("int8", 4, 128, 128), backend, Settings())
    row = row_of(provider, backend)
    assert row.status == "unsupported"
    assert row.reason.startswith(
        ("it cannot be imported: ImportError", "it cannot be imported: OS")
    )


@pytest.mark.parametrize("name", SERVED)
def test_a_rival_refuses_a_shape_or_a_chip_with_the_reason(name, site, backend, monkeypatch):
    fakes.install_all(site, "")
    if backend.interpreted:
        assert "NVIDIA's sm_" in row_of(RivalProvider(name), backend).reason
    provider = on_any_chip(name, monkeypatch)
    monkeypatch.setattr(provider._rival, "load", lambda path: None)
    row = row_of(provider, backend, (4, 128, 100))
    assert row.status == "unsupported"
    assert "needs K to be a multiple of" in row.reason


def test_an_old_humming_is_refused_by_its_version(site, backend, monkeypatch):
    fakes.install(site, "humming-kernels", "0.1.9", {"humming/__init__.py": "__version__='0.1.9'"})
    assert "0.1.19 or newer" in row_of(on_any_chip("humming", monkeypatch), backend).reason


def test_installed_rivals_are_found_without_importing_them_or_torch(tmp_path):
    fakes.install_all(tmp_path, "raise SystemExit(9)")
    fakes.install(tmp_path, "deep_gemm", "2.6.0", {"deep_gemm/__init__.py": "raise SystemExit(9)"})
    script = (
        "import sys; from crossgemm.suite.rivals.catalogue import *; "
        "print(*(find(name).version for name in RIVALS), 'torch' in sys.modules, sep=',')"
    )
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=tmp_path, env=environment(), capture_output=True
    )
    vllm = "vllm 0.26.0"
    found = ["deep_gemm 2.6.0", vllm, vllm, "humming-kernels 0.1.19", vllm, vllm, "False"]
    assert done.stdout.decode().strip().split(",") == found


def test_a_plugin_keeps_a_name_that_a_rival_has(tmp_path, monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})
    plugin = write_plugin(tmp_path, 'crossgemm.provider("marlin", workloads=["int8"])(print)')
    assert plugins.load_providers([plugin])["marlin"].covers("int8")
    assert not isinstance(plugins.load_providers([])["marlin"], RivalProvider)


@pytest.mark.parametrize(
    ("case", "routes"),
    [
        (Case("matmul-bf16", 5, 24, 40), 1),
        (Case("fp8-block", 5, 136, 272), 1),
        (Case("swiglu-bf16", 5, 48, 64), 1),
        (Case("swiglu-fp8", 5, 272, 128), 1),
        (Case("moe-bf16", 258, 8, 8, experts=2), 3),
        (Case("moe-fp8", 9, 256, 256, "act=silu routing=skewed rows=gathered", experts=8), 1),
    ],
    ids=lambda value: getattr(value, "label", ""),
)
def test_every_route_to_deepgemm_passes_the_gate(case, routes, site, backend, monkeypatch):
    fakes.install_all(site, fakes.DEEP_GEMM)
    found = on_any_chip("deepgemm", monkeypatch).implementations(case, backend, Settings())
    assert len(found) == routes
    bench = Bench(WORKLOADS[case.workload], case, backend, copies=1)
    for implementation in found[-2:]:
        assert 0 < Contender(implementation, bench, "none").bound_used <= 1


@pytest.mark.parametrize(("m", "padded"), [(6, [6, 8]), (8, [8])])
def test_cutlass_also_gets_block_scaled_rows_in_fours(m, padded, backend, monkeypatch):
    seen = []

    def scaled_mm(out, a, b, scale_a, scale_b, bias):
        seen.append(len(a))
        assert scale_a.shape[0] == len(out) == len(a) and scale_a.stride(0) == 1
        scale_a, scale_b = scale_a.repeat_interleave(128, 1), scale_b.repeat_interleave(128, 0)
        out.copy_((a.double() * scale_a) @ (b.double() * scale_b))

    monkeypatch.setattr(torch.ops._C, "cutlass_scaled_mm", scaled_mm, raising=False)
    provider, case = RivalProvider("cutlass"), Case("fp8-block", m, 128, 256)
    monkeypatch.setattr(provider, "_require_library", lambda backend: None)
    bench = Bench(WORKLOADS[case.workload], case, backend, 1)
    for implementation in provider.implementations(case, backend, Settings()):
        Contender(implementation, bench, "none").record(None)
    assert sorted(set(seen)) == padded


def test_a_librarys_fast_sums_may_drift_further_than_the_vendors(backend, monkeypatch):
    def drifting(out, a, b, scale_a, scale_b, bias):
        out.copy_(0.97 * (a.float() @ b.float()) * scale_a * scale_b)

    monkeypatch.setattr(torch.ops._C, "cutlass_scaled_mm", drifting, raising=False)
    monkeypatch.setattr(RivalProvider, "_require_library", lambda *_: None)
    case = Case("fp8-tensor", 13, 32, 4096, "accum=fast")
    bench = Bench(WORKLOADS[case.workload], case, backend, 1)
    (route,) = RivalProvider("cutlass").implementations(case, backend, Settings())
    assert Contender(route, bench, "none").allowances == [
        "its bound allows that it keeps FP8 sums in the matrix unit for all of K"
    ]
    if backend.interpreted:  # on a GPU the vendor may drift as much
        with pytest.raises(Incorrect, match="the library's fast mode errs"):
            Contender(replace(route, rounding=NO_EXTRA), bench, "none")


def test_weights_are_repacked_once_for_all_copies_and_each_has_its_own(site, backend, monkeypatch):
    fakes.install_all(site, fakes.DEEP_GEMM)
    case, calls, seen = Case("fp8-block", 5, 128, 256), [], []
    (plain,) = on_any_chip("deepgemm", monkeypatch).implementations(case, backend, Settings())
    watched = replace(
        plain,
        prepare=lambda *operands: calls.append(1) or plain.prepare(*operands),
        bind=lambda arguments, out: seen.append(arguments[1]) or plain.bind(arguments, out),
    )
    bench = Bench(WORKLOADS[case.workload], case, backend, copies=6)
    contender = Contender(watched, bench, "none")
    contender.record(None)
    contender.recheck()
    assert len(calls) == 4  # to allocate, and for three sets of data
    assert [one.values.data_ptr() for one in seen] == [one[1].data_ptr() for one in bench.copies]
    assert len({one.scales.data_ptr() for one in seen}) == 6


def test_marlins_scales_lie_as_a_thread_reads_them():
    columns = torch.arange(64)
    assert marlin._shuffled(columns, 8, 8)[8:16].tolist() == [1, 9, 17, 25, 33, 41, 49, 57]
    assert marlin._shuffled(columns, 4, 4, 2)[8:16].tolist() == [2, 3, 10, 11, 18, 19, 26, 27]


def test_a_zero_point_that_four_bits_cannot_hold_is_refused():
    zeros = torch.arange(8, 16, dtype=torch.uint8)
    assert zero_words(zeros).view(torch.uint32).item() == 0xFEDCBA98
    with pytest.raises(Unsupported, match="16"):
        zero_words(zeros + 1)


def test_weight_types_have_vllms_numbers():
    formats = "w4a16", "w8a16", "wfp8a16", "wmxfp4a16"
    found = [weight_type(Gemm(format, 1, 1, 1, torch.bfloat16)) for format in formats]
    assert found == [1125899907892224, 1125899923621888, 2814749767172868, 562949953487106]


@pytest.mark.gpu
@pytest.mark.parametrize("name", SERVED)
def test_an_installed_rival_passes_the_gate(name, backend):
    if not catalogue.find(name) or backend.device.arch != "sm_90":
        pytest.skip("needs the library and a Hopper GPU")
    assert row_of(RivalProvider(name), backend, (30, 1024, 2048)).status == "ok"
