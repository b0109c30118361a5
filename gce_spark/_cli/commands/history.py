"""gce-spark history"""

from __future__ import annotations

import json

import gce_spark as gce
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show


def execute(run: Run) -> None:
    """List the versions in a model's folder."""
    table = gce.history(str(run.job.model))
    run.report["history"] = json.loads(table.to_json(orient="records", date_format="iso"))
    show(table.to_string(index=False, na_rep=""))
