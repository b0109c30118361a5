"""gce-spark evaluate"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.evaluating import checked_evaluation
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._options.calls import ForEvaluate
from gce_spark._options.groups import (
    Counting,
    Evaluating,
    Training,
)


def execute(run: Run) -> None:
    """Compare embeddings with the usual encodings, and with random vectors."""
    options = run.options(Counting, Training, Evaluating)
    checked_evaluation(run.settings(ForEvaluate))
    df = run.read()
    with run.timed("evaluate"):
        evaluation = gce.evaluate(df, run.job.columns, **options)
    run.report["evaluation"] = evaluation.to_dict()
    show(evaluation)
