"""A plugin's configs: which one wins, what is saved of it, and when that goes stale."""

import csv
import io
import json
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from crossgemm.backends.chips import CHIPS
from crossgemm.errors import InputError
from crossgemm.results.sweep import merge_sweeps
from crossgemm.specs import Case
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.measure.planning import for_tuning
from crossgemm.suite.plugins import providers as plugins
from crossgemm.suite.processes.ahead import CompileAhead
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.settings import Failure, PlannedCase, Settings, Suspect
from crossgemm.suite.tuning.replay import staleness
from crossgemm.tuned.files import read_records
from crossgemm.tuned.plugin_config import PluginConfig
from crossgemm.tuned.record import PluginRecord, TuningRecord
from crossgemm.tuned.store import save_records, saved_records
from tests.commands import ROOT, crossgemm, write_plugin
from tests.results import synthetic
from tests.suite.simulated import Simulated
from tests.tuned.records import imaginary, write

CASE = Case("matmul-bf16", 16, 16, 16, name="secret-model/layer")
EXAMPLE = ROOT / "examples/tuned_kernel.py"
PLUGIN = """
import sys, neighbour

@crossgemm.provider("mine", workloads=["matmul-bf16"], configs=[{"us": us} for us in COSTS])
def mine(a, b, config):
    us = config.pop("us")
    if us == 6:
        raise crossgemm.Unsupported("too small")
    if us == 9:
        os.abort()
    if "chip" in sys.modules:
        sys.modules["chip"].live.spend("call", us)
    return (a.double() @ b.double()).to(a.dtype) * (2 if us == 5 else neighbour.ONE)
"""


def write_mine(folder, costs=(30, 5, 6, 7, 10, 20)):
    (folder / "neighbour.py").write_text("ONE = 1\n")
    return write_plugin(folder, PLUGIN.replace("COSTS", str(costs)))


@pytest.fixture
def load(monkeypatch):
    def load(path):
        monkeypatch.setattr(plugins, "_registered", {})
        return plugins.load_providers([path])

    return load


@pytest.fixture
def chip(monkeypatch):
    chip = Simulated(monkeypatch)
    monkeypatch.setitem(sys.modules, "chip", SimpleNamespace(live=chip))
    return chip


def row_of(provider, chip, case=CASE, **settings):
    losses = {Suspect("mine", "us=7"): Failure("timeout", "it hung")}
    return measure_case(case, [provider], chip, Settings(**settings), losses).rows[0]


def test_the_fastest_config_that_passes_is_saved_and_then_used(tmp_path, load, chip):
    mine = load(write_mine(tmp_path))["mine"]
    row = row_of(mine, chip)
    assert (row.status, row.config, set(row.samples_us)) == ("ok", {"us": 10}, {10})
    assert [note.split(": ")[1] for note in row.notes] == ["incorrect", "timeout", "unsupported"]
    (record,) = saved_records()
    assert (record.median_us, record.candidates_us) == (10, {f"us={us}": us for us in (10, 20, 30)})
    assert "secret" not in record.to_line() and tmp_path.name not in record.to_line()
    for m, tuning, us, source in [
        (16, "missing", 10, "tuned"),
        (32, "never", 10, "nearest"),
        (33, "never", 30, "default"),
        (16, "defaults", 30, "default"),
    ]:
        row = row_of(mine, chip, replace(CASE, m=m), tuning=tuning)
        assert (row.config, row.config_source, row.notes) == ({"us": us}, source, [])
    assert saved_records() == [record]


def test_a_record_cannot_bring_a_config_of_its_own(tmp_path, load, chip):
    mine = load(write_mine(tmp_path, (30, 20)))["mine"]
    row_of(mine, chip)
    save_records([replace(saved_records()[0], config=PluginConfig.from_dict({"us": 1}))])
    assert row_of(mine, chip, tuning="never").config == {"us": 30}


