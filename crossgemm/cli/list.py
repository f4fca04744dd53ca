"""crossgemm list"""

from crossgemm.cli.options import Plugins


def command(plugin: Plugins = None) -> None:
    """List the workloads, providers, suites and built-in models."""
    import pandas as pd

    from crossgemm.results.reports.render import Heading, render_document
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.progress import Progress
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.shapes.models.builtin import BUILT_IN
    from crossgemm.suite.shapes.suites import SUITES

    with Supervisor(Settings(plugins=tuple(plugin or ())), Progress()) as supervisor:
        workloads, providers, options = supervisor.device.catalogue()
    suites = [(suite.id, len(suite.every_shape), suite.description) for suite in SUITES.values()]
    print(
        render_document(
            [
                pd.DataFrame(workloads, columns=["workload", "variants", "what it is"]),
                Heading("Options of the fused workloads; the suites run each one's first value", 2),
                options,
                pd.DataFrame(providers.items(), columns=["provider", "what runs"]),
                pd.DataFrame(suites, columns=["suite", "shapes", "what it holds"]),
                Heading("Built-in models", 2),
                ", ".join(BUILT_IN),
            ],
            "table",
        )
    )
