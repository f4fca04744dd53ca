"""What records say about their candidates."""

import csv
import io
import json
from dataclasses import replace

from crossgemm.backends.chips import find_chip
from crossgemm.results.schema import Header, Measurement, Row, Run
from crossgemm.suite.tuning.report import (
    never_winning,
    render_tuning_report,
    render_winners,
    tile_orders,
)
from tests.tuned.records import CONFIG as ROW
from tests.tuned.records import imaginary

COLUMN = replace(ROW, tile_order="column")
WIDER_GROUP = replace(COLUMN, group=16)


def tuned(m, winner, times, **key):
    labels = {config.label: time_us for config, time_us in times.items()}
    return imaginary(m, winner, candidates_us=labels, **key)


RECORDS = [
    tuned(16, ROW, {ROW: 10.0, COLUMN: 20.0, WIDER_GROUP: 15.0}),
    tuned(32, COLUMN, {ROW: 10.0, COLUMN: 8.0, WIDER_GROUP: 10.0}),
    tuned(64, ROW, {ROW: 10.0, WIDER_GROUP: 30.0}),
]


def test_a_config_that_wins_once_is_not_listed():
    assert never_winning(RECORDS) == [{"config": WIDER_GROUP.label, "tried": 3, "closest": 1.25}]


def test_orders_are_paired_only_where_nothing_else_differs():
    assert [(one["row_us"], one["column_us"]) for one in tile_orders(RECORDS)] == [
        (10, 20),
        (10, 8),
    ]
    assert "1.265× the time of row order (geomean), and is faster in 1 of 2" in (
        render_tuning_report(RECORDS, "markdown")
    )


def test_a_win_on_another_chip_does_not_count():
    records = [*RECORDS, tuned(16, WIDER_GROUP, {WIDER_GROUP: 1.0, ROW: 2.0}, device="=Other")]
    lines = json.loads(render_tuning_report(records, "json"))
    assert {(one["device"], one["config"]) for one in lines if one["finding"] == "never wins"} == {
        ("Chip", WIDER_GROUP.label),
        ("=Other", ROW.label),
    }
    rows = list(csv.DictReader(io.StringIO(render_tuning_report(records, "csv"))))
    assert (len(rows), rows[0]["device"], rows[0]["tried"]) == (4, "'=Other", "1")


def test_records_without_candidates_say_so():
    assert "No config was tried in both orders" in render_tuning_report([imaginary()], "table")


def test_winners_are_shown_with_their_times_and_refusals_with_their_reasons(tmp_path):
    rows = [
        Row("triton", "ok", implementation=ROW.label, samples_us=[3.0, 1.0, 2.0]),
        Row("native", "unsupported", "needs sm_90"),
    ]
    header = Header("id", "2026-01-01", "", "custom", "measured", find_chip("sm_80"), {})
    text = render_winners([Run(tmp_path, header, None, [Measurement(imaginary().case, rows)])])
    ours, native = (" ".join(line.split()) for line in text.splitlines()[-2:])
    assert ours == f"matmul-fp16 16x64x64 triton ok 2.00 {ROW.label}"
    assert native == "matmul-fp16 16x64x64 native unsupported needs sm_90"