@pytest.mark.parametrize(
    ("file", "text", "is_stale"),
    [
        ("plugin.py", "# a comment\n", False),
        ("plugin.py", "TWO = 2\n", True),
        ("neighbour.py", "TWO = 2\n", True),
        ("library-1.dist-info/METADATA", "1\n", True),
    ],
)
def test_a_record_goes_stale_with_the_code(tmp_path, load, chip, monkeypatch, file, text, is_stale):
    path = write_mine(tmp_path, (30, 20))
    path.write_text(path.read_text() + "def later(): import library\n")
    (tmp_path / "library-1.dist-info").mkdir()
    (tmp_path / "library-1.dist-info/METADATA").write_text("Name: library\nVersion: 1.")
    monkeypatch.syspath_prepend(tmp_path)
    row_of(load(path)["mine"], chip)
    (tmp_path / file).write_text((tmp_path / file).read_text() + text)
    providers = load(path)
    assert ("kernel source" in staleness(saved_records()[0], providers, chip)) == is_stale
    assert providers["mine"].tunes(CASE, chip, Settings()) == is_stale


@pytest.mark.parametrize(("costs", "status"), [((30, 6, 20), "ok"), ((30, 20, 5), "incorrect")])
def test_a_check_takes_every_config_and_one_may_decline(tmp_path, load, chip, costs, status):
    assert row_of(load(write_mine(tmp_path, costs))["mine"], chip, timed=False).status == status
    assert saved_records() == []


def test_records_travel_with_their_plugin(tmp_path, load, backend):
    path = write_mine(tmp_path, (30, 5))
    mine = load(path)["mine"]

    def record(m, us):
        case, config = Case("matmul-bf16", m, 16, 16), PluginConfig.from_dict({"us": us})
        problem = mine.workload(case).problem(case, backend)
        key = mine.tuning_key(backend.device, case.workload, problem, config)
        return PluginRecord(key, case, "mine", config, 2.5)

    good = record(1, 30)
    other = replace(good, provider="other")
    file = write(tmp_path / "in.jsonl", good, record(3, 5), record(4, 40), other)
    result = crossgemm("tune", "import", file, "--plugin", path)
    assert result.stdout.endswith("2 incorrect, 1 ok, 1 stale\n1 imported\n"), result
    assert "the config is not one of the provider's" in result.stdout
    assert "provider other, whose configs no --plugin gives" in result.stdout
    crossgemm("tune", "export", file, "--force", "--plugin", path)
    assert [one.record for one in read_records(file) if one.record.provider == "mine"] == [good]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("COSTS", "[]", "configs is empty"),
        ("COSTS", "['/home/me/kernel.cubin']", "setting 'us' should be a word"),
        ("COSTS", "[float('nan')]", "not nan"),
        ("COSTS", "range(1001)", "more than 1000 configs"),
        ('[{"us": us} for us in COSTS]', "{'us': [1, 2]}", "a list of dicts"),
        ('{"us": us}', "__import__('triton').Config({})", "all_kwargs"),
        ("a, b, config", "a, b", "must take `config`"),
        ('"mine"', '"../mine"', "name it with letters"),
    ],
)
def test_bad_configs_are_named(tmp_path, load, old, new, message):
    write_mine(tmp_path)
    with pytest.raises(InputError, match=message):
        load(write_plugin(tmp_path, PLUGIN.replace(old, new).replace("COSTS", "[1]")))


def test_a_plugins_record_keeps_each_value_and_its_type():
    values = {"a": -1, "b": True, "c": None, "d": "1", "e": 1.0, "native": 2**40}
    config = PluginConfig.from_dict(values)
    line = PluginRecord(imaginary().key, CASE, "mine", config, 2.5).to_line()
    assert repr(TuningRecord.from_line(line).config.to_dict()) == repr(values)
    for change in ({"provider": "../x"}, {"provider": []}, {"config": {"a": {}}}, {"version": 1}):
        with pytest.raises(InputError):
            TuningRecord.from_line(json.dumps(json.loads(line) | change))


def test_a_plugins_config_is_never_shown_as_one_of_ours():
    tile = {"block_k": 32, "block_m": 64, "block_n": 64}
    (sweep,) = merge_sweeps(
        [synthetic.run(synthetic.measurement(synthetic.row("mine", config=tile)))]
    )
    assert [one.config for one in sweep.results()] == ["block_k=32 block_m=64 block_n=64"]


