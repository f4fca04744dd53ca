"""Detection, baselines and telemetry, on made-up devices with the vendors' own field names."""

import os
import sys
from types import SimpleNamespace

import pytest
import torch
import triton

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.diagnosis import diagnose
from crossgemm.backends.interpreter.backend import InterpreterBackend
from crossgemm.backends.registry import backend_for, live_backend
from crossgemm.specs import Case, Device
from crossgemm.suite.workloads.registry import WORKLOADS

MIB, GIB = 1 << 20, 1 << 30
MI300X = {
    "name": "AMD Instinct MI300X",
    "gcnArchName": "gfx942:sramecc+:xnack-",
    "major": 9,  # as a Hopper's is
    "minor": 4,
    "multi_processor_count": 304,
    "L2_cache_size": 4 * MIB,
    "total_memory": 192 * GIB,
    "pci_domain_id": 0,
    "pci_bus_id": 0x1B,
    "pci_device_id": 0,
}
MAX_1100 = {
    "name": "Intel(R) Data Center GPU Max 1100",
    "architecture": 0x030F000700,
    "gpu_subslice_count": 56,
    "total_memory": 48 * GIB,
    "driver_version": "1.6.32567",
}


@pytest.fixture
def plug_in(monkeypatch):
    """Makes torch see one device, and returns the backend that is detected."""

    def plug_in(platform, properties, **changes):
        gpu = SimpleNamespace(**properties | changes)
        for name in ("cuda", "hip", "xpu"):
            monkeypatch.setattr(torch.version, name, "7.0" if name == platform else None)
        for runtime in (torch.cuda, torch.xpu):
            present = gpu.name is not None and (runtime is torch.xpu) == (platform == "xpu")
            monkeypatch.setattr(runtime, "is_available", lambda present=present: present)
            monkeypatch.setattr(runtime, "get_device_properties", lambda index=None: gpu)
        monkeypatch.setattr(InterpreterBackend, "detect", lambda index: None)
        return live_backend.__wrapped__()

    for variable in ("PYTORCH_TUNABLEOP_ENABLED", "CROSSGEMM_TUNABLEOP"):
        monkeypatch.delenv(variable, raising=False)
    return plug_in


def libraries(backend, workload, by_torch=lambda: None):
    problem = WORKLOADS[workload].problem(Case(workload, 64, 64, 64), backend)
    return {one.name: one for one in backend.libraries(problem, by_torch) if "," not in one.name}


def test_an_mi300x_is_no_hopper_and_has_a_cache_behind_its_l2(plug_in):
    device = plug_in("hip", MI300X).device
    assert device == Device("rocm", MI300X["name"], "gfx942", 304, 65536, 256 * MIB, 192 * GIB)


def test_gfx950_has_a_larger_lds(plug_in):
    device = plug_in("hip", MI300X, name="", gcnArchName="gfx950:sramecc+:xnack-").device
    assert (device.name, device.shared_bytes) == ("AMD gfx950", 163840)


def test_a_cuda_build_finds_a_blackwell(plug_in):
    backend = plug_in("cuda", MI300X, major=10, minor=0, shared_memory_per_block_optin=232448)
    assert (backend.device.arch, backend.compile_target) == ("sm_100", ("cuda", 100, 32))


def test_intel_chips_are_told_apart_by_their_ip_version(plug_in):
    old_torch = plug_in("xpu", MAX_1100).device
    assert (old_torch.arch, old_torch.cores, old_torch.cache_bytes) == ("xe-hpc", 56, 204 * MIB)
    arc = plug_in("xpu", MAX_1100, architecture=0x0500400400, last_level_cache_size=18 * MIB).device
    assert (arc.arch, arc.cache_bytes) == ("xe2", 18 * MIB)


@pytest.mark.parametrize(
    ("platform", "properties", "arch"),
    [
        ("hip", MI300X | {"gcnArchName": "gfx1100"}, "gfx1100"),
        ("xpu", MAX_1100 | {"architecture": 0x030DC00800}, "xe-12.55"),
    ],
)
def test_an_unknown_gpu_is_used_with_a_notice(plug_in, platform, properties, arch):
    with pytest.warns(UserWarning, match=rf"\({arch}\) has no configs of its own"):
        backend = plug_in(platform, properties)
    assert "conservative" in diagnose(backend)[0]


