import ast
import runpy
import sys
from dataclasses import replace

import pytest
from typer.testing import CliRunner

from crossgemm.backends.chips import CHIPS
from crossgemm.cli.main import app
from crossgemm.errors import InputError
from crossgemm.results.limiter import Tiling, likely_limiter, tiling
from crossgemm.results.roofline import Roofline
from crossgemm.results.schema import Row
from crossgemm.results.sweep import merge_sweeps
from crossgemm.specs import Case, KernelConfig
from tests.results.synthetic import CASE, CONFIG, interpreted_run, measurement, row, run, save, trio


@pytest.fixture
def explain(tmp_path):
    """Saves a run, and gives the words of its explanation."""

    def call(saved, *options, case=CASE):
        path = save(saved, tmp_path / f"{saved.header.id}.jsonl")
        where = ["--workload", case.workload, "--shape", case.shape]
        line = ["explain", path, *where, *options]
        done = CliRunner().invoke(app, list(map(str, line)), catch_exceptions=False)
        return " ".join(done.stdout.split())

    return call


def test_it_gives_the_roofline_tiles_config_rivals_and_limiter(explain):
    work = {"flops": 10**9, "bytes_moved": 2**20, "quantization_loss": 0.1}
    ours = row("crossgemm", 20, config=CONFIG, config_source="tuned", **work)
    vendor = row("vendor", 10, implementation="cuBLASLt", weakness="no workspace")
    words = explain(run(measurement(vendor, ours, Row("marlin", "failed", "it crashed"))))
    for expected in (
        "crossgemm on matmul-bf16 128x1024x1024",
        "Time: 20.0 µs",
        "Roofline: 10%. At the measured ceilings, moving the bytes takes 1.05 µs",
        "bfloat16 arithmetic 2.00 µs",
        "too few blocks. 8 cannot keep 100 SMs busy",
        "Config (tuned): 128x128x64",
        "Tile fill: 100%, with 128x128 tiles: 8 in all",
        "Waves: 0.08 at one block per SM, which keeps 100 SMs 8% busy",
        "Kernel error: 1.0e-03 - Format loss: 1.0e-01",
        "vendor (best rival) ok 10.0 † 0.500×",
        "vendor ran cuBLASLt",
        "marlin failed: it crashed",
    ):
        assert expected in words


@pytest.mark.parametrize(
    ("chip", "units"), [("sm_90", "132 SMs"), ("gfx942", "304 CUs"), ("xe2", "20 Xe cores")]
)
def test_each_vendors_units_have_their_own_name(explain, chip, units):
    saved = run(measurement(row("crossgemm", 20, config=CONFIG)))
    saved = replace(saved, header=replace(saved.header, device=CHIPS[chip]))
    assert f"which keeps {units} " in explain(saved)


@pytest.mark.parametrize(
    ("case", "config", "blocks", "fill"),
    [
        (Case("int8", 129, 256, 64), {"block_m": 128, "block_n": 128}, 4, 129 / 256),
        (Case("int8", 64, 64, 64, batch=3), {"BLOCK_M": 64, "BLOCK_N": 32, "SPLIT_K": 2}, 12, 1),
        (Case("moe-fp8", 4, 64, 64, experts=32), {"block_m": 16, "block_n": 64}, 4, 1 / 16),
        (Case("moe-fp8", 33, 64, 64, experts=2), {"block_m": 16, "block_n": 64}, 3, 33 / 48),
    ],
)
def test_tiles(case, config, blocks, fill):
    (sweep,) = merge_sweeps([run(measurement(row("mine", config=config), case=case))])
    tiles = tiling(next(sweep.results()), sweep.header.device)
    assert (tiles.blocks, tiles.tile_fill) == (blocks, pytest.approx(fill))


