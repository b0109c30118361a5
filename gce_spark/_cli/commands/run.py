"""gce-spark run"""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack

from gce_spark._api.model import Model
from gce_spark._api.running import check_run, fit_and_write
from gce_spark._cli.context import Run
from gce_spark._cli.models import report_model, report_stages
from gce_spark._host.progress import timings
from gce_spark._options.calls import ForRun


def execute(run: Run) -> None:
    """Count, train and encode."""
    job, settings = run.job, run.settings(ForRun)
    folder, output = str(job.model), str(job.output)
    check_run(job.columns, folder, output, job.start, settings)
    df, writing = run.read(), ExitStack()

    def on_model(model: Model) -> None:
        report_model(run, model)
        report_stages(run, seconds)
        writing.enter_context(run.timed("encode"))

    with timings() as seconds, writing:
        written = fit_and_write(df, job.columns, folder, output, job.start, settings, on_model)
    run.report["output"] = dataclasses.asdict(written)
