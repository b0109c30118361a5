"""gce-spark neighbors"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.exporting import export_format
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._options.groups import (
    Exporting,
    NeighborSearch,
)


def execute(run: Run) -> None:
    """List every value's nearest neighbours, or with counts those most often with it."""
    output, options = run.job.output, run.options(NeighborSearch, Exporting)
    as_delta = output is not None and export_format(output, run.settings(Exporting)) == "delta"
    found = gce.load(str(run.job.model), version=run.job.version)
    spark = run.spark if as_delta else None
    with run.timed("neighbors"):
        table = gce.neighbors(
            found, str(run.job.column), output=output, labels=run.job.labels, spark=spark, **options
        )
    run.report["neighbors"] = len(table)
    if output is None:
        show(table.fillna("").to_string(index=False, max_rows=60))
    else:
        run.report["exported"] = output
