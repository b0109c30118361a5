"""gce-spark diff"""

from __future__ import annotations

import json

import gce_spark as gce
from gce_spark._api.loading import as_model
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._options.groups import (
    Aligning,
)


def execute(run: Run) -> None:
    """Show the values that model B added and lost, and how far the shared ones moved."""
    a, b = as_model(str(run.job.a)), as_model(str(run.job.b))
    table, same = gce.diff(a, b, **run.options(Aligning)), a.space_id == b.space_id
    run.report |= {"same_space": same, "diff": json.loads(table.to_json(orient="records"))}
    show(table.to_string(index=False, float_format="{:.3f}".format))
    show("\nThey share a space." if same else "\nTheir spaces differ: do not mix their vectors.")