def test_beside_a_plugin_our_kernels_are_tuned_only_if_named(tmp_path, load):
    path = write_mine(tmp_path)
    available, names = load(path), ("triton", "vendor", "mine")
    planned = [PlannedCase(CASE, names), PlannedCase(replace(CASE, workload="int8"), names[:2])]
    assert for_tuning(planned, available, Settings(plugins=(path,))) == [(CASE, ("mine",), "", 0)]
    both = for_tuning(planned, available, Settings(("triton", "mine"), (path,)))
    assert [one.providers for one in both] == [("triton", "mine"), ("triton",)]
    with pytest.raises(InputError, match="vendor has no configs"):
        for_tuning(planned, available, Settings(("vendor",)))
    with pytest.raises(InputError, match="no plugin's provider has configs"):
        for_tuning(planned[1:], available, Settings(plugins=(path,)))


def test_the_manuals_example_is_tuned(tmp_path, load, chip):
    section = (ROOT / "docs/own-kernels.md").read_text().partition("## Tuning your kernel")[2]
    source = section.partition("```python")[2].partition("```")[0]
    source = source.replace("    return", "    sys.modules['chip'].live.spend('', 9)\n    return")
    mine = load(write_plugin(tmp_path, f"import sys\n{source}"))["bands"]
    assert row_of(mine, chip, Case("matmul-fp16", 70, 16, 16)).status == "ok"
    assert set(saved_records()[0].candidates_us) == {"rows=64", "rows=256"}


@pytest.mark.triton
def test_the_example_passes_in_each_config(load, backend):
    case, tuned = Case("matmul-fp16", 70, 24, 80), load(EXAMPLE)["tuned"]
    assert len(tuned.configs(case, backend, Settings(timed=False))) == 3
    (row,) = measure_case(case, [tuned], backend, Settings(timed=False)).rows
    assert (row.status, row.notes) == ("ok", [])


@pytest.mark.triton
def test_the_example_compiles_ahead_what_compile_does(tmp_path, load, backend, monkeypatch):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr("crossgemm.suite.processes.ahead.FEW_KERNELS", 0)
    monkeypatch.setattr("crossgemm.suite.processes.pool.MAX_WORKERS", 1)
    case, settings = Case("matmul-fp16", 256, 256, 256), Settings(plugins=(EXAMPLE,), timed=False)
    configs = load(EXAMPLE)["tuned"].configs(case, backend, settings)
    ahead = CompileAhead(settings, Progress())
    ahead.start(CHIPS["gfx942"], [(case, "tuned", config) for config in configs])
    assert ahead.losses(case) == {}
    ahead.finish()
    binaries = set(tmp_path.glob("*/*.hsaco"))
    assert len(binaries) == 3

    options = "--target", "gfx942", "--workload", case.workload, "--shape", case.shape
    result = crossgemm(
        "compile", "--plugin", EXAMPLE, "--provider", "tuned,autotuned", *options, "--format", "csv"
    )
    assert result.returncode == 0, result.stdout + result.stderr
    rows = list(csv.DictReader(io.StringIO(result.stdout)))
    assert [(row["provider"], row["status"]) for row in rows] == [
        *[("tuned", "ok")] * 2,
        ("tuned", "unsupported"),  # too large for the chip, where another fits
        *[("autotuned", "ok")] * 2,
    ]
    assert len(set(tmp_path.glob("*/*.hsaco")) - binaries) == 2  # the autotuner's


@pytest.mark.gpu
def test_tune_rejects_a_wrong_and_a_crashing_config(tmp_path):
    path = write_mine(tmp_path, (5, 9, 30, 20))
    result = crossgemm("tune", "--plugin", path, "--workload", "matmul-bf16", "--shape", "64x64x64")
    assert result.returncode == 0, result.stderr
    assert "us=5: incorrect" in result.stdout and "us=9: failed" in result.stdout
    assert set(saved_records()[0].candidates_us) == {"us=30", "us=20"}
