"""What is checked is what the user named, and it reaches no other row."""

import os
import sys
import textwrap
import warnings

import pytest
import torch
import triton
from torch._inductor import config as inductor

import crossgemm
from crossgemm.specs import Case
from crossgemm.suite.measure.case import measure_case
from crossgemm.suite.plugins import providers as plugins
from crossgemm.suite.settings import Settings

CASE = Case("matmul-fp16", 16, 32, 32)
RIGHT = "def gemm(a, b): return (a.float() @ b.float()).half()\n"
WRONG = "def gemm(a, b): return a.new_zeros(len(a), b.shape[1])\n"


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(plugins, "_registered", {})


def write(folder, source, needs=(), **neighbours):
    """A plugin, named after its folder, whose `source` defines `gemm`."""
    for name, text in neighbours.items():
        path = folder / (name.replace("__", "/") + ".py")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    folder.mkdir(exist_ok=True)
    register = f"crossgemm.provider({folder.name!r}, workloads=['matmul-fp16'], needs={needs})"
    header = "import importlib, os, sys, torch, triton, crossgemm"
    (folder / "plugin.py").write_text(f"{header}\n{textwrap.dedent(source)}\n{register}(gemm)\n")
    return folder / "plugin.py"


def rows(backend, *paths, cases=(CASE,)):
    available = plugins.load_providers(paths)
    chosen = [available[path.parent.name] for path in paths]
    settings = Settings(timed=False)
    return [row for case in cases for row in measure_case(case, chosen, backend, settings).rows]


@pytest.mark.parametrize(
    ("source", "neighbour"),
    [
        ("from kernel import gemm", "kernel"),
        ("from statistics import gemm", "statistics"),  # which the suite has imported
        ("from lib.kernel import gemm", "lib__kernel"),
        ("def gemm(a, b):\n  import kernel\n  return kernel.gemm(a, b)", "kernel"),
        ("gemm = lambda a, b: importlib.import_module('kernel').gemm(a, b)", "kernel"),
        ("sys.path.append(os.path.dirname(__file__) + '/src')\nfrom k import gemm", "src__k"),
    ],
)
def test_each_plugin_gets_its_own_neighbours(tmp_path, backend, source, neighbour):
    path, installed = sys.path[:], sys.modules.get(neighbour)
    right = write(tmp_path / "v1", source, **{neighbour: RIGHT})
    wrong = write(tmp_path / "v2", source, **{neighbour: WRONG})
    assert [row.status for row in rows(backend, right, wrong)] == ["ok", "incorrect"]
    assert (sys.path, sys.modules.get(neighbour)) == (path, installed)


def defining(name):
    return (
        f"import crossgemm\n{RIGHT}crossgemm.provider({name!r}, workloads=['matmul-fp16'])(gemm)\n"
    )


def load(folder, named, **sources):
    for name, text in sources.items():
        (folder / f"{name}.py").write_text(text)
    plugins._registered.clear()
    found = plugins.load_providers([folder / f"{name}.py" for name in named])
    return [one for one in found.values() if one.name in plugins._registered]


@pytest.mark.parametrize("order", ["ab", "ba", "bab"])
def test_a_plugin_may_import_another(tmp_path, backend, order):
    alone = plugins.plugin_digests(load(tmp_path, "b", b=defining("b")))
    both = load(tmp_path, order, a="import b\n" + defining("a"))
    found = measure_case(CASE, both, backend, Settings(timed=False)).rows
    assert {row.provider: row.status for row in found} == {"a": "ok", "b": "ok"}
    assert plugins.plugin_digests(both)["b"] == alone["b"]  # so its records still apply


@pytest.mark.parametrize(("more", "names"), [("", ["c"]), (defining("b"), ["c", "b"])])
def test_two_plugins_may_import_one_provider(tmp_path, more, names):
    found = load(tmp_path, "ab", a="import c", b=f"import c\n{more}", c=defining("c"))
    assert [one.name for one in found] == names


@pytest.mark.parametrize(
    "sources",
    [
        {"a": defining("x"), "b": defining("x")},
        {"a": "import c", "b": "import c\n" + defining("x"), "c": defining("x")},
        {"a": "for _ in 1, 2:\n" + textwrap.indent(defining("x"), " "), "b": defining("b")},
        {
            "a": "import c\nc.define(1)",
            "b": "import c\nc.define(2)",
            "c": "def define(scale):\n" + textwrap.indent(defining("x"), " "),
        },
    ],
    ids=["two files", "beside an import", "a loop", "one factory"],
)
def test_two_definitions_of_a_name_are_refused(tmp_path, sources):
    with pytest.raises(crossgemm.InputError, match="'x' is defined twice"):
        load(tmp_path, "ab", **sources)


def test_one_registration_of_two_plugins_own_kernels_is_refused(tmp_path):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/register.py").write_text(defining("x").replace(RIGHT, "from k import *\n"))
    source = f"sys.path.append({str(tmp_path / 'shared')!r})\nfrom register import gemm"
    paths = write(tmp_path / "v1", source, k=RIGHT), write(tmp_path / "v2", source, k=WRONG)
    with pytest.raises(crossgemm.InputError, match="'x' is defined twice"):
        plugins.load_providers(paths)


