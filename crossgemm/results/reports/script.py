"""A program that launches one row's call and nothing else, for a profiler."""

from dataclasses import replace
from pathlib import Path

from crossgemm.errors import InputError, trying_to
from crossgemm.results.result import Result

_OPENING = '"""One call, for a profiler. Written by crossgemm explain.'
_TEMPLATE = '''{opening}

    ncu --clock-control none --nvtx --nvtx-include "profiled/" --set full python FILE
    rocprofv3 --kernel-trace --marker-trace -- python FILE

If the provider is a plugin's, name the plugin's file after FILE.
"""

import sys
from contextlib import nullcontext

from crossgemm.backends.startup import start_triton

start_triton()

import torch

from crossgemm.specs import Case
from crossgemm.suite.measure.one_call import prepared_call

CASE = {case!a}
PROVIDER = {provider!a}
IMPLEMENTATION = {implementation!a}
CONFIG = {config}

with prepared_call(CASE, PROVIDER, IMPLEMENTATION, CONFIG, plugins=sys.argv[1:]) as call:
    call()  # compiles, and lets a library set itself up
    with torch.cuda.nvtx.range("profiled") if torch.cuda.is_available() else nullcontext():
        call()
print("launched", ascii(PROVIDER), "on", ascii(CASE.label))
'''


def write_script(result: Result, path: Path) -> None:
    """Only an earlier script is replaced."""
    row = result.row
    if row.status == "unsupported":
        raise InputError(f"{row.provider} declined this case, so it has no call to launch")
    settings = "".join(f"    {key!a}: {value!a},\n" for key, value in (row.config or {}).items())
    text = _TEMPLATE.format(
        opening=_OPENING,
        case=replace(result.case, name="", count=1),
        provider=row.provider,
        implementation=row.implementation,
        config=f"{{\n{settings}}}" if settings else None,
    )
    with trying_to(f"write {path}"):
        if path.is_file():
            with path.open("rb") as file:
                if file.read(len(_OPENING)) not in (_OPENING.encode(), b""):
                    raise InputError(f"{path} exists and is not from explain; choose another name")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="ascii")
