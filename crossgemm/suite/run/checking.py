"""The gate on the edge cases, with no timing, and what there is to say about it."""

from collections import Counter
from collections.abc import Callable, Sequence

from crossgemm.results.reports.labels import brief
from crossgemm.results.reports.render import escape
from crossgemm.results.schema import FAILURES
from crossgemm.suite.processes.supervisor import Supervisor


def check_edges(
    supervisor: Supervisor, workloads: Sequence[str], show: Callable[[str], None]
) -> bool:
    """Shows each failure as it comes, and last a line of counts. Returns whether all is well."""
    counts: Counter[str] = Counter()
    declined: Counter[str] = Counter()  # listed once each, or they would bury the failures
    device, progress = supervisor.device.environment().device, supervisor.progress
    cases = supervisor.device.plan_edge_cases(workloads)
    supervisor.compile_ahead(cases)
    for planned in progress.track(cases, "checking", len(cases), lambda one: one.case.label):
        case = planned.case
        for row in supervisor.measure(planned).rows:
            counts[row.status] += 1
            if row.status == "unsupported":
                declined[f"{row.provider}: {row.reason}"] += 1
            elif row.status != "ok":
                who = row.provider + (f" ({row.implementation})" if row.implementation else "")
                line = f"{row.status}: {who} on {brief(case.label)} ({case.name}): {row.reason}"
                for text in (line, *(f"  also {note}" for note in row.notes)):
                    show(escape(text, "table"))
    for reason, count in declined.items():
        show(escape(f"unsupported ({count} of the cases): {reason}", "table"))
    show(f"{device.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    return not any(counts[status] for status in FAILURES)
