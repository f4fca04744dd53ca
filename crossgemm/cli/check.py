"""crossgemm check"""

from functools import partial

import typer

from crossgemm.cli import options


def command(
    context: typer.Context,
    workload: options.Workloads = None,
    provider: options.Providers = None,
    plugin: options.Plugins = None,
    all_configs: options.AllConfigs = False,
    backend: options.Backend = "",
    timeout: options.Timeout = 300,
    require_gpu: options.RequireGpu = False,
) -> None:
    """Check correctness alone, over the inputs that break GEMM kernels."""
    from crossgemm.cli.running import supervisor_of
    from crossgemm.suite.run.checking import check_edges

    with supervisor_of(context, timed=False, every_config=all_configs) as supervisor:
        show = partial(print, flush=True)
        if not check_edges(supervisor, options.names(workload, "--workload"), show):
            raise typer.Exit(1)
