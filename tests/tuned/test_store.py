"""The record format, and which record a lookup finds."""

import json
from dataclasses import dataclass, replace

import pytest

from crossgemm.errors import InputError
from crossgemm.ops.selection import choose_config
from crossgemm.specs import KernelConfig, Problem
from crossgemm.tuned import store
from crossgemm.tuned.files import export_records, read_records
from crossgemm.tuned.record import TuningRecord
from tests.tuned.records import CONFIG, imaginary, live, write

OTHER = KernelConfig(64, 64, 32)
NATIVE = replace(OTHER, kernel="sm90_wgmma")
# Frozen: only the fields that have no default, so every later one is missing.
OLDEST = (
    '{"format":"crossgemm-tuning","version":1,"key":{"device":"Chip","arch":"sm_1","cores":8,'
    '"triton":"3.6.0","kernel_source":"abc","problem":{"m":16,"n":64,"k":64,"a_dtype":"float16",'
    '"b_dtype":"float16","out_dtype":"float16"}},"case":{"workload":"matmul-fp16","m":16,"n":64,'
    '"k":64},"provider":"triton","config":{"block_m":32,"block_n":32,"block_k":32},"median_us":2.5}'
)


@pytest.fixture
def ship(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "SHIPPED", tmp_path / "shipped")
    store._shipped.cache_clear()
    yield lambda *records: export_records(records, tmp_path / "shipped/chip.jsonl")
    store._shipped.cache_clear()


def test_a_record_survives_its_line():
    options = (("grf_mode", "256"), ("waves_per_eu", 2))
    record = imaginary(config=replace(CONFIG, compiler_options=options), candidates_us={"a": 1.5})
    assert TuningRecord.from_line(record.to_line()) == record


def test_a_record_from_before_a_field_was_added_opens_and_is_found():
    assert TuningRecord.from_line(OLDEST) == imaginary()

    @dataclass(frozen=True)
    class LaterProblem(Problem):
        sparse: bool = False

    key = imaginary().key
    later = LaterProblem(**vars(key.problem))
    assert replace(key, problem=later).family == key.family
    assert replace(key, problem=replace(later, sparse=True)).family != key.family


def test_each_provider_keeps_its_own_record(ship):
    ours, native = imaginary(), imaginary(config=NATIVE, provider="native")
    for save in (lambda: ship(ours, native), lambda: store.save_records([ours, native])):
        save()
        assert store.family_records([ours.key], "triton") == {16: ours}
        assert store.family_records([ours.key], "native") == {16: native}
        assert len(store.all_records()) == 2


def test_a_saved_record_hides_a_shipped_one(ship):
    ship(imaginary(), imaginary(32))
    store.adopt_records([imaginary(config=OTHER), imaginary(32)])
    assert store.saved_records() == [imaginary(config=OTHER)]
    assert store.family_records([imaginary().key], "triton") == {
        16: imaginary(config=OTHER),
        32: imaginary(32),
    }


@pytest.mark.parametrize(
    "change", [{"device": "B"}, {"cores": 9}, {"triton": "3.7.0"}, {"kernel_source": "def"}]
)
def test_a_stale_record_is_not_found(change):
    store.save_records([imaginary()])
    here = imaginary(**change).key
    assert store.family_records([here], "triton") == {}
    assert str(*change.values()) in imaginary().key.staleness(here)


def test_an_untuned_m_takes_a_near_record(backend):
    problems = {m: live(backend, m).key.problem for m in (12, 16, 256)}
    config = backend.candidates(problems[12])[-1]
    store.save_records([live(backend, 16, config)])
    assert choose_config(backend, problems[16]) == (config, "tuned")
    assert choose_config(backend, problems[12]) == (config, "nearest")
    assert choose_config(backend, problems[256]).source == "default"


def test_import_keeps_your_own_unless_told(ship):
    store.save_records([imaginary(), imaginary(32)])
    theirs = [imaginary(config=OTHER), imaginary(32), imaginary(64)]
    assert list(store.import_records(theirs, replace=False).values()) == [1, 1, 1]
    assert store.family_records([imaginary().key], "triton")[16].config == CONFIG
    assert store.import_records(theirs, replace=True) == {"imported": 1, "already here": 2}
    assert store.family_records([imaginary().key], "triton")[16].config == OTHER


def test_export_does_not_depend_on_order(tmp_path):
    records = [imaginary(32), imaginary(config=NATIVE, provider="native"), imaginary()]
    export_records(records, tmp_path / "a")
    export_records(reversed(records), tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    assert len(read_records(tmp_path / "a")) == 3


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        (None, "version", 3, "newer crossgemm"),
        (None, "provider", "../up", "provider should be triton or native"),
        (None, "provider", "native", "config.kernel should be"),
        (None, "median_us", float("nan"), "median_us should be finite"),
        ("config", "block_m", "32", "Expected `int`, got `str` .*config.block_m"),
        ("config", "num_warps", 4096, "config.num_warps should be from 1 to 64"),
        ("config", "unheard_of", 1, "unknown to this crossgemm"),
        ("config", "compiler_options", {"ptx_options": "-o x"}, "plain words"),
        ("case", "layout", "zz", "case.layout should be one of"),
        ("case", "batch", 0, "case.batch should be 1 or more"),
    ],
)
def test_a_bad_field_is_named_with_its_line(tmp_path, part, name, value, message):
    data = json.loads(OLDEST)
    (data[part] if part else data)[name] = value
    (tmp_path / "r").write_text(f"{OLDEST}\n\n{json.dumps(data)}\n")
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        read_records(tmp_path / "r")


def test_a_damaged_or_unwritable_cache_only_warns(tmp_path, monkeypatch):
    store.save_records([imaginary()])
    (path,) = store.cache_folder().rglob("*.jsonl")
    path.write_text(OLDEST[:50])
    with pytest.warns(UserWarning, match="cut short"):
        assert store.family_records([imaginary().key], "triton") == {}
    monkeypatch.setenv("CROSSGEMM_CACHE", str(write(tmp_path / "file") / "below"))
    with pytest.warns(UserWarning, match="set CROSSGEMM_CACHE"):
        store.adopt_records([imaginary()])
    with pytest.raises(InputError, match="set CROSSGEMM_CACHE"):
        store.check_writable()
