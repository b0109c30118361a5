"""diff, export and inspect: what can be done with a model alone."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from gce_spark._api import frames
from gce_spark._api.counting import any_session
from gce_spark._core import formats, storage
from gce_spark._core.loading import ModelLike, as_model
from gce_spark._core.model import Model
from gce_spark._html.page import render
from gce_spark._html.text import describe
from gce_spark._learn.comparison import compare
from gce_spark._settings import Exporting, Writing, build
from gce_spark.errors import StorageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def diff(a: ModelLike, b: ModelLike) -> pd.DataFrame:
    """For each column, the values that `b` added and lost, and how far the shared ones moved.

    Shifts are Euclidean distances, with no alignment: they are what a downstream model would see.
    """
    return compare(as_model(a), as_model(b))


def inspect(model: ModelLike, *, html: str | os.PathLike[str] | None = None) -> str:
    """Describe a model in text. With `html`, also write a self-contained page to that file."""
    model = as_model(model)
    if html is not None:
        storage.write_file(html, render(model).encode())
    return describe(model)


def export(
    model: ModelLike,
    output: str | os.PathLike[str],
    *,
    spark: SparkSession | None = None,
    **options: Any,
) -> None:
    """Write the lookup table for SQL joins: column, kind, value, count, vector.

    Every column has a row of kind `missing` and one of kind `unseen`. Parquet needs no Spark.

    Options: format (delta or parquet), mode (error or overwrite).
    """
    with frames.accepting(options, Exporting):
        model, settings = as_model(model), build(Exporting, options)
        table = formats.export_table(model._vocabularies, model._lookup.matrices)
        table = table.replace_schema_metadata(_identity(model))
        if export_format(output, settings) == "parquet":
            if settings.mode == "error" and storage.exists(output):
                raise _exists(output)
            sink = pa.BufferOutputStream()
            pq.write_table(table, sink, compression="zstd")
            storage.write_file(output, sink.getvalue())
            return
        spark = spark or any_session(output)
        from gce_spark._spark import failures, guards, places, transfer, writing

        with failures.explained(f"Writing {output}"):
            df = transfer.to_spark(spark, table)
            target = guards.look_at(df, places.output_place(spark, output))
            if target.table and settings.mode == "error":
                raise _exists(output)
            writing.commit(df, target, Writing(mode="overwrite", partition_by=[]), _identity(model))


def export_format(output: str | os.PathLike[str], settings: Exporting) -> str:
    return settings.format or ("parquet" if str(output).lower().endswith(".parquet") else "delta")


def _identity(model: Model) -> dict[str, str]:
    return {"model_id": model.id, "space_id": model.space_id}


def _exists(output: str | os.PathLike[str]) -> StorageError:
    return StorageError(f"{output} exists. Replace it with --mode overwrite, or choose another.")
