import json
import math
import shutil
import warnings
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from crossgemm.errors import InputError
from crossgemm.results import reader
from crossgemm.results.compare import compare
from crossgemm.results.frame import load_runs
from crossgemm.results.reader import find_runs, read_run
from crossgemm.results.reports.comparison import render_comparison
from crossgemm.results.reports.report import render_report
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


def test_every_older_version_has_a_migration():
    assert set(reader.MIGRATIONS) == set(range(1, reader.VERSION))


def test_migrations_rewrite_each_line(monkeypatch):
    monkeypatch.setattr(reader, "VERSION", 2)
    monkeypatch.setitem(reader.MIGRATIONS, 1, lambda line: line | {"command": "migrated"})
    migrated = read_run(FROZEN)
    assert migrated.header.command == migrated.measurements[0].command == "migrated"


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
    "line 1: id is missing": HEADER.replace(b'"id"', b'"di"'),
    "line 2: damaged": HEADER + CEILINGS[:40] + b"\n" + MEASUREMENT,
    "line 3: damaged": HEADER + CEILINGS + b"[" * 100_000 + b"\n",
    "line 2: type is missing": HEADER + b"{}\n",
    "second header": HEADER + HEADER,
    "rows[2].status should be one of": HEADER + MEASUREMENT.replace(b"unsupported", b"fine"),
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
        assert render_comparison(compare(original, *merge_sweeps([mutated])), "json")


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
