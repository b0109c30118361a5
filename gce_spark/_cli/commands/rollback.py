"""gce-spark rollback"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.loading import as_model
from gce_spark._cli.context import Run


def execute(run: Run) -> None:
    """Make an earlier version of a model the current one."""
    gce.rollback(str(run.job.model), str(run.job.version))
    run.report["model"] = run.identity(as_model(str(run.job.model)))
