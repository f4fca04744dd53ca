"""Which grouped workload runs a model's experts in each format. Runs and reports both ask."""

from collections.abc import Mapping

from crossgemm.specs import ALL_FORMATS, Case

# The other formats have no grouped kernel.
_GROUPED: dict[str, tuple[str, dict[str, str]]] = {
    "matmul-bf16": ("moe-bf16", {"dtype": "bf16", "weights": "16bit"}),
    "matmul-fp16": ("moe-bf16", {"dtype": "fp16", "weights": "16bit"}),
    "fp8-block": ("moe-fp8", {}),
    **{name: ("moe-bf16", {"weights": name}) for name, one in ALL_FORMATS.items() if one.packed},
}
_SHARED_OPTIONS = ("dtype", "view", "pad")


def grouped_form(workload: str, options: Mapping[str, str]) -> tuple[str, dict[str, str]] | None:
    """The grouped workload with the same operands, and the options that make them the same."""
    if workload not in _GROUPED:
        return None
    grouped, own = _GROUPED[workload]
    return grouped, {key: options[key] for key in _SHARED_OPTIONS if key in options} | own


def is_grouped_form(case: Case, dense: Case) -> bool:
    form = grouped_form(dense.workload, dense.options)
    return bool(form and case.workload == form[0] and form[1].items() <= case.options.items())
