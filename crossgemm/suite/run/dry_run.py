"""What a run would do, and for how long."""

from collections import Counter

import pandas as pd

from crossgemm.results.reports.labels import brief
from crossgemm.results.reports.render import render_document, text_table
from crossgemm.suite.fleet.gpu_worker import choose_gpus
from crossgemm.suite.processes.pool import pool_size
from crossgemm.suite.processes.supervisor import Supervisor
from crossgemm.suite.run.plan import make_plan
from crossgemm.suite.run.progress import Progress
from crossgemm.suite.run.request import Request
from crossgemm.suite.settings import Forecast, PlannedCase
from crossgemm.wording import counted


def describe_run(request: Request, progress: Progress, devices: str | None = None) -> str:
    selection = request.select_shapes()
    with Supervisor(request.settings, progress) as supervisor:
        environment, header, cases, *_ = make_plan(request, selection, supervisor.device, dry=True)
        forecasts, chip = supervisor.device.forecast(cases), supervisor.device.described_chip()
        gpus = 1 if devices is None else len(choose_gpus(devices, supervisor.device)) or 1
    seconds = [one.first_s + one.repeat_s * (request.repeats - 1) for one in forecasts]
    measuring_s = max(sum(seconds) / gpus, max(seconds, default=0))
    compiling_s = sum(one.compile_core_s for one in forecasts) / pool_size()
    runnable = [one for one in forecasts if not one.refusal]
    summary = [
        f"{counted(len(cases), 'case')} of the {header.suite} suite: {len(runnable)} to measure, "
        f"{sum(one.candidates > 0 for one in runnable)} of them with tuning, "
        f"and {len(cases) - len(runnable)} that cannot run.",
        f"Estimate: {duration(measuring_s)} on {counted(gpus, 'GPU')} as fast as "
        f"an H100, beside up to {duration(compiling_s)} of compiling on "
        f"{counted(pool_size(), 'CPU core')}.",
    ]
    if environment.timer == "none":
        summary.append(
            f"No GPU is in use, so these are the providers and configs of the {chip}. "
            "Here the interpreter would verify the small cases and time nothing."
        )
    tables = [_table(cases, forecasts, seconds)] if cases else []
    declined = Counter(reason for one in forecasts for reason in one.declined)
    notes = [f"unsupported ({counted(count, 'case')}): {why}" for why, count in declined.items()]
    return render_document([*tables, *([notes] if notes else []), *summary], "table")


def duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"


def _table(
    cases: list[PlannedCase], forecasts: list[Forecast], seconds: list[float]
) -> pd.DataFrame:
    return text_table(
        [
            {
                "case": brief(planned.case.label),
                "name": planned.case.name,
                "providers": ",".join(forecast.providers),
                "configs to try": str(forecast.candidates or ""),
                "seconds": f"{time_s:.1f}" if time_s else "",
                "cannot run": forecast.refusal,
            }
            for planned, forecast, time_s in zip(cases, forecasts, seconds, strict=True)
        ]
    )
