"""gce-spark drift"""

from __future__ import annotations

import json

import gce_spark as gce
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._inspect.drift import VERDICTS
from gce_spark._options.groups import (
    Drifting,
)
from gce_spark.errors import DataCheckError


def execute(run: Run) -> None:
    """Compare new rows or counts with a model, and say whether to keep, extend or refit it."""
    model, rows = run.model(), run.new_rows()
    with run.timed("drift"):
        table = gce.drift(
            rows, model, html=run.job.html, labels=run.job.labels, **run.options(Drifting)
        )
    verdict, reasons = table.attrs["verdict"], table.attrs["reasons"]
    columns = json.loads(table.to_json(orient="records"))
    run.report |= {"verdict": verdict, "drift": columns, "model": run.identity(model)}
    marks = table.pop("label_shift_uncertain").map({True: " (uncertain)", False: ""})
    table["label_shift"] = (
        table["label_shift"].map("{:.3f}".format, na_action="ignore").fillna("").astype(str) + marks
    )
    show(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    if run.job.fail_on in VERDICTS[: VERDICTS.index(verdict) + 1]:
        raise DataCheckError(f"The verdict is {verdict}. {' '.join(reasons)}")
