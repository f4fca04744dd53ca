"""crossgemm doctor"""

from dataclasses import asdict

import typer

from crossgemm.cli.options import Backend


def command(context: typer.Context, backend: Backend = "") -> None:
    """Say what is installed, which device is found, and what will run on it."""
    import pandas as pd

    from crossgemm.backends.chips import core_name
    from crossgemm.cli.running import supervisor_of
    from crossgemm.results.reports.render import render_document
    from crossgemm.results.schema import FAILURES
    from crossgemm.results.summary import workload_label
    from crossgemm.suite.rivals.catalogue import RIVALS, find, how_to_get
    from crossgemm.suite.run.loop import INTERPRETER_NOTICE
    from crossgemm.suite.shapes.shape import Shape, for_family
    from crossgemm.tuned.store import cache_folder

    with supervisor_of(
        context, providers=("triton", "native", "vendor"), timed=False
    ) as supervisor:
        device, software, timer, _ = supervisor.device.environment()
        described = {"device": device.name}
        if timer != "none":
            names = {"cores": f"{core_name(device)}s"}
            described = {names.get(key, key): value for key, value in asdict(device).items()}
        facts = described | software | supervisor.device.telemetry()
        findings = supervisor.device.diagnosis()
        shapes = [
            *for_family("gemm", [Shape(32, 128, 512)]),
            *for_family("swiglu", [Shape(32, 256, 512)]),
            *for_family("moe", [Shape(32, 128, 128, experts=2)]),
            *for_family("activation", [Shape(32, 256, 0)]),
        ]
        trials = [supervisor.measure(one) for one in supervisor.device.plan(shapes, (), "")]
    facts |= {"timer": timer, "tuning cache": cache_folder()}
    outcomes = [
        (
            workload_label(trial.case.workload, trial.case.variant),
            row.provider,
            row.status,
            row.reason or row.implementation,
        )
        for trial in trials
        for row in trial.rows
    ]
    rivals = [
        (name, found.version if (found := find(name)) else "no", "" if found else how_to_get(name))
        for name in RIVALS
    ]
    print(
        render_document(
            [
                *([INTERPRETER_NOTICE] if timer == "none" else []),
                findings,
                pd.DataFrame(
                    [(name, str(value)) for name, value in facts.items()], columns=["", ""]
                ),
                pd.DataFrame(rivals, columns=["open rival", "installed", "how to get it"]),
                pd.DataFrame(
                    outcomes, columns=["small trial", "provider", "status", "what ran, or why not"]
                ),
            ],
            "table",
        )
    )
    if any(status in FAILURES for _, _, status, _ in outcomes):
        raise typer.Exit(1)
