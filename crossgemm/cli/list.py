"""crossgemm list"""

import typer

from crossgemm.cli.options import Plugins


def command(context: typer.Context, plugin: Plugins = None) -> None:
    """List the workloads, providers, suites and built-in models."""
    import pandas as pd

    from crossgemm.cli.running import supervisor_of
    from crossgemm.results.reports.render import Heading, render_document
    from crossgemm.suite.shapes.models.builtin import BUILT_IN
    from crossgemm.suite.shapes.suites import SUITES

    with supervisor_of(context) as supervisor:
        workloads, providers, options = supervisor.device.catalogue()
    suites = [(suite.id, len(suite.every_shape), suite.description) for suite in SUITES.values()]
    print(
        render_document(
            [
                pd.DataFrame(workloads, columns=["workload", "variants", "what it is"]),
                Heading("Options of the fused workloads; each one's first value is the default", 2),
                options,
                pd.DataFrame(providers.items(), columns=["provider", "what runs"]),
                pd.DataFrame(suites, columns=["suite", "shapes", "what it holds"]),
                Heading("Built-in models", 2),
                ", ".join(BUILT_IN),
            ],
            "table",
        )
    )
