"""neighbors."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pandas as pd
from typing_extensions import Unpack

from gce_spark._api.counts import Counts
from gce_spark._api.exporting import write_table
from gce_spark._api.loading import CountsLike, ModelLike, open_counts, open_model
from gce_spark._host.progress import stage
from gce_spark._inspect.neighbors import similar, together
from gce_spark._options.calls import ForNeighbors
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import NeighborsOptions
from gce_spark._options.resolving import resolve_options
from gce_spark.errors import SettingsError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@lists_options(ForNeighbors)
def neighbors(
    model: ModelLike | CountsLike,
    column: str,
    *,
    output: str | os.PathLike[str] | None = None,
    spark: SparkSession | None = None,
    **options: Unpack[NeighborsOptions],
) -> pd.DataFrame:
    """Every value's k neighbours in its own column: value, rank (from 1), neighbor, score.

    Relation "similar" takes a Model, and scores by cosine. "together" takes Counts made with
    `group_by` or of an array, and scores by lift. `output` is a Delta or Parquet table to write.

    Example:
        gce.neighbors(model, "sku", k=5, min_count=20)
    """
    if isinstance(model, Counts) and not options.get("relation"):
        options["relation"] = "together"
    with resolve_options(ForNeighbors, options) as settings:
        idle = ["min_together" if settings.relation == "similar" else "search"]
        for name in settings.model_fields_set & {*idle, *(() if output else ("mode", "format"))}:
            raise SettingsError(f"{name} has no say in this call. Drop it.")
        with stage("Finding neighbours") as update:
            if settings.relation == "similar":
                record = open_model(model)  # type: ignore[arg-type]
                table, source = similar(record, column, settings, update), record.id
            else:
                counts = open_counts(model)  # type: ignore[arg-type]
                table, source = together(counts, column, settings), counts.id
        if output is not None:
            write_table(table, output, spark, settings, {"model_id": source})
        return table.to_pandas()
