import getpass
import re
import socket
from dataclasses import replace
from pathlib import Path

import pytest

from crossgemm.errors import InputError
from crossgemm.ops.selection import choose_config
from crossgemm.results.reader import find_runs
from crossgemm.specs import Case
from crossgemm.suite.run.request import Request
from crossgemm.suite.services import device
from crossgemm.suite.workloads.cases import expand_cases
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.files import read_records
from crossgemm.tuned.store import save_records
from tests.commands import ROOT
from tests.fake_gpu import FakeGpu, invoke
from tests.tuned.records import live_for

EDGE = Case("matmul-bf16", 3, 5, 7, name="ragged sizes")


@pytest.fixture
def gpu(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(device, "edge_cases", lambda *_, **__: [EDGE])
    monkeypatch.setattr(device, "expand_cases", lambda *asked: expand_cases(*asked)[:6])
    return FakeGpu(monkeypatch)


def test_the_manuals_steps_leave_a_whole_folder_with_nothing_personal(gpu, tmp_path):
    ((drawn, _), *_) = expand_cases(Request(suite="models", draw=9).select_shapes()[1], (), "")
    private = [replace(drawn, name="secret-model/up"), Case("matmul-bf16", 31337, 64, 64)]
    problems = {case: WORKLOADS[case.workload].problem(case, gpu.backend) for case in private}
    configs = {case: choose_config(gpu.backend, one, "triton") for case, one in problems.items()}
    save_records(live_for(gpu.backend, case, configs[case].config) for case in private)
    gpu.config_source = "tuned"
    steps = (ROOT / "docs/backends.md").read_text().partition("## Contributing a run")[2]
    assert invoke(*re.search("(?m)^crossgemm (.*)", steps)[1].split()).exit_code == 0

    (folder,) = Path("results").iterdir()
    texts = {path.name: path.read_text() for path in folder.iterdir()}
    assert re.fullmatch("[a-z0-9-]*h100[a-z0-9-]*", folder.name)
    assert texts.keys() == set(re.findall(r"(?m)^\| `(\w+\.\w+)` \|", steps))
    (run,) = find_runs([folder])
    assert run.header.suite.startswith("models") and run.header.evidence == "measured"
    assert gpu.measured == [EDGE, *(one.case for one in run.measurements)]
    assert [one.record.case.name for one in read_records(folder / "tuning.jsonl")] == [drawn.name]
    assert (
        re.search("Check: [12] ok\n", texts["README.md"]) and drawn.workload in texts["README.md"]
    )
    for word in ("secret", "31337", tmp_path, Path.home(), getpass.getuser(), socket.gethostname()):
        assert not re.search(rf"(?<!\w){re.escape(str(word))}(?!\w)", "".join(texts.values()))


def test_a_failed_check_is_kept_and_a_stopped_run_goes_on(gpu):
    def outcome(case, provider):
        if len(gpu.measured) == 4:
            raise KeyboardInterrupt
        return "incorrect" if case == EDGE else 10.0

    gpu.outcome = outcome
    assert invoke("contribute", "--out", "mine").exit_code == 130
    with pytest.raises(InputError, match="pass --resume"):
        invoke("contribute", "--out", "mine")
    assert invoke("contribute", "--out", "mine", "--resume").exit_code == 1
    assert gpu.measured.count(EDGE) == 1 and len(find_runs(["mine"])[0].measurements) == 6
    assert "incorrect: triton on matmul-bf16 3x5x7" in Path("mine/check.txt").read_text()
    assert re.search("Check: [12] incorrect", Path("mine/README.md").read_text())


@pytest.mark.parametrize("options", [[], ["--resume"]])
def test_a_folder_that_holds_other_things_is_left_alone(gpu, options):
    Path("README.md").write_text("mine")
    with pytest.raises(InputError, match=r"not empty; choose another --out$"):
        invoke("contribute", "--out", ".", *options)
    assert Path("README.md").read_text() == "mine" and not gpu.measured
