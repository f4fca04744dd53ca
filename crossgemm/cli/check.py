"""crossgemm check"""

from functools import partial

import typer

from crossgemm.cli.options import (
    AllConfigs,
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
    all_configs: AllConfigs = False,
    backend: Backend = "",
    timeout: Timeout = 300,
    require_gpu: RequireGpu = False,
) -> None:
    """Check correctness alone, over the inputs that break GEMM kernels."""
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.run.checking import check_edges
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
    with Supervisor(settings, progress) as supervisor:
        show = partial(print, flush=True)
        if not check_edges(supervisor, names(workload, "--workload"), progress, show):
            raise typer.Exit(1)
