"""gce-spark fit"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.training import check_fit
from gce_spark._cli.context import Run
from gce_spark._cli.models import check_folder, report_stages, save_and_report
from gce_spark._host.progress import timings
from gce_spark._options.calls import ForFit
from gce_spark._options.groups import (
    Counting,
    Training,
)


def execute(run: Run) -> None:
    """Count and train."""
    check_fit(run.settings(ForFit), run.job.start is not None)
    check_folder(run)
    df = run.read()
    with timings() as seconds:
        model = gce.fit(df, run.job.columns, start=run.job.start, **run.options(Counting, Training))
    report_stages(run, seconds)
    save_and_report(run, model)
