import json
import math
import shutil
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from crossgemm.errors import InputError
from crossgemm.results.compare import compare
from crossgemm.results.frame import load_runs
from crossgemm.results.reader import find_runs, read_run
from crossgemm.results.reports.comparison import render_comparison
from crossgemm.results.reports.report import render_report
from crossgemm.results.reports.scoreboard import render_summary
from crossgemm.results.schema import Ceilings
from crossgemm.results.sweep import merge_sweeps
from tests.results.synthetic import measurement, row, run, save, trio

FROZEN = Path(__file__).with_name("version1.jsonl")
HEADER, CEILINGS, MEASUREMENT = FROZEN.read_bytes().splitlines(keepends=True)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.jsonl"


def test_reads_back_what_was_written(path):
    written = run(trio(), trio(vendor="failed", repeat=1))
    assert read_run(save(written, path)) == replace(written, path=path)


def test_version_1_stays_readable():
    triton, _, vendor = load_runs(FROZEN).to_dict("records")
    assert (triton["median_us"], triton["speedup_vs_torch"]) == (2.0, 1.5)
    assert triton["roofline_share"] == pytest.approx(155648 / 1000e3 / 2)
    assert triton["config"].startswith("16x64x128")
    assert (triton["name"], triton["count"]) == ("tiny/qkv tokens=16", 4)
    assert (vendor["status"], vendor["reason"]) == ("unsupported", "needs M > 16")


def test_a_cut_anywhere_keeps_the_finished_lines_or_names_the_header(path):
    content = FROZEN.read_bytes()
    for length in range(1, len(content) - 1, 7):
        path.write_bytes(content[:length])
        if length < len(HEADER) - 1:
            with pytest.raises(InputError, match="truncated"):
                read_run(path)
        elif length > len(HEADER + CEILINGS):
            with pytest.warns(UserWarning, match="dropped line 3"):
                assert read_run(path).ceilings.peak_gbps == 3500


@pytest.mark.parametrize(
    "content",
    [
        HEADER + MEASUREMENT.rstrip(),
        b"\xef\xbb\xbf" + HEADER + MEASUREMENT,
        (HEADER + b"\n" + MEASUREMENT).replace(b"\n", b"\r\n"),
        (HEADER + MEASUREMENT).replace(b'{"', b'{"later":"1","'),
        HEADER + b'{"type":"later"}\n' + MEASUREMENT,
    ],
    ids=["no final newline", "byte-order mark", "CRLF", "unknown keys", "unknown line"],
)
def test_harmless_differences(path, content):
    path.write_bytes(content)
    assert [m.case.m for m in read_run(path).measurements] == [16]


