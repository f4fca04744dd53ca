"""The fused workloads' options, as --variant, the tables and plugins see them."""

import pytest

import crossgemm
from crossgemm.results.reports.labels import USUAL_OPTIONS
from crossgemm.suite.measure.in_process import measure_here
from crossgemm.suite.shapes.files.read import read_shapes
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS


def test_labels_leave_out_just_what_the_suites_run():
    fused = {name: one.variants for name, one in WORKLOADS.items() if one.family != "gemm"}
    assert fused == {name: (text,) for name, text in USUAL_OPTIONS.items()}


@pytest.mark.parametrize("workload", ["swiglu-bf16", "moe-bf16"])
@pytest.mark.parametrize(
    ("variant", "interleave"),
    [("weights=wfp8a16", "128"), ("weights=wfp8a16 interleave=1", "1"), ("weights=w8a16", "8")],
)
def test_block_scaled_weights_bring_their_interleave(workload, variant, interleave):
    ((case, _),) = expand_cases([Shape(4, 256, 128)], [workload], variant)
    assert case.options["interleave"] == interleave


@pytest.mark.parametrize(
    ("variant", "reason"),
    [
        ("dtype=fp16", ""),
        ("clamped=yes", ""),
        ("clamped=yes fp8=e5m2 axes=both", "needs a function that takes axes, fp8_dtype"),
    ],
)
def test_a_plugin_is_not_blamed_for_an_option_that_it_cannot_be_told(variant, reason):
    def kernel(x, clamped):
        return crossgemm.swiglu_mxfp8(x, clamped=clamped)

    (row,) = measure_here(kernel, "mxfp8-swiglu-fwd", (2, 64, 0), variant, timed=False).rows
    assert row.status == ("unsupported" if reason else "ok")
    assert reason in row.reason


def test_a_tables_row_for_an_activation_needs_no_k(tmp_path, recwarn):
    table = tmp_path / "shapes.csv"
    table.write_text("m,n,k,workload\n4,64,0,mxfp8-swiglu-fwd\n4,64,32,int8\n")
    shapes = read_shapes(table)
    assert not recwarn and not any(shape.unsupported for shape in shapes)
    assert [case.k for case, _ in expand_cases(shapes, [], "")] == [32, 0]
    assert [case.k for case, _ in expand_cases(shapes, ["matmul-bf16"], "")] == [32]
