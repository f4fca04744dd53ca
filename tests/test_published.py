"""What the repository publishes: its figures, its records and its public names."""

import re

import pytest

import crossgemm
from crossgemm.backends.registry import backend_for
from crossgemm.ops.selection import kernel_source_digest, tuning_key
from crossgemm.results.compare import read_sweep
from crossgemm.results.history import history
from crossgemm.results.reader import find_runs, read_run
from crossgemm.results.summary import geomean
from crossgemm.results.sweep import merge_sweeps
from crossgemm.suite.run.loop import has_failures
from crossgemm.suite.workloads.registry import WORKLOADS
from crossgemm.tuned.files import read_records
from crossgemm.tuned.store import SHIPPED
from scripts import headline
from tests.commands import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
on_each_card = pytest.mark.parametrize(
    "folder", [headline.H100_RUN, headline.H200_RUN], ids=lambda folder: folder.name
)


def test_the_tables_are_those_of_the_reference_run():
    for path, text in headline.pages().items():
        assert "`w4a16`" in text
        assert path.read_text("utf-8") == text, "run python -m scripts.headline"


def test_the_readme_gives_the_portable_kernels_figures():
    sweep = read_sweep(headline.H100_RUN)
    bf16, block = (
        geomean(sweep.by_workload()[workload, ""], "triton", "best").overall
        for workload in ("matmul-bf16", "fp8-block")
    )
    wanted = f"{bf16:.2f} of the best rival in bf16 and {block:.2f} in block FP8"
    assert wanted in (ROOT / "README.md").read_text("utf-8")


@on_each_card
def test_each_shipped_record_is_for_todays_kernels(folder):
    backend = backend_for(read_run(folder / "run.jsonl").header.device)
    records = [one.record for one in read_records(SHIPPED / f"{folder.name}.jsonl")]
    assert {record.key.device for record in records} == {backend.device.name}
    assert {record.provider for record in records} == {"triton", "native"}
    for record in records:
        problem = WORKLOADS[record.case.workload].problem(record.case, backend)
        here = tuning_key(backend.device, problem, record.config.kernel)
        assert (record.key.problem, record.key.kernel_source) == (problem, here.kernel_source)
        assert record.config.provider == record.provider


def test_the_reference_runs_show_no_fault_in_each_others_history():
    nights = list(history(merge_sweeps(find_runs([ROOT / "results"]))))
    assert len(nights) > 1
    assert not {one.mark for night in nights for one in night.findings} & {"slower", "missing"}


@on_each_card
def test_no_row_of_a_reference_run_failed(folder):
    run = read_run(folder / "run.jsonl")
    assert run.measurements
    assert not has_failures([run])


def test_the_pages_say_so_if_a_run_is_of_other_kernels():
    measured = {run.header.software["kernels"] for run in find_runs([ROOT / "results"])}
    for page in (ROOT / "README.md", ROOT / "docs" / "results.md"):
        says_so = "an earlier revision of the kernels" in page.read_text("utf-8")
        assert says_so == (measured != {kernel_source_digest()}), page.name


@pytest.mark.parametrize("name", crossgemm.__all__)
def test_each_public_name_loads_and_is_documented(name):
    assert getattr(crossgemm, name).__doc__
    assert f"`{name}" in (ROOT / "docs" / "api.md").read_text("utf-8")


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / file if file else page
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", one).lower().replace(" ", "-") for one in headings
            ]
