"""crossgemm tune, as a user runs it."""

from dataclasses import replace

import pytest

from crossgemm.errors import Unsupported
from crossgemm.ops.calling import config_for
from crossgemm.ops.gemm import matmul
from crossgemm.specs import Case, KernelConfig
from crossgemm.suite.tuning.replay import replay
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.files import read_records
from crossgemm.tuned.record import TuningRecord
from crossgemm.tuned.store import save_records, saved_records
from tests.commands import crossgemm, crossgemm_here
from tests.tuned.records import CONFIG, imaginary, live, live_for, write


def test_only_records_that_pass_the_gate_are_imported(tmp_path, backend):
    good = live(backend)
    unbuildable = live(backend, 32, KernelConfig(24, 32, 32))
    mislabelled = replace(live(backend, 48), case=good.case)
    path = write(tmp_path / "theirs.jsonl", good, unbuildable, mislabelled, imaginary())
    result = crossgemm("tune", "import", path)
    assert result.returncode == 1, result.stderr
    assert f"failed: {path}, line 2: triton (24x32x32" in result.stdout
    assert "its case is not the problem in its key" in result.stdout
    assert "stale: 1 tuned with device Chip" in result.stdout
    assert result.stdout.endswith("2 failed, 1 ok, 1 stale\n1 imported\n")
    assert saved_records() == [good]


def test_export_leaves_out_stale_records_and_its_file_validates(tmp_path, backend):
    if not backend.interpreted:
        pytest.skip("a GPU may have shipped records, which take long to replay")
    stale = replace(live(backend), key=replace(live(backend).key, kernel_source="old"))
    save_records([live(backend), stale])
    path = tmp_path / "shipped/card.jsonl"
    assert crossgemm_here("tune", "export", path).stdout.startswith("1 exported")
    assert [one.record for one in read_records(path)] == [live(backend)]
    result = crossgemm_here("tune", "validate", path)
    assert (result.returncode, result.stdout) == (0, "1 ok\n")
    assert "already exists" in crossgemm_here("tune", "export", path, "--all").stderr


def test_records_for_an_absent_device_travel_unchecked(tmp_path):
    path = write(tmp_path / "theirs.jsonl", imaginary())
    assert crossgemm_here("tune", "import", "--unchecked", path).stdout == "1 imported\n"
    assert crossgemm_here("tune", "export", "--all", "--force", path).returncode == 0
    assert imaginary() in [one.record for one in read_records(path)]
    result = crossgemm_here("tune", "validate", write(path, imaginary()))
    assert (result.returncode, "no record applies here" in result.stderr) == (2, True)


@pytest.mark.parametrize("name", WORKLOADS)
def test_every_workload_has_records_that_open_and_replay(backend, name):
    k = 0 if WORKLOADS[name].family == "activation" else 256
    case = Case(name, 16, 128, k, WORKLOADS[name].variants[-1])
    try:
        config = backend.candidates(WORKLOADS[name].problem(case, backend))[0]
    except Unsupported as reason:
        pytest.skip(str(reason))
    record = TuningRecord.from_line(live_for(backend, case, config).to_line())
    row = replay(record, backend, lambda suspect: None)
    assert (row.status, row.reason) == ("ok", "")


def test_replay_launches_the_recorded_config_and_judges_its_output(backend, monkeypatch):
    launched = []

    def spoiled(a, b, out):
        launched.append(config_for(backend, live(backend).key.problem))
        return matmul(a, b, out=out).mul_(1.01)

    monkeypatch.setattr(type(WORKLOADS["matmul-fp16"]), "op", staticmethod(spoiled))
    assert replay(live(backend), backend, lambda suspect: None).status == "incorrect"
    assert set(launched) == {CONFIG}


@pytest.mark.parametrize(
    ("change", "reason"), [({"workload": "later"}, "no later workload"), ({"n": 2**30}, "GiB")]
)
def test_a_case_that_cannot_run_is_not_attempted(backend, change, reason):
    record = replace(live(backend), case=replace(live(backend).case, **change))
    row = replay(record, backend, lambda suspect: None)
    assert (row.status, reason in row.reason) == ("unsupported", True)


def test_bad_usage_gets_one_message(tmp_path, backend):
    for arguments, message in (
        (["validate", tmp_path / "absent"], "cannot read"),
        (["--again", "report"], "--again cannot come before report"),
        *([([], "tuning needs a GPU")] if backend.interpreted else []),
    ):
        result = crossgemm_here("tune", *arguments)
        assert (result.returncode, result.stderr.count("\n")) == (2, 1), result.stderr
        assert message in result.stderr


@pytest.mark.gpu
@pytest.mark.parametrize("where", [[], ["--devices", "0"]])
def test_tuning_saves_a_record_that_validates(tmp_path, where):
    result = crossgemm("tune", "--workload", "matmul-fp16", "--shape", "24x1088x1024", *where)
    assert result.returncode == 0, result.stderr
    records = saved_records()
    (ours,) = (record for record in records if record.provider == "triton")
    assert ours.config.label in result.stdout
    assert len(ours.candidates_us) > 1
    result = crossgemm("tune", "validate", write(tmp_path / "made.jsonl", *records))
    assert (result.returncode, result.stdout) == (0, f"{len(records)} ok\n")
