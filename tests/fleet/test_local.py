"""Local GPUs, shards and dry runs, with real workers."""

from collections import Counter
from dataclasses import replace

import pytest

from crossgemm.backends.chips import find_chip
from crossgemm.backends.registry import BACKENDS, backend_for
from crossgemm.backends.visibility import MASK_VARIABLES, single_gpu_masks
from crossgemm.errors import InputError
from crossgemm.results.reader import read_run
from crossgemm.results.sweep import merge_sweeps
from crossgemm.specs import Case
from crossgemm.suite.fleet.gpu_worker import choose_gpus
from crossgemm.suite.measure.forecast import CASE_S, COMPILE_CORE_S, TUNED_CASE_S, forecast
from crossgemm.suite.plugins.providers import load_providers
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.files import open_run
from crossgemm.suite.run.loop import run_suite
from crossgemm.suite.run.plan import make_plan
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import PlannedCase, Settings
from crossgemm.tuned.store import adopt_records
from tests.commands import crossgemm, crossgemm_here
from tests.fleet.killer import CASES, assert_every_case_passed_once, write_killer
from tests.tuned.records import live


class ThreeGpus:
    def gpu_masks(self):
        return single_gpu_masks("cuda", 3, {"CUDA_VISIBLE_DEVICES": "5, GPU-ab,1,-1,2"})


def test_a_killed_process_costs_no_case(tmp_path):
    plugin = write_killer(tmp_path, "os.getpid()")
    options = ["--devices", "all", "--tuning", "never", "--out", tmp_path / "out"]
    result = crossgemm("run", *CASES, "--plugin", plugin, *options)
    assert result.returncode == 0, result.stderr
    assert "signal 9" in result.stderr
    assert_every_case_passed_once(tmp_path)


def test_a_worker_uses_and_returns_the_records_of_its_cache(backend):
    record = live(backend)
    adopt_records([record])
    with Supervisor(Settings(("triton",)), Progress()) as supervisor:
        (row,) = supervisor.measure(PlannedCase(record.case, ("triton",))).rows
        records = supervisor.device.records(record.case, ["triton"])
    assert (row.config, records) == (record.config.to_dict(), [record])


def test_devices_are_counted_within_the_mask_that_the_job_was_given():
    masks = {n: mask["CUDA_VISIBLE_DEVICES"] for n, mask in choose_gpus("all", ThreeGpus()).items()}
    assert masks == {0: "5", 1: "GPU-ab", 2: "1"}
    assert list(choose_gpus("2, 0", ThreeGpus())) == [2, 0]
    assert single_gpu_masks("xpu", 2, {}) == [{"ZE_AFFINITY_MASK": "0"}, {"ZE_AFFINITY_MASK": "1"}]
    assert single_gpu_masks("rocm", 1, {"CUDA_VISIBLE_DEVICES": "3"}) == [
        {"HIP_VISIBLE_DEVICES": "3", "CUDA_VISIBLE_DEVICES": "3"}
    ]
    assert set(MASK_VARIABLES) == {kind.name for kind in BACKENDS if not kind.interpreted}


@pytest.mark.parametrize(
    ("text", "message"),
    [("3", "the last is 2"), ("0,0", "twice"), ("", "malformed"), ("-1", "malformed")],
)
def test_bad_devices_are_refused(text, message):
    with pytest.raises(InputError, match=message):
        choose_gpus(text, ThreeGpus())


@pytest.mark.parametrize(
    ("where", "message"),
    [({"ray": ""}, "malformed"), ({"ray": "", "devices": "all"}, "leave out --devices")],
)
def test_a_bad_ray_option_is_refused_before_ray_is_imported(tmp_path, monkeypatch, where, message):
    monkeypatch.setattr("crossgemm.suite.fleet.ray_cluster.find_spec", lambda name: None)
    with pytest.raises(InputError, match=message):
        run_suite(Request(), tmp_path, Progress(), **where)
    with pytest.raises(InputError, match=r"pip install 'crossgemm\[ray\]'"):
        run_suite(Request(), tmp_path, Progress(), ray="127.0.0.1:1")


