import resource
from dataclasses import replace

import pytest

from crossgemm import InputError
from crossgemm.suite.run.files import open_run
from crossgemm.suite.run.plan import Plan
from tests.results.synthetic import run, trio


def test_a_disk_that_fills_inside_the_header_does_not_block_the_next_run(tmp_path):
    plan, path = (
        Plan(None, replace(run(trio()).header, plan={"repeats": 1}), [], "", []),
        tmp_path / "run.jsonl",
    )
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50, limits[1]))
    try:
        with pytest.raises(InputError, match="too large"), open_run(plan, path, False):
            pass
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not path.exists()
