"""crossgemm doctor"""

from dataclasses import asdict

from crossgemm.cli.options import Backend


def command(backend: Backend = "") -> None:
    """Say what is installed, which device is found, and what will run on it."""
    import pandas as pd
    import typer

    from crossgemm.results.render import render_document
    from crossgemm.results.schema import FAILURES
    from crossgemm.suite.processes.supervisor import Supervisor
    from crossgemm.suite.progress import Progress
    from crossgemm.suite.runner import INTERPRETER_NOTICE
    from crossgemm.suite.settings import Settings
    from crossgemm.suite.shapes.shape import Shape
    from crossgemm.tuned.store import cache_folder

    settings = Settings(providers=("triton", "native", "vendor"), timed=False, backend=backend)
    with Supervisor(settings, Progress()) as supervisor:
        device, software, timer = supervisor.ask("environment")
        described = {"device": device.name} if timer == "none" else asdict(device)
        facts = described | software | supervisor.ask("telemetry")
        findings = supervisor.ask("diagnosis")
        trials = [
            supervisor.measure(one) for one in supervisor.ask("plan", [Shape(32, 128, 512)], (), "")
        ]
    facts |= {"timer": timer, "tuning cache": cache_folder()}
    outcomes = [
        (
            f"{trial.case.workload} {trial.case.variant}".strip(),
            row.provider,
            row.status,
            row.reason or row.implementation,
        )
        for trial in trials
        for row in trial.rows
    ]
    print(
        render_document(
            [
                *([INTERPRETER_NOTICE] if timer == "none" else []),
                findings,
                pd.DataFrame(
                    [(name, str(value)) for name, value in facts.items()], columns=["", ""]
                ),
                pd.DataFrame(
                    outcomes, columns=["small trial", "provider", "status", "what ran, or why not"]
                ),
            ],
            "table",
        )
    )
    if any(status in FAILURES for _, _, status, _ in outcomes):
        raise typer.Exit(1)
