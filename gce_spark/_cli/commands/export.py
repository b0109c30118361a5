"""gce-spark export"""

from __future__ import annotations

import gce_spark as gce
from gce_spark._api.exporting import export_format
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._options.groups import (
    Exporting,
    LookupTable,
)


def execute(run: Run) -> None:
    """Write a model's lookup table as Delta or Parquet, for SQL joins."""
    model, output, options = (
        run.model(),
        str(run.job.output),
        run.options(Exporting, LookupTable),
    )
    as_delta = export_format(output, run.settings(Exporting)) == "delta"
    join = gce.export(model, output, spark=run.spark if as_delta else None, **options)
    run.report |= {"exported": output, "join": join}
    show(f"-- With your rows as source_rows, and the export as gce_lookup:\n{join}\n")
