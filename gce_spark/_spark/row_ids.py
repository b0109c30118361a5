"""Number the equal rows of a Spark frame. `_values/row_ids.py` says why."""

from collections.abc import Sequence

import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._spark.columns import column, join_cells, wire_of
from gce_spark._spark.runtime.shipping import ship_package
from gce_spark._values.row_ids import ROW_ID, first_ids

# This module's annotations stay live, since Spark reads a UDF's kind from them.

_SORTABLE = (T.StringType, T.NumericType, T.DateType, T.TimestampType, T.TimestampNTZType)


def with_row_ids(
    df: DataFrame, columns: Sequence[str], salt: int, kept: Sequence[str]
) -> DataFrame:
    """Equal rows are put in order by their `kept` columns, so that each run numbers them alike."""
    ship_package(df.sparkSession)
    wire = wire_of(df, columns)

    def first(joined: pd.Series) -> pd.Series:
        cells = wire.split(pa.array(joined, pa.large_binary()))
        return pd.Series(first_ids(wire.columns, cells, salt))

    fields = (field for field in df.schema.fields if isinstance(field.dataType, _SORTABLE))
    order = [column(f.name) for f in fields if f.name in {*kept} - {*wire.columns}] or [ROW_ID]
    number = F.row_number().over(Window.partitionBy(ROW_ID).orderBy(*order)) - 1
    hashed = df.withColumn(ROW_ID, F.pandas_udf(first, T.LongType())(join_cells(wire)))  # type: ignore[call-overload]
    return hashed.withColumn(ROW_ID, F.col(ROW_ID) + number)
