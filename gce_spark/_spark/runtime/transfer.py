"""Tables between Spark and the driver's Python, through Arrow."""

from __future__ import annotations

import uuid

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from gce_spark._spark.runtime.session import is_local, scratch, version_of


def to_arrow(df: DataFrame, schema: pa.Schema) -> pa.Table:
    """Collect through Arrow, whatever the session's version and settings."""
    if hasattr(type(df), "toArrow"):
        table = df.toArrow()
    elif hasattr(type(df), "_collect_as_arrow"):  # Classic Spark 3.5
        batches = df._collect_as_arrow()  # type: ignore[operator]
        table = pa.Table.from_batches(batches) if batches else schema.empty_table()
    else:  # Spark Connect 3.5
        table = pa.Table.from_pandas(df.toPandas(), schema, preserve_index=False)
    return table.cast(schema)


def to_spark(spark: SparkSession, table: pa.Table) -> DataFrame:
    if is_local(spark):  # Much faster than a relation that travels in the plan.
        path = scratch() / f"{uuid.uuid4().hex}.parquet"
        pq.write_table(table, path, row_group_size=50_000)
        return spark.read.parquet(f"file:{path}")
    schema = from_arrow_schema(table.schema, prefer_timestamp_ntz=True)
    if version_of(spark) >= (4, 0):
        return spark.createDataFrame(table, schema)
    rows = zip(*(column.to_pylist() for column in table.columns), strict=True)
    return spark.createDataFrame(list(rows), schema)
