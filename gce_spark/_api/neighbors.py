"""neighbors."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pandas as pd
from typing_extensions import Unpack

from gce_spark._api.counts import Counts
from gce_spark._api.exporting import write_table
from gce_spark._api.loading import CountsLike, ModelLike, open_counts, open_model
from gce_spark._counts.record import CountsRecord
from gce_spark._host.progress import stage
from gce_spark._inspect.neighbors import add_names, similar, together
from gce_spark._inspect.reading_labels import Labels, read_labels
from gce_spark._options.calls import ForNeighbors
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import NeighborsOptions
from gce_spark._options.resolving import resolve_options
from gce_spark._values import names
from gce_spark.errors import SettingsError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


@lists_options(ForNeighbors)
def neighbors(
    model: ModelLike | CountsLike,
    column: str,
    *,
    output: str | os.PathLike[str] | None = None,
    labels: Labels | None = None,
    spark: SparkSession | None = None,
    **options: Unpack[NeighborsOptions],
) -> pd.DataFrame:
    """Every value's k neighbours in its own column: value, rank (from 1), neighbor, score.

    Relation "similar" takes a Model, and scores by cosine. "together" takes Counts made with
    `group_by` or of an array, adds the columns count, confidence and lift, and scores by the one
    in `rank_by`. `labels` names the values, as for `inspect`, in the columns value_label and
    neighbor_label. `output` is a Delta or Parquet table to write.

    Example:
        gce.neighbors(model, "sku", k=5, min_count=20)
        gce.neighbors(counts, "sku", rank_by="confidence", labels={"sku": {1042: "whole milk"}})
    """
    if isinstance(model, Counts) and not options.get("relation"):
        options["relation"] = "together"
    with resolve_options(ForNeighbors, options) as settings:
        idle = ["min_together", "rank_by"] if settings.relation == "similar" else ["search"]
        for name in settings.model_fields_set & {*idle, *(() if output else ("mode", "format"))}:
            raise SettingsError(f"{name} has no say in this call. Drop it.")
        opener = open_model if settings.relation == "similar" else open_counts
        record = opener(model)  # type: ignore[arg-type]
        value_names = read_labels(labels, record.vocabularies, column)
        with stage("Finding neighbours") as update:
            if isinstance(record, CountsRecord):
                table = together(record, column, settings)
            else:
                table = similar(record, column, settings, update)
        if labels is not None:
            table = add_names(table, names.resolve([column], record.columns)[0], value_names)
        if output is not None:
            write_table(table, output, spark, settings, {"model_id": record.id})
        return table.to_pandas()