def test_shards_together_equal_the_unsharded_run(tmp_path):
    settings = Settings(("torch",), timed=False)
    model = Request(settings, model="llama3-8b", tokens="1,16", workloads=("int8", "fp8-row"))
    tiny = Request(settings, workloads=("int8",), shapes=tuple(f"{m}x8x8" for m in range(1, 6)))
    with Supervisor(settings, Progress(quiet=True)) as supervisor:

        def plan(request):
            return make_plan(request, request.select_shapes(), supervisor.device)

        def planned(shard):
            return [(one.case, one.case.name) for one in plan(replace(model, shard=shard)).cases]

        def run(request, path):
            with open_run(plan(request), path, False) as file:
                for one in file.work[0]:
                    file.writer.write(supervisor.measure(one))
            return read_run(path)

        whole = Counter(planned(None))
        assert whole.total() == 30
        for count, first in ((2, 0), (7, 1)):  # arrays count from 0 or from 1
            shards = [planned(f"{first + index}/{count}") for index in range(count)]
            assert Counter(case for shard in shards for case in shard) == whole
        (unsharded,) = merge_sweeps([run(tiny, tmp_path / "whole")])
        (merged,) = merge_sweeps(
            run(replace(tiny, shard=f"{index}/7"), tmp_path / str(index)) for index in range(7)
        )
    assert [one.case for one in merged.cases] == [one.case for one in unsharded.cases]
    assert (len(merged.cases), merged.shortfall) == (5, "")


def test_a_dry_run_lists_the_cases_and_writes_nothing(tmp_path):
    model = ["--model", "llama3-8b", "--tokens", "1,8192", "--workload", "matmul-bf16"]
    options = ["--dry-run", "--tuning", "never", "--repeats", 2]
    result = crossgemm_here("run", *model, *options, cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    lines = [line for line in result.stdout.splitlines() if line.startswith("matmul-bf16")]
    seconds = [float(line.split()[-1]) for line in lines]
    assert (len(seconds), min(seconds), max(seconds) > 5) == (10, 2 * CASE_S, True)
    assert "10 to measure, 0 of them with tuning" in result.stdout
    assert float(result.stdout.split("Estimate: ")[1].split()[0]) == pytest.approx(
        sum(seconds), abs=1
    )
    assert not list(tmp_path.iterdir())


def test_a_dry_run_describes_the_chip_that_is_named(tmp_path):
    cases = ["--workload", "fp8-block,mxfp8", "--shape", "4096x4096x4096"]
    lines = crossgemm("run", *cases, "--dry-run", "--backend", "rocm", cwd=tmp_path).stdout
    block, mx = (line for line in lines.splitlines() if "4096x4096x4096" in line)
    assert "triton,torch,vendor" in block and "native" not in block
    assert "float8_e4m3fnuz" in mx
    assert "AMD MI300X" in " ".join(lines.split())


def test_a_forecast_counts_tuning_and_compiling_once():
    case = Case("matmul-fp16", 16, 1024, 1024)
    cases = [PlannedCase(one, ("triton",)) for one in (case, replace(case, name="twin"))]
    cases.append(PlannedCase(case, ("triton",), "no"))
    chip = backend_for(find_chip("sm_90"))
    first, twin, refused = forecast(cases, load_providers(()), chip, Settings())
    assert first.compile_core_s == COMPILE_CORE_S * first.candidates > 0
    assert [first.first_s, first.repeat_s, twin.first_s, twin.compile_core_s] == pytest.approx(
        [TUNED_CASE_S, CASE_S, CASE_S, 0], abs=0.01
    )
    assert (refused.refusal, refused.first_s) == ("no", 0)


def forecast_of(case, chip="sm_90", **choices):
    settings = Settings(**choices)
    planned = [PlannedCase(case, settings.providers)]
    return forecast(planned, load_providers(()), backend_for(find_chip(chip)), settings)[0]


@pytest.mark.parametrize("tuning", ["defaults", "never", "missing", "all"])
@pytest.mark.parametrize("names", [("crossgemm",), ("crossgemm", "triton"), ("triton", "native")])
def test_a_forecast_counts_the_configs_that_tuning_tries(names, tuning):
    case = Case("matmul-bf16", 16, 1040, 1024)
    alone = [forecast_of(case, providers=(name,)).candidates for name in ("triton", "native")]
    assert alone[0] > 1
    found = forecast_of(case, providers=names, tuning=tuning)
    assert found.candidates == (sum(alone) if tuning in ("missing", "all") else 0)


def test_a_dry_run_lists_no_provider_that_would_decline(monkeypatch):
    monkeypatch.setattr("crossgemm.suite.rivals.catalogue.find", lambda name: None)
    case = "run", "--workload", "w8a16", "--shape", "16x4096x4096", "--dry-run", "--provider"
    text = crossgemm_here(*case, "torch,marlin,vendor").stdout
    assert text.splitlines()[2].split()[-2] == "torch"
    assert "unsupported (1 case): marlin: it is not installed: pip install vllm" in text
    assert "unsupported (1 case): vendor: no library call takes w8a16 weights" in text
    assert "0 to measure" in crossgemm_here(*case, "marlin").stdout
