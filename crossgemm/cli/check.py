"""crossgemm check"""

from collections import Counter
from typing import Annotated

import typer

from crossgemm.cli.options import (
    Backend,
    Plugins,
    Providers,
    RequireGpu,
    Timeout,
    Workloads,
    names,
    seconds,
)


def command(
    workload: Workloads = None,
    provider: Providers = None,
    plugin: Plugins = None,
    all_configs: Annotated[
        bool, typer.Option("--all-configs", help="Check every tuning candidate of our kernel.")
    ] = False,
    backend: Backend = "",
    timeout: Timeout = 300,
    require_gpu: RequireGpu = False,
) -> None:
    """Check correctness alone, over the inputs that break GEMM kernels."""
    from crossgemm.results.reports.labels import brief
    from crossgemm.results.reports.render import escape
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.settings import Settings

    settings = Settings(
        names(provider, "--provider"),
        tuple(plugin or ()),
        timed=False,
        every_config=all_configs,
        timeout_s=seconds(timeout),
        backend=backend,
        require_gpu=require_gpu,
    )
    progress = Progress()
    counts: Counter[str] = Counter()
    declined: Counter[str] = Counter()  # listed once each, or they would bury the failures
    with Supervisor(settings, progress) as supervisor:
        device = supervisor.device.environment().device
        cases = supervisor.device.plan_edge_cases(names(workload, "--workload"))
        supervisor.compile_ahead(cases)
        for planned in progress.track(cases, "checking", len(cases), lambda one: one.case.label):
            case = planned.case
            for row in supervisor.measure(planned).rows:
                counts[row.status] += 1
                if row.status == "unsupported":
                    declined[f"{row.provider}: {row.reason}"] += 1
                elif row.status != "ok":
                    who = (
                        f"{row.provider} ({row.implementation})"
                        if row.implementation
                        else row.provider
                    )
                    line = f"{row.status}: {who} on {brief(case.label)} ({case.name}): {row.reason}"
                    for text in (line, *(f"  also {note}" for note in row.notes)):
                        print(escape(text, "table"), flush=True)
    for reason, count in declined.items():
        print(escape(f"unsupported ({count} of the cases): {reason}", "table"))
    print(f"{device.name}: " + ", ".join(f"{count} {status}" for status, count in counts.items()))
    if any(counts[status] for status in FAILURES):
        raise typer.Exit(1)
