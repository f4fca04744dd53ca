"""The models suite, and the routing of its experts."""

from collections import Counter
from dataclasses import replace

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.backends.registry import backend_for
from crossgemm.errors import InputError
from crossgemm.specs import Case
from crossgemm.suite.run.request import Request
from crossgemm.suite.shapes.draw import draw_shapes
from crossgemm.suite.shapes.shape import Shape
from crossgemm.suite.shapes.suites import find_suite
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.moe_routing import draw_routing
from crossgemm.suite.workloads.registry import WORKLOADS


def select(**options):
    return Request(**options).select_shapes()


def cases_of(shapes, workloads=(), variant=""):
    return [case for case, _ in expand_cases(shapes, workloads, variant)]


@pytest.mark.parametrize("draw", range(0, 60, 7))
def test_a_draw_fills_every_band_of_every_workload(draw):
    suite, shapes = select(suite="models", draw=draw)
    assert suite == f"models@1 draw={draw}"
    assert shapes == select(suite="models", draw=draw)[1] != select(suite="models", draw=1)[1]
    cases = cases_of(shapes)
    tokens = [case.m // int(case.options.get("top_k", 1)) for case in cases]
    bands = Counter(
        (case.workload, case.options.get("accum"), case.options.get("weights"), band)
        for case, size in zip(cases, tokens, strict=True)
        for band in [sum(size > edge for edge in (16, 128, 1024))]
    )
    for name, workload in WORKLOADS.items():
        expected = 4 if workload.family == "gemm" else 2
        assert {count for key, count in bands.items() if key[0] == name} == {expected}
    for band in range(4):
        assert bands["fp8-row", "fast", None, band] == bands["fp8-row", "precise", None, band] == 4
        assert bands["moe-bf16", None, "wmxfp4a16", band] == 2
    assert max(tokens) <= 8192
    assert sum(size.bit_count() == 1 for size in tokens) < len(tokens) / 3
    assert max(case.experts * case.n * case.k for case in cases) < 1.2e9
    assert not [case for case in cases if "head" in case.name or "router" in case.name]


@pytest.mark.parametrize("options", [{"suite": "quick"}, {"shapes": ["1x2x3"]}, {}])
def test_only_the_models_suite_is_drawn(options):
    with pytest.raises(InputError, match="--draw applies to the models suite"):
        select(draw=0, **options)


@pytest.mark.parametrize("weights", ["16bit", "wmxfp4a16"])
def test_a_variant_narrows_the_experts_weights(weights):
    cases = cases_of(find_suite("models").every_shape, ["moe-bf16"], f"weights={weights}")
    assert [(case.options["weights"], case.count) for case in cases] == [(weights, 1)] * 8


@pytest.mark.parametrize("routing", ["uniform", "skewed"])
@pytest.mark.parametrize(
    ("m", "experts", "top_k"), [(4, 8, 4), (30, 4, 4), (9001, 16, 2), (0, 2, 1)]
)
def test_a_tokens_experts_differ(m, experts, top_k, routing):
    case = Case("moe-bf16", m, 8, 8, f"routing={routing} top_k={top_k}", experts=experts)
    sizes, tokens = draw_routing(case, 1)
    assert sorted(tokens.tolist()) == [row // top_k for row in range(m)]
    assert all(len(set(own.tolist())) == len(own) for own in tokens.split(sizes.tolist()))


def test_a_layer_decides_its_activation_rows_and_top_k(backend):
    _, shapes = select(model="gpt-oss-20b", tokens="1", workloads=("moe-bf16",))
    up, down = cases_of(shapes, ["moe-fp8"], "act=silu rows=gathered")
    assert up.variant == "act=silu routing=uniform rows=gathered top_k=4"
    assert down.variant == "act=none routing=uniform rows=sorted top_k=4"
    _, down = cases_of(shapes, ["moe-bf16"])
    weights, rows, offsets = 4 * 2880 * 2880 * 2, 4 * 2880 * 2, 32 * 4
    assert WORKLOADS["moe-bf16"].bytes_moved(down, backend) == weights + 2 * rows + offsets
    with pytest.raises(InputError, match="state theirs"):
        cases_of(shapes, ["moe-bf16"], "top_k=2")


def test_top_k_is_an_option_of_the_grouped_workloads_alone():
    dense, grouped = cases_of([Shape(8, 16, 16)], ["int8", "moe-fp8"], "top_k=03")
    assert (dense.variant, grouped.options["top_k"]) == ("", "3")
    with pytest.raises(InputError, match="unknown variant"):
        cases_of([Shape(8, 16, 16)], ["int8"], "top_k=3")


@pytest.mark.parametrize(
    ("chip", "usual"), [("sm_90", set()), ("gfx950", {"mxfp4"}), ("sm_100", {"mxfp4", "nvfp4"})]
)
def test_fp4_products_join_only_where_the_chip_multiplies_them(chip, usual):
    backend, shapes = backend_for(CHIPS[chip]), draw_shapes(0)[0]

    def workloads(shapes, *names):
        return {case.workload for case, _ in expand_cases(shapes, names, "", backend)}

    assert workloads(shapes) & {"mxfp4", "nvfp4", "wnvfp4a16"} == usual | {"wnvfp4a16"}
    assert workloads(shapes, "nvfp4") == {"nvfp4"}
    assert workloads([replace(shapes[0], workload="mxfp4")]) == {"mxfp4"}