def test_rocm_baselines_select_each_library_and_restore_the_choice(plug_in, monkeypatch):
    chosen = ["default"]
    monkeypatch.setattr(
        torch.backends.cuda,
        "preferred_blas_library",
        lambda library=None: chosen.append(library) if library else chosen[-1],
    )
    monkeypatch.setenv("CROSSGEMM_TUNABLEOP", "0")
    backend = plug_in("hip", MI300X)
    found = libraries(backend, "matmul-fp16", lambda: chosen[-1])
    in_force = {name: library.multiply() for name, library in found.items()}
    assert all("not searched" in library.weakness for library in found.values())
    assert in_force == {"hipBLASLt": "cublaslt", "rocBLAS": "cublas"}
    assert chosen[-1] == "default"
    assert list(libraries(backend, "fp8-row")) == list(libraries(backend, "int8")) == ["hipBLASLt"]


def test_tunableop_is_on_by_default_for_its_own_baseline_alone(plug_in, monkeypatch):
    states = [False]
    monkeypatch.setattr(torch.cuda.tunable, "enable", states.append)
    monkeypatch.setattr(torch.cuda.tunable, "is_enabled", lambda: states[-1])
    files, rotations = [], []
    monkeypatch.setattr(torch.cuda.tunable, "set_filename", files.append)
    monkeypatch.setattr(torch.cuda.tunable, "set_rotating_buffer_size", rotations.append)
    backend = plug_in("hip", MI300X)
    assert list(libraries(backend, "fp8-row")) == ["hipBLASLt", "TunableOp"]
    assert list(libraries(backend, "int8")) == ["hipBLASLt"]
    tunable = libraries(backend, "matmul-fp16", lambda: states[-1])["TunableOp"]
    assert tunable.multiply() and not tunable.weakness
    assert not states[-1]
    assert backend.software() == {"rocm": "7.0", "tunableop": "vendor"}
    assert rotations[0] * MIB > backend.device.cache_bytes
    other_worker = plug_in("hip", MI300X)
    libraries(other_worker, "fp8-row")["TunableOp"].multiply()
    assert len(set(files)) == 2


def test_amd_races_cks_grouped_kernel_against_the_host_loop(plug_in, monkeypatch):
    monkeypatch.delenv("ROCM_ALLOW_GROUP_GEMM_CK", raising=False)
    allowed = []
    for library in plug_in("hip", MI300X).grouped_libraries("bfloat16"):
        with library.setting():
            allowed.append(os.environ.get("ROCM_ALLOW_GROUP_GEMM_CK"))
    assert allowed == [None, None, "1"]
    assert "ROCM_ALLOW_GROUP_GEMM_CK" not in os.environ


def test_cublaslt_takes_groups_where_torch_offers_it(monkeypatch):
    hopper, flags = backend_for(CHIPS["sm_90"]), SimpleNamespace(prefer_cublaslt_grouped_gemm=False)
    monkeypatch.setattr(torch.backends.cuda, "matmul", flags)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    assert all(library.weakness for library in hopper.grouped_libraries("float16"))
    monkeypatch.setattr(torch.version, "cuda", "13.3")
    assert len(hopper.grouped_libraries("bfloat16")) == 2
    (library,) = hopper.grouped_libraries("float16")
    with library.setting():
        assert flags.prefer_cublaslt_grouped_gemm
    assert not (flags.prefer_cublaslt_grouped_gemm or library.weakness)


@pytest.mark.parametrize(
    ("driver", "usable"), [("replays", True), ("drops", False), ("raises", False)]
)
def test_intel_uses_graphs_only_if_one_replays(monkeypatch, driver, usable):
    def capture(self, work):
        if driver == "raises":
            raise RuntimeError("Graph nodes cannot depend on events from outside the graph")
        return work if driver == "replays" else lambda: None

    backend = backend_for(CHIPS["xe2"])
    monkeypatch.setattr(type(backend), "torch_device", "cpu")
    monkeypatch.setattr(type(backend), "capture", capture)
    assert backend.has_graphs == usable


def test_no_row_names_a_library_that_torchs_own_variable_overrides(plug_in, monkeypatch):
    monkeypatch.setenv("PYTORCH_TUNABLEOP_ENABLED", "1")
    assert list(libraries(plug_in("hip", MI300X), "matmul-fp16")) == ["TunableOp"]


