"""The types that keys came from, by their names in Spark SQL. `export` goes back to them."""

from __future__ import annotations

import pyarrow as pa

from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Vocabulary

TEXT = "string"
ARROW_TYPES = {
    "bigint": pa.int64(),
    "boolean": pa.bool_(),
    "date": pa.date32(),
    "float": pa.float32(),
    "double": pa.float64(),
    "timestamp": pa.timestamp("us", "UTC"),
    "timestamp_ntz": pa.timestamp("us"),
}


def sql_type(kind: pa.DataType) -> str:
    if pa.types.is_dictionary(kind):
        return sql_type(kind.value_type)
    if pa.types.is_decimal(kind) or kind == pa.uint64():
        return "decimal"
    if pa.types.is_integer(kind):
        return "bigint"
    if pa.types.is_timestamp(kind):
        return "timestamp" if kind.tz else "timestamp_ntz"
    return next((name for name, known in ARROW_TYPES.items() if known == kind), TEXT)


def scale_of(vocabulary: Vocabulary) -> int:
    """The most decimal places among a column's keys."""
    return max((len(key.partition(".")[2]) for key in as_list(vocabulary.values)), default=0)