def test_two_plugins_cannot_share_a_custom_op(tmp_path):
    source = """
        @torch.library.custom_op("twins::gemm", mutates_args=())
        def gemm(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor: return a @ b
        """
    with pytest.raises(crossgemm.InputError, match="custom op twins::gemm again"):
        plugins.load_providers([write(tmp_path / name, source) for name in ("v1", "v2")])


SETTINGS = {
    "torch.set_default_dtype(torch.float16)": "torch.get_default_dtype()",
    "torch.set_default_device('meta')": "torch.zeros(1).device",
    "torch.set_float32_matmul_precision('medium')": "torch.get_float32_matmul_precision()",
    "matmul.allow_tf32 = True": "matmul.allow_tf32",
    "torch.backends.fp32_precision = 'tf32'": "matmul.fp32_precision",
    "matmul.allow_fp16_accumulation = True": "matmul.allow_fp16_accumulation",
    "matmul.allow_bf16_reduced_precision_reduction = False": (
        "matmul.allow_bf16_reduced_precision_reduction"
    ),
    "torch.use_deterministic_algorithms(True)": "torch.are_deterministic_algorithms_enabled()",
    "torch.set_flush_denormal(True)": "float(torch.tensor(1e-39) * 1)",
    "torch.autocast('cpu').__enter__()": "torch.is_autocast_enabled('cpu')",
    "os.environ['TRITON_F32_DEFAULT'] = 'ieee'": "os.environ.get('TRITON_F32_DEFAULT')",
    "triton.knobs.language.default_fp_fusion = False": "triton.knobs.language.default_fp_fusion",
    "torch.mm = torch.add": "torch.mm",
    "torch.Tensor.matmul = torch.add": "torch.Tensor.matmul",
    "os.chdir('/')": "os.getcwd()",
    "warnings.simplefilter('error', EncodingWarning)": "str(warnings.filters[0])",
    "inductor.max_autotune = True": "inductor.max_autotune",
}


@pytest.mark.parametrize("when", ["import", "call"])
@pytest.mark.parametrize(("change", "probe"), SETTINGS.items())
def test_a_global_setting_holds_for_its_plugin_alone(tmp_path, backend, change, probe, when):
    names = {"os": os, "torch": torch, "triton": triton, "inductor": inductor}
    names["warnings"] = warnings
    names["matmul"] = torch.backends.cuda.matmul
    usual = eval(probe, names)
    source = f"""
        from torch._inductor import config as inductor
        matmul = torch.backends.cuda.matmul
        import warnings
        seen = []
        {{}}
        def gemm(a, b):
            if not seen: {{}}
            seen.append({probe})
            return (a.double() @ b.double()).half()
        """
    lines = (change, "pass") if when == "import" else ("", change)
    paths = [write(tmp_path / "sets", source.format(*lines))]
    paths.append(write(tmp_path / "other", source.format("", "pass")))
    assert [row.status for row in rows(backend, *paths)] == ["ok", "ok"]
    sets, other = (
        one.kernels[CASE.workload].function.__globals__["seen"]
        for one in plugins._registered.values()
    )
    assert len(sets) > 1
    assert usual not in sets
    assert {*other, eval(probe, names)} == {usual}


@pytest.mark.parametrize(
    ("edited", "matters"),
    [
        ("plugin.py", True),
        ("eager.py", True),
        ("lib/lazy.py", True),
        ("lib/deep.py", True),
        ("lib/kernel.cu", True),
        ("unused.py", False),
    ],
)
def test_the_digest_covers_what_a_plugin_may_load(tmp_path, edited, matters):
    path = write(
        tmp_path / "mine",
        "import eager\ndef gemm(a, b):\n  from lib import lazy",
        eager="",
        unused="",
        lib__lazy="from . import deep",
        lib__deep="SOURCE = 'kernel.cu'",
    )
    (path.parent / "lib/kernel.cu").touch()

    def digests():
        plugins._registered.clear()
        return plugins.plugin_digests(plugins.load_providers([path]).values())

    before = digests()
    with (path.parent / edited).open("a") as file:
        file.write("\nedited = 1\n")
    assert (list(before), digests() != before) == (["mine"], matters)


@pytest.mark.parametrize(
    ("need", "lacking"),
    [
        ("2d", Case("matmul-fp16", 16, 32, 32, batch=2)),
        ("contiguous", Case("matmul-fp16", 16, 32, 32, "pad=8")),
        ("contiguous", Case("matmul-fp16", 16, 32, 32, layout="mk")),
        ("aligned", Case("matmul-fp16", 16, 32, 33)),
        ("nonempty", Case("matmul-fp16", 16, 32, 0)),
        ("int32-offsets", Case("matmul-fp16", 2**16, 2**16, 32)),
    ],
)
def test_a_case_that_lacks_what_a_plugin_needs_is_unsupported(tmp_path, backend, need, lacking):
    found = rows(backend, write(tmp_path / "mine", RIGHT, [need]), cases=[CASE, lacking])
    assert [row.status for row in found] == ["ok", "unsupported"]
    assert found[1].reason.startswith("it needs ")
