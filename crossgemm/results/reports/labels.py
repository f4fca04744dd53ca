"""Labels for people. Data formats and run files keep every option."""

import re

_SIZES = re.compile(r"\d+x\d+x\d+( \w+=\w+)*$")
# What the suites run of each fused workload. The others have few options, and are named in full.
_MX_SWIGLU = "axes=rowwise clamped=no dtype=bf16 fp8=e4m3 scales=plain"
USUAL_OPTIONS = {
    "swiglu-bf16": "dtype=bf16 interleave=8 weights=16bit",
    "swiglu-fp8": "",
    "moe-bf16": "act=none dtype=bf16 interleave=8 routing=uniform rows=sorted weights=16bit",
    "moe-fp8": "act=none routing=uniform rows=sorted",
    "mxfp8-swiglu-fwd": _MX_SWIGLU,
    "mxfp8-swiglu-bwd": _MX_SWIGLU,
}


def brief(label: str) -> str:
    """A label that starts with a workload, less the options that --variant need not give."""
    words = label.split(" ")
    usual = USUAL_OPTIONS.get(words[0], "").split()
    return " ".join(word for word in words if word not in usual)


def bare_shape(shape: str) -> str:
    """MxNxK alone."""
    sizes = _SIZES.search(shape)
    return sizes[0].split()[0] if sizes else shape


def brief_shape(workload: str, shape: str) -> str:
    """A fused workload's shape without its layer's name, which no table has room for."""
    sizes = _SIZES.search(shape) if workload in USUAL_OPTIONS else None
    return sizes[0].replace("experts=", "E=") if sizes else shape