def amd_smi(**changes):
    clocks = {"GFX": 2100, "MEM": 1300}
    functions = {
        "amdsmi_init": lambda: None,
        "amdsmi_get_processor_handle_from_bdf": {"0000:1b:00.0": "gpu"}.__getitem__,
        "amdsmi_get_clock_info": lambda gpu, kind: {"clk": clocks[kind]},
        "amdsmi_get_power_info": lambda gpu: {
            "current_socket_power": 741,
            "average_socket_power": "N/A",
        },
        "amdsmi_get_power_cap_info": lambda gpu: {"power_cap": 750_000_000},
        "amdsmi_get_temp_metric": lambda gpu, sensor, metric: 71,
        "amdsmi_get_violation_status": lambda gpu: {
            "active_ppt_pwr": True,
            "active_socket_thrm": False,
            "active_hbm_thrm": "N/A",
        },
        "amdsmi_get_gpu_process_list": lambda gpu: [{"pid": 1}, {"pid": 2}],
    }
    return SimpleNamespace(
        AmdSmiException=OSError,
        AmdSmiClkType=SimpleNamespace(GFX="GFX", MEM="MEM"),
        AmdSmiTemperatureType=SimpleNamespace(JUNCTION=1),
        AmdSmiTemperatureMetric=SimpleNamespace(CURRENT=0),
        **functions | changes,
    )


def refusing(error):
    def refuse(*arguments):
        raise error

    return refuse


def test_amd_telemetry_is_in_megahertz_watts_and_degrees(plug_in, monkeypatch):
    monkeypatch.setitem(sys.modules, "amdsmi", amd_smi())
    assert plug_in("hip", MI300X).telemetry() == {
        "clock_mhz": 2100,
        "memory_clock_mhz": 1300,
        "power_w": 741,
        "power_limit_w": 750,
        "temperature_c": 71,
        "throttling": ["power cap"],
        "other_processes": 1,
    }


def test_amd_readings_that_are_refused_are_left_out(plug_in, monkeypatch):
    older_chip = amd_smi(
        amdsmi_get_clock_info=lambda gpu, kind: {"clk": "N/A"},
        amdsmi_get_power_info=lambda gpu: {
            "current_socket_power": "N/A",
            "average_socket_power": 9,
        },
        amdsmi_get_violation_status=refusing(OSError("not supported")),
        amdsmi_get_gpu_process_list=refusing(OSError("no permission")),
    )
    monkeypatch.setitem(sys.modules, "amdsmi", older_chip)
    readings = plug_in("hip", MI300X).telemetry()
    assert readings == {"power_w": 9, "power_limit_w": 750, "temperature_c": 71}


@pytest.mark.parametrize("package", [None, amd_smi(amdsmi_init=refusing(OSError("no driver")))])
def test_doctor_says_what_amd_telemetry_lacks(plug_in, monkeypatch, package):
    monkeypatch.setitem(sys.modules, "amdsmi", package)
    backend = plug_in("hip", MI300X)
    assert backend.telemetry() == {}
    assert any("amdsmi" in finding for finding in diagnose(backend))


def test_intel_telemetry_takes_what_this_torch_offers(plug_in, monkeypatch):
    monkeypatch.setattr(torch.xpu, "clock_rate", lambda: 1550.0, raising=False)
    monkeypatch.setattr(torch.xpu, "temperature", refusing(RuntimeError("sudo")), raising=False)
    monkeypatch.delattr(torch.xpu, "power_draw", raising=False)
    assert plug_in("xpu", MAX_1100).telemetry() == {"clock_mhz": 1550}


def test_an_arc_that_cannot_report_free_memory(monkeypatch):
    monkeypatch.setattr(torch.xpu, "mem_get_info", refusing(RuntimeError("no free memory query")))
    monkeypatch.setattr(torch.xpu, "memory_reserved", lambda: GIB)
    assert backend_for(CHIPS["xe2"]).free_bytes() == 11 * GIB


def test_doctor_notices_a_triton_without_the_vendors_compiler(plug_in, monkeypatch):
    backend = plug_in("xpu", MAX_1100)
    monkeypatch.setattr(triton.backends, "backends", {"amd": None})
    findings = diagnose(backend)
    assert "no intel compiler" in findings[0]
    assert findings[-1].endswith("for gfx942, gfx950.")


def test_doctor_says_why_no_gpu_is_used(plug_in):
    with pytest.raises(ValueError, match="need a CUDA, ROCm or XPU device"):
        plug_in("hip", MI300X, name=None)
    interpreter = InterpreterBackend(CHIPS["gfx942"])
    assert "built for ROCm 7.0 and sees no such GPU" in diagnose(interpreter)[0]
