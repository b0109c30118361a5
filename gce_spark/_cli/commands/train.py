"""gce-spark train"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._cli.context import Run
from gce_spark._cli.models import check_folder, save_and_report
from gce_spark._options.groups import (
    FeatureOptions,
    FrequencyLimits,
    Training,
)


def execute(run: Run) -> None:
    """Train on saved counts, or on their sum. Starts no Spark."""
    check_folder(run)
    with run.timed("train"):
        model = gce.train(run.job.counts, **run.options(Training, FrequencyLimits, FeatureOptions))
    save_and_report(run, model)
