"""Samples of a Spark frame, and ids for its rows, which do not depend on the rows' order."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._counts.record import no_rows
from gce_spark._spark.columns import column, join_cells, row_format_of
from gce_spark._spark.runtime.shipping import ship_package, to_arrow
from gce_spark._values.row_format import RowFormat
from gce_spark._values.row_ids import ROW_ID, first_ids

_MOST_CELLS = 20_000_000  # Keeps a wide table's sample under Spark's default maxResultSize.
_PRIORITIES = pa.schema({"row": pa.binary(), "priority": pa.float64()})

# This module's annotations stay live, since Spark reads a UDF's kind from them.

_SORTABLE = (T.StringType, T.NumericType, T.DateType, T.TimestampType, T.TimestampNTZType)


def sample(df: DataFrame, total: int, columns: Sequence[str], most: int, seed: int) -> pd.DataFrame:
    """All the rows, or else `most` of them, the same ones in any order and partitioning.

    Each distinct row draws a number u from its hash. Its n copies then have the priorities u / n,
    (u + 1) / n and so on, and the rows with the lowest are taken.
    """
    row_format, most = row_format_of(df, columns), min(most, _MOST_CELLS // len(columns))
    rows = df.select(join_cells(row_format).alias("row"))
    if total <= most:
        return _keys(_collect(rows), row_format)
    share, draw = (most + 5 * most**0.5) / total, F.xxhash64("row", F.lit(seed)) / 2.0**64 + 0.5

    def lowest(candidates: DataFrame, priority: Column) -> pa.Table:
        table = to_arrow(candidates.select("row", priority.alias("priority")), _PRIORITIES)
        return table.sort_by([("priority", "ascending"), ("row", "ascending")])[:most]

    # If that is enough, then hardly any row repeats, and the table need not be shuffled.
    table = lowest(rows.where(draw < share).distinct(), draw)
    if len(table) < most:
        counted = rows.groupBy("row").count().withColumn("last", F.col("count") * share - draw)
        numbers = F.explode(F.sequence(F.lit(0), F.floor("last"))).alias("number")
        copies = counted.where("last >= 0").select("row", "count", numbers)
        table = lowest(copies, (draw + F.col("number")) / F.col("count"))
    return _keys(table, row_format)


def head(df: DataFrame, columns: Sequence[str], most: int) -> pd.DataFrame:
    row_format, first = (
        row_format_of(df, columns),
        df.limit(min(most, _MOST_CELLS // 10 // len(columns))),
    )
    return _keys(_collect(first.select(join_cells(row_format).alias("row"))), row_format)


def count_distinct(df: DataFrame, columns: Sequence[str]) -> dict[str, tuple[int, int]]:
    """Each column's distinct values, to within a percent or two, and its filled rows."""
    sizes = (F.array(F.approx_count_distinct(c, 0.02), F.count(c)) for c in map(column, columns))
    return dict(zip(columns, map(tuple, df.select(*sizes).collect()[0]), strict=True))


def _collect(rows: DataFrame) -> pa.Table:
    return to_arrow(rows, pa.schema({"row": pa.binary()}))


def _keys(table: pa.Table, row_format: RowFormat) -> pd.DataFrame:
    if not len(table):
        raise no_rows()
    chunks = [
        [np.array(cells.keys, object)[cells.codes] for cells in row_format.split(chunk)]
        for chunk in filter(len, table["row"].chunks)
    ]
    columns = map(np.concatenate, zip(*chunks, strict=True))
    return pd.DataFrame(dict(zip(row_format.columns, columns, strict=True)), dtype=object)


def with_row_ids(
    df: DataFrame, columns: Sequence[str], salt: int, kept: Sequence[str]
) -> DataFrame:
    """Equal rows are put in order by their `kept` columns, so that each run numbers them alike."""
    ship_package(df.sparkSession)
    row_format = row_format_of(df, columns)

    def first(joined: pd.Series) -> pd.Series:
        cells = row_format.split(pa.array(joined, pa.large_binary()))
        return pd.Series(first_ids(row_format.columns, cells, salt))

    fields = (field for field in df.schema.fields if isinstance(field.dataType, _SORTABLE))
    others = {*kept} - {*row_format.columns}
    order = [column(field.name) for field in fields if field.name in others] or [F.col(ROW_ID)]
    number = F.row_number().over(Window.partitionBy(ROW_ID).orderBy(*order)) - 1
    hashed = df.withColumn(ROW_ID, F.pandas_udf(first, T.LongType())(join_cells(row_format)))  # type: ignore[call-overload]
    return hashed.withColumn(ROW_ID, F.col(ROW_ID) + number)