@pytest.mark.parametrize(
    ("time_us", "roof", "blocks", "fill", "limiter"),
    [
        (100, Roofline(90, 10), 100, 1, "the memory's bandwidth. It is at the roofline"),
        (100, Roofline(10, 90), 100, 1, "the matrix units. It is at the roofline"),
        (100, Roofline(10, 50), 100, 0.51, "tile padding"),
        (100, Roofline(10, 50), 101, 1, "wave quantization"),
        (100, Roofline(50, 1), 40, 0.1, "too few blocks"),
        (4, Roofline(1, 0.1), 100, 1, "fixed costs"),
        (100, Roofline(10, 50), 95, 0.87, "the main loop"),
    ],
)
def test_the_limiter_accounts_for_most_of_the_gap(time_us, roof, blocks, fill, limiter):
    tiles = Tiling(1, 1, 1, blocks, 100, "SM", fill)
    assert likely_limiter(time_us, roof, tiles).startswith(limiter)


@pytest.mark.parametrize("blocks", [40, 101])
def test_stream_k_leaves_no_core_idle(blocks):
    tiles = Tiling(1, 1, 1, blocks, 100, "SM", 1, is_streamed=True)
    assert likely_limiter(100, Roofline(10, 50), tiles).startswith("the main loop")


def test_rows_without_times_or_ceilings(explain):
    assert "not a performance measurement" in explain(interpreted_run())
    assert "Status: incorrect: triton says no" in explain(run(trio(triton="incorrect")))
    assert "Roofline: none" in explain(run(trio(), ceilings=None), "--provider", "vendor")


def test_cases_of_one_shape_are_all_shown_but_a_script_needs_one(explain, tmp_path):
    def both():
        return run(*(trio(replace(CASE, variant=f"accum={one}")) for one in ("fast", "precise")))

    assert explain(both()).count("Time:") == 2
    assert "precise" not in explain(both(), "--variant", "accum=fast")
    with pytest.raises(InputError, match="--script needs one row"):
        explain(both(), "--script", tmp_path / "call.py")
    with pytest.raises(InputError, match="no case matmul-bf16 1x1024x1024; they have 128x1024"):
        explain(both(), case=replace(CASE, m=1))


def test_a_script_replaces_only_a_script_and_keeps_text_as_text(explain, tmp_path):
    path, name = tmp_path / "call.py", '"""\nraise é {x}'
    for _ in range(2):
        explain(run(measurement(row(name, implementation=name))), "--script", path)
    nodes = ast.walk(ast.parse(path.read_text()))
    assert [node.value for node in nodes if isinstance(node, ast.Constant)].count(name) == 2
    path.write_text("mine")
    with pytest.raises(InputError, match="is not from explain"):
        explain(run(trio()), "--script", path)
    assert path.read_text() == "mine"


@pytest.mark.parametrize("provider", ["crossgemm", "torch"])
def test_the_script_launches_the_rows_call(explain, tmp_path, monkeypatch, provider):
    from crossgemm.ops import calling

    case, config = Case("matmul-fp16", 16, 32, 32), KernelConfig(16, 16, 16, num_stages=2)
    ours = row("crossgemm", config=config.to_dict())
    saved = run(measurement(ours, row("torch", implementation="torch.matmul"), case=case))
    explain(saved, "--provider", provider, "--script", tmp_path / "call.py", case=case)
    forced, force = [], calling.forced
    monkeypatch.setattr(
        "crossgemm.suite.measure.one_call.forced", lambda one: forced.append(one) or force(one)
    )
    monkeypatch.setattr(sys, "argv", ["call.py"])
    product = runpy.run_path(tmp_path / "call.py")["call"]()
    assert product.shape == (16, 32) and product.isfinite().all() and product.any()
    assert forced == ([config] if provider == "crossgemm" else [])


@pytest.mark.parametrize(
    ("fields", "message"),
    [({"native": True}, "lacks the row's kernel"), ({"dependent_launch": True}, "needs its GPU")],
)
def test_a_script_says_why_it_cannot_launch(backend, fields, message):
    from crossgemm.suite.measure.one_call import prepared_call

    if not backend.interpreted:
        pytest.skip("a GPU may take the config")
    config = {"block_m": 16, "block_n": 16, "block_k": 16, **fields}
    with pytest.raises(InputError, match=message), prepared_call(CASE, "crossgemm", "", config):
        pass
