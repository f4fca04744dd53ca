"""The report's geomean tables, with what each baseline was and what each figure leaves out."""

from collections.abc import Iterable, Iterator

from crossgemm.results.grouping import BANDS, grouped
from crossgemm.results.reports import figures
from crossgemm.results.reports.labels import USUAL_OPTIONS, brief_shape
from crossgemm.results.reports.render import Block, Heading, text_table
from crossgemm.results.result import BEST
from crossgemm.results.summary import Geomean, workload_label


def geomean_blocks(found: list[Geomean]) -> Iterator[Block]:
    for rival, against in grouped(found, lambda geomean: geomean.rival).items():
        listed = [geomean for geomean in against if not geomean.rival_runs_nothing]
        is_price = rival == "triton" and all(g.provider == "native" for g in against)
        over = "the best rival" if rival == BEST else rival
        price = ": the price of portability" if is_price else ""
        yield Heading(f"Geomean speed-up over {over}, by tokens{price}", level=2)
        for is_fused in (False, True):  # one has long labels, the other long shapes
            if lines := [_line(g) for g in listed if (g.workload in USUAL_OPTIONS) == is_fused]:
                yield text_table(lines)
        caveats = dict.fromkeys(f"† {_label(g)}: {g.caveat}" for g in listed if g.caveat)
        notes = [*caveats, *_baselines(listed), *_left_out(listed)]
        if unrivalled := [geomean for geomean in against if geomean.rival_runs_nothing]:
            who = "no rival runs any" if rival == BEST else f"{rival} supports no"
            notes.append(f"{who} case of {_workloads(unrivalled)}")
        if notes:
            yield notes


def _label(geomean: Geomean) -> str:
    return workload_label(geomean.workload, geomean.variant)


def _workloads(found: Iterable[Geomean]) -> str:
    return ", ".join(dict.fromkeys(map(_label, found)))


def _line(geomean: Geomean) -> dict[str, str]:
    worst = geomean.worst
    return {
        "workload": _label(geomean) + (" †" if geomean.caveat else ""),
        "provider": geomean.provider,
        "cases": f"{geomean.cases}/{geomean.cases + sum(geomean.left_out.values())}",
        "all": figures.ratio(geomean.overall),
        **{name: figures.ratio(geomean.by_band.get(name)) for name in BANDS},
        "worst": figures.ratio(worst.speedup) if worst else "",
        "at": brief_shape(geomean.workload, worst.case) if worst else "",
    }


def _baselines(found: list[Geomean]) -> Iterator[str]:
    ran: dict[str, set[str]] = {}  # a provider that takes few cases meets few of the libraries
    for geomean in found:
        ran.setdefault(_label(geomean), set()).update(geomean.rival_ran)
    users = grouped(
        (g for g in found if g.rival_ran), lambda g: " or ".join(sorted(ran[_label(g)]))
    )
    for libraries, own in users.items():
        where = f" for {_workloads(own)}" if len(users) > 1 else ""
        yield f"{own[0].rival} is {libraries}{where}"


def _left_out(found: list[Geomean]) -> Iterator[str]:
    """Providers that lack as many cases of a workload, for the same causes, share a line."""
    providers: dict[tuple[str, str], list[str]] = {}
    for geomean in found:
        if geomean.left_out:
            causes = ", ".join(f"{count} ({cause})" for cause, count in geomean.left_out.items())
            providers.setdefault((_label(geomean), causes), []).append(geomean.provider)
    for (workload, causes), names in providers.items():
        yield f"{workload}, {' and '.join(names)}: left out {causes}"
