"""Says which layers still lack a format of specs.ALL_FORMATS."""

import pytest

from crossgemm.errors import Unsupported
from crossgemm.kernels.gemm_launch import MULTIPLY, GemmLauncher
from crossgemm.kernels.launch import Tensors
from crossgemm.ops.packed import DECODERS, SCALE_TYPES
from crossgemm.ops.quantize import OPERAND_FORMATS
from crossgemm.specs import ALL_FORMATS, Case, Format, KernelConfig, Problem
from crossgemm.suite.shapes.files.dtypes import describe_types
from crossgemm.suite.workloads.registry import WORKLOADS
from tests.commands import ROOT


def layers_without(format):
    name, is_scaled_pair = format.name, not format.packed and format.scaling != "none"
    has = {
        "kernels/gemm_launch.py: MULTIPLY": name in MULTIPLY,
        "ops/quantize.py: OPERAND_FORMATS": name in OPERAND_FORMATS or not is_scaled_pair,
        "ops/packed.py: DECODERS": name in DECODERS or not format.packed,
        "ops/packed.py: SCALE_TYPES": format.scale_type in SCALE_TYPES or not format.packed,
        "suite/workloads/registry.py: WORKLOADS": name in WORKLOADS,
        "suite/shapes/files/dtypes.py": describe_types(name, name)[0] == name,
        "docs/workloads.md": f"`{name}`" in (ROOT / "docs/workloads.md").read_text("utf-8"),
    }
    return [layer for layer, has_it in has.items() if not has_it]


@pytest.mark.parametrize("format", ALL_FORMATS.values(), ids=ALL_FORMATS)
def test_every_layer_has_it(format, backend):
    assert layers_without(format) == []
    problem = WORKLOADS[format.name].problem(Case(format.name, 16, 256, 256), backend)
    assert (problem.format, problem.group_size) == (format, format.group_sizes[0])


def test_a_new_format_has_its_missing_layers_named(monkeypatch):
    new = Format("w4fp8", "uint4", "block", "float32", (128,), packed=True)
    monkeypatch.setitem(ALL_FORMATS, new.name, new)
    assert {layer.partition(":")[0] for layer in layers_without(new)} >= {
        "kernels/gemm_launch.py",
        "ops/packed.py",
        "suite/workloads/registry.py",
        "docs/workloads.md",
    }
    problem = Problem(16, 64, 64, "bfloat16", "uint4", "bfloat16", "block", group_size=128)
    with pytest.raises(Unsupported, match="no K step for w4fp8"):
        GemmLauncher(Tensors(None, None, None), problem, KernelConfig(16, 64, 64), 1)
