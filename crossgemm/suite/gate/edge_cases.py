"""Each workload's edges in each of its variants, for `crossgemm check`."""

from collections.abc import Sequence
from dataclasses import replace

from crossgemm.specs import Case, variant_text
from crossgemm.suite.workloads.registry import find_workloads


def edge_cases(workloads: Sequence[str], *, interpreted: bool) -> list[Case]:
    cases = []
    for workload in find_workloads(workloads):
        few, more, more_on_a_gpu, few_on_a_gpu = workload.edges
        if not interpreted:
            few, more = few + few_on_a_gpu, more + more_on_a_gpu
        cases += [
            replace(edge, workload=workload.name, variant=_joined(edge, variant))
            for variant in workload.variants + workload.other_variants
            for edge in ((*few, *more) if variant in workload.variants else few)
        ]
    return list(dict.fromkeys(cases))


def _joined(edge: Case, variant: str) -> str:
    return variant_text(replace(edge, variant=variant).options | edge.options)