BAD_FILES = {
    "is empty": b"",
    "it is binary": b"\x89PNG\r\x00\xff\n",
    "not a crossgemm run file": b'{"benchmarks": []}\n',
    "first line is not": b"m,n,k\n1,2,3\n",
    "version 2, newer": HEADER.replace(b'"version":1', b'"version":2'),
    "'1' is not a format version": HEADER.replace(b'"version":1', b'"version":"1"'),
    "line 1: device.cores should be a whole": HEADER.replace(b":100,", b":1.5,"),
    "line 1: started should be a time in ISO": HEADER.replace(b'"started":"', b'"started":"x'),
    "case.m should be a whole number, 0 or more, not -16": HEADER
    + MEASUREMENT.replace(b'"m":16', b'"m":-16'),
    "line 1: id is missing": HEADER.replace(b'"id"', b'"di"'),
    "line 2: damaged": HEADER + CEILINGS[:40] + b"\n" + MEASUREMENT,
    "line 3: damaged": HEADER + CEILINGS + b"[" * 100_000 + b"\n",
    "line 2: type is missing": HEADER + b"{}\n",
    "second header": HEADER + HEADER,
    "rows[2].status should be one of ok, incorrect, unsupported, failed, timeout, not 'fi": HEADER
    + MEASUREMENT.replace(b"unsupported", b"fine"),
    "samples_us[0] should be a number": HEADER + MEASUREMENT.replace(b"[2.0", b'["2"'),
    "name a provider twice": HEADER + MEASUREMENT.replace(b'"torch"', b'"triton"'),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_its_cause(path, cause):
    path.write_bytes(BAD_FILES[cause])
    with pytest.raises(InputError) as raised:
        find_runs([path])
    assert str(path) in str(raised.value)
    assert cause in str(raised.value)


def mutations(value):
    """Every copy of `value` that has one part replaced by something odd."""
    yield from (None, "=x", -1, 0, 1e308, 10**400, [[]], {"a": {}})
    if isinstance(value, dict):
        for key, item in value.items():
            yield from (value | {key: odd} for odd in mutations(item))
    elif isinstance(value, list) and value:
        yield from ([odd, *value[1:]] for odd in mutations(value[0]))


def test_whatever_the_reader_accepts_can_be_reported_and_compared(path):
    lines = [json.loads(line) for line in (HEADER, CEILINGS, MEASUREMENT)]
    (original,) = merge_sweeps([read_run(FROZEN)])
    accepted = []
    for number, line in enumerate(lines):
        for odd in mutations(line):
            changed = [*lines[:number], odd, *lines[number + 1 :]]
            path.write_text("".join(f"{json.dumps(each)}\n" for each in changed))
            with suppress(InputError):
                accepted.append(read_run(path))
    assert len(accepted) > 100
    for mutated in accepted:
        assert "Rows:" in render_report([mutated])
        assert render_summary([mutated])
        assert render_comparison(compare(original, *merge_sweeps([mutated])), "json")


def test_ceilings_that_were_not_finite_and_text_that_was_not_utf8_still_open(path):
    ceilings = Ceilings([(1, math.nan)], {"int8": math.inf})
    save(run(trio(), command="run --plugin \udc80é😀.py", ceilings=ceilings), path)
    assert read_run(path).header.command == "run --plugin ?é😀.py"
    assert math.isnan(read_run(path).ceilings.matrix_tflops["int8"])


def test_a_sample_that_was_not_finite_costs_only_itself(path):
    save(run(measurement(row("triton", samples_us=[math.nan, 4.0, math.inf, 0.0]))), path)
    assert load_runs(path)[["median_us", "samples"]].to_numpy().tolist() == [[4.0, 1]]


def test_folders_are_searched_and_copies_count_once(tmp_path):
    first, second = run(trio(), trio(repeat=1), day=2), run(trio(), day=1)
    save(replace(first, measurements=first.measurements[:1]), tmp_path / "a/partial.jsonl")
    save(first, tmp_path / "b/deep/run.jsonl")
    shutil.copy(save(second, tmp_path / "c/run.jsonl"), tmp_path / "copy.jsonl")
    (tmp_path / "log.jsonl").write_text('{"loss": 1}\n')
    (tmp_path / "index.html").write_text("<p>")
    (tmp_path / "folder.jsonl").mkdir()
    with warnings.catch_warnings(action="error"):
        found = find_runs([tmp_path, tmp_path / "copy.jsonl"])
    assert [(r.header.id, len(r.measurements)) for r in found] == [
        (second.header.id, 1),
        (first.header.id, 2),
    ]


def test_linked_folders_are_searched_once_and_a_broken_link_is_named(tmp_path):
    save(run(trio()), tmp_path / "all/own/run.jsonl")
    save(run(trio()), tmp_path / "elsewhere/run.jsonl")
    for name, target in {"linked": "elsewhere", "loop": "all", "lost": "unmounted"}.items():
        (tmp_path / "all" / name).symlink_to(tmp_path / target)
    with pytest.warns(UserWarning, match="cannot read .*lost"):
        assert len(find_runs([tmp_path / "all"])) == 2


def test_a_start_with_an_offset_is_converted(tmp_path):
    for name, started in {"a": "2026-01-02T08:00:00+09:00", "b": "2026-01-01T23:30:00Z"}.items():
        header = json.loads(HEADER) | {"id": name, "started": started}
        (tmp_path / f"{name}.jsonl").write_text(json.dumps(header))
    dates = [sweep.date for sweep in merge_sweeps(find_runs([tmp_path]))]
    assert dates == ["2026-01-01 23:00", "2026-01-01 23:30"]


def test_a_damaged_run_in_a_folder_is_not_passed_over(path):
    path.write_bytes(HEADER[:50])
    with pytest.raises(InputError, match="truncated"):
        find_runs([path.parent])


def test_nothing_to_read(tmp_path):
    with pytest.raises(InputError, match="no run files in"):
        find_runs([tmp_path])
    with pytest.raises(InputError, match=r"cannot read .*absent: No such file"):
        find_runs([tmp_path / "absent"])


@pytest.mark.parametrize("paths", [(), (None,), ([FROZEN],)])
def test_load_runs_takes_only_paths(paths):
    with pytest.raises(InputError, match="one or more paths"):
        load_runs(*paths)
