"""Other chips' vendor calls: their arguments against torch's own checks, and their arithmetic."""

import pytest
import torch
from torch.utils._pytree import tree_map_only

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.interpreter.stand_in import StandInBackend
from crossgemm.backends.registry import backend_for
from crossgemm.specs import Case
from crossgemm.suite.gate.contender import prepared
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.providers import VendorProvider
from crossgemm.suite.settings import Settings
from crossgemm.suite.workloads.base import TIMED
from crossgemm.suite.workloads.registry import WORKLOADS


@pytest.mark.parametrize("m", [16, 144, 256])
@pytest.mark.parametrize(
    ("chip", "name"),
    [
        *((chip, "mxfp8") for chip in ("gfx950", "sm_100", "sm_120")),
        *((chip, "mxfp4") for chip in ("gfx950", "sm_100")),
        *((chip, "nvfp4") for chip in ("sm_100", "sm_120")),
        *((chip, "fp8-row") for chip in ("gfx942", "gfx950", "xe2")),
        ("xe-hpc", "fp8-block"),
    ],
)
def test_scaled_calls_pass_torchs_checks_of_shape_and_stride(chip, name, m, monkeypatch):
    monkeypatch.setenv("CROSSGEMM_TUNABLEOP", "0")
    workload, case, backend = WORKLOADS[name], Case(name, m, 272, 384), backend_for(CHIPS[chip])
    operands, out = workload.templates(case, backend)
    call = workload.vendor(case, backend)[0]
    found = call.bind(prepared(call, operands), None)()
    assert (found.shape, found.dtype) == (out.shape, out.dtype)


@pytest.mark.parametrize("variant", ["group=64 zeros=no", "group=32 zeros=yes"])
def test_intels_int4_arguments_stand_for_the_weight(variant, backend, monkeypatch):
    """As oneDNN reads them: the first code lowest, and (code − zero) × scale by [K/group,N]."""
    workload, case = WORKLOADS["w4a16"], Case("w4a16", 4, 32, 128, variant)
    monkeypatch.setattr(
        torch, "_convert_weight_to_int4pack", lambda pairs, _: pairs.view(torch.int32)
    )
    a, weight = workload.draw(case, backend, TIMED)
    (call,) = workload.vendor(case, backend_for(CHIPS["xe2"]))
    arguments = _, words, group, scales, zeros = prepared(call, (a, weight))
    assert zeros.dtype == torch.int8 and zeros.is_contiguous() and scales.is_contiguous()
    codes = (words[..., None] >> torch.arange(0, 32, 4, device=a.device) & 15).flatten(1)
    scales, zeros = (one.T.float().repeat_interleave(group, 1) for one in (scales, zeros))
    assert torch.equal((codes - zeros) * scales, weight.dequantize())
    on_meta = tree_map_only(torch.Tensor, lambda one: one.to("meta"), arguments)
    assert call.bind(on_meta, None)().shape == (4, 32)


@pytest.mark.parametrize("chip", ["gfx942", "sm_100"])
@pytest.mark.parametrize("name", ["fp8-block", "swiglu-fp8"])
def test_block_scales_have_a_baseline_where_the_library_lacks_them(chip, name, backend):
    if not backend.interpreted:
        pytest.skip("another chip's baseline runs on the CPU")
    stand_in, case = StandInBackend(backend, backend_for(CHIPS[chip])), Case(name, 18, 288, 400)
    settings = Settings(timed=False)
    (row,) = measure_case(case, [VendorProvider()], stand_in, settings).rows
    assert (row.status, row.reason) == ("ok", "")
    assert "bf16" in row.implementation and row.weakness and row.allowances


@pytest.mark.parametrize("name", ["int8", "int8-scaled"])
@pytest.mark.parametrize("is_faulty", [False, True])
def test_the_cpus_int8_baseline_declines_only_what_torch_gets_wrong(
    name, is_faulty, backend, monkeypatch
):
    if not backend.interpreted:
        pytest.skip("the fault is of torch's CPU kernel")

    def int_mm(a, b, out=None):
        """With oneDNN, torch skips a product whose B has too short a leading dimension."""
        out = torch.zeros(len(a), b.shape[1], dtype=torch.int32) if out is None else out
        skips = is_faulty and b.stride(1) == 1 and b.stride(0) < b.shape[1]
        return out if skips else out.copy_(a.int() @ b.int())

    monkeypatch.setattr(torch, "_int_mm", int_mm)
    cases = [Case(name, 70, 80, 1), Case(name, 70, 80, 1, layout="kn"), Case(name, 1, 80, 16)]
    first, *others = (
        measure_case(case, [VendorProvider()], backend, Settings(timed=False)).rows[0]
        for case in cases
    )
    assert [row.status for row in others] == ["ok", "ok"]
    assert first.status == ("unsupported" if is_faulty else "ok")
    assert ("leaves its output unwritten" in first.reason) == is_faulty
