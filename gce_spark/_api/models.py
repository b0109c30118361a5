"""diff, export and inspect: what can be done with a model alone."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from typing_extensions import Unpack

from gce_spark._api.counting import any_session
from gce_spark._faces.loading import ModelLike, open_model
from gce_spark._inspect.diff import differences
from gce_spark._inspect.page import render
from gce_spark._inspect.text import describe
from gce_spark._model.exported import export_table
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExport
from gce_spark._options.groups import Exporting, Writing
from gce_spark._options.keywords import ExportOptions
from gce_spark._options.resolving import resolved
from gce_spark._store import files
from gce_spark.errors import StorageError

if TYPE_CHECKING:
    from pyspark.sql import SparkSession


def diff(a: ModelLike, b: ModelLike) -> pd.DataFrame:
    """For each column, the values that `b` added and lost, and how far the shared ones moved.

    Shifts are Euclidean distances, with no alignment: they are what a downstream model would see.
    """
    return differences(open_model(a), open_model(b))


def inspect(model: ModelLike, *, html: str | os.PathLike[str] | None = None) -> str:
    """Describe a model in text. With `html`, also write a self-contained page to that file."""
    record = open_model(model)
    if html is not None:
        files.write_file(html, render(record).encode())
    return describe(record)


def export(
    model: ModelLike,
    output: str | os.PathLike[str],
    *,
    spark: SparkSession | None = None,
    **options: Unpack[ExportOptions],
) -> None:
    """Write the lookup table for SQL joins: column, kind, value, count, vector.

    Every column has a row of kind `missing` and one of kind `unseen`. Parquet needs no Spark.
    """
    with resolved(ForExport, options) as settings:
        record = open_model(model)
        table = export_table(record)
        table = table.replace_schema_metadata(_identity(record))
        if export_format(output, settings) == "parquet":
            if settings.mode == "error" and files.exists(output):
                raise _exists(output)
            sink = pa.BufferOutputStream()
            pq.write_table(table, sink, compression="zstd")
            files.write_file(output, sink.getvalue())
            return
        spark = spark or any_session(output)
        from gce_spark._spark.addresses import output_address
        from gce_spark._spark.delta.commit import commit
        from gce_spark._spark.delta.plan import plan_write
        from gce_spark._spark.runtime import failures, transfer

        with failures.explained(f"Writing {output}"):
            df = transfer.to_spark(spark, table)
            whole = Writing(mode="overwrite", partition_by=[])
            plan = plan_write(df, output_address(spark, output), whole)
            if plan.table and settings.mode == "error":
                raise _exists(output)
            commit(df, plan, _identity(record))


def export_format(output: str | os.PathLike[str], settings: Exporting) -> str:
    return settings.format or ("parquet" if str(output).lower().endswith(".parquet") else "delta")


def _identity(model: ModelRecord) -> dict[str, str]:
    return {"model_id": model.id, "space_id": model.space_id}


def _exists(output: str | os.PathLike[str]) -> StorageError:
    return StorageError(f"{output} exists. Replace it with --mode overwrite, or choose another.")
