"""Column expressions: safe names, and the JVM's half of the row format."""

from __future__ import annotations

import json
from collections.abc import Container, Mapping, Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._values import names
from gce_spark._values.keys import unsupported_type_error
from gce_spark._values.numbers import Decimals, Edges
from gce_spark._values.row_format import ELEMENT_SEPARATOR, NULL, SEPARATOR, RowFormat

_PRINTED_AS_KEYS = (
    T.StringType,
    T.CharType,
    T.VarcharType,
    T.IntegralType,
    T.BooleanType,
    T.DateType,
    T.NullType,
)
_EDGES, _DECIMAL = "gce_spark.edges", "gce_spark.decimal"
_PARSED = (T.FractionalType, T.TimestampType, T.TimestampNTZType)


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    """The column of exactly this name, whatever dots or backticks it holds."""
    return F.col(quote_name(name))


def row_format_of(df: DataFrame, columns: Sequence[str], bags: Container[str] = ()) -> RowFormat:
    """The columns named in `bags` may hold arrays."""
    schema = df.schema
    fields = [schema.fields[names.position(name, schema.names)] for name in columns]
    types, arrays = [], set()
    for at, field in enumerate(fields):
        kind = field.dataType
        if isinstance(kind, T.ArrayType) and columns[at] in bags:
            kind = kind.elementType
            arrays.add(at)
        if not isinstance(kind, _PRINTED_AS_KEYS + _PARSED):
            raise unsupported_type_error(field.name, field.dataType.simpleString()[:80])
        is_char = "char(" in field.metadata.get("__CHAR_VARCHAR_TYPE_STRING", "").replace(
            "varchar", ""
        )
        types.append("char" if is_char else kind.typeName())
    edges = {
        at: tuple(json.loads(f.metadata[_EDGES]))
        for at, f in enumerate(fields)
        if _EDGES in f.metadata
    }
    decimals = {f.name.lower(): f.metadata[_DECIMAL] for f in fields if _DECIMAL in f.metadata}
    return RowFormat(
        tuple(f.name for f in fields), tuple(types), frozenset(arrays), edges, decimals=decimals
    )


def with_bins(df: DataFrame, edges: Mapping[str, Edges]) -> DataFrame:
    return _marked(df, _EDGES, {name: json.dumps(found) for name, found in edges.items()})


def with_decimals(df: DataFrame, decimals: Decimals) -> DataFrame:
    found = {name: decimals[name.lower()] for name in df.columns if name.lower() in decimals}
    return _marked(df, _DECIMAL, found)


def _marked(df: DataFrame, key: str, marks: Mapping[str, str]) -> DataFrame:
    """Every row format of the frame then reads these columns as their marks say."""
    for name, mark in marks.items():
        metadata = df.schema[name].metadata | {key: mark}
        df = df.withColumn(name, column(name).alias(name, metadata=metadata))
    return df


def examples_of(df: DataFrame, columns: Sequence[str], exact: int) -> DataFrame:
    """For each column `at`, the `least` and the `most` of its cells of each shape."""
    cells = F.posexplode(
        F.array(*(F.trim(text) for text in print_cells(row_format_of(df, columns))))
    )
    text = F.col("text")
    digits = F.translate(F.substring(text, exact + 1, 2**30), "123456789", "0" * 9)
    found = df.select(cells.alias("at", "text")).where(text.isNotNull())
    shapes = found.groupBy("at", F.substring(text, 1, exact), digits)
    return shapes.agg(F.min(text).alias("least"), F.max(text).alias("most"))


def print_cells(row_format: RowFormat) -> list[Column]:
    """Each column as text that loses nothing and owes nothing to the session's time zone."""

    def exact(kind: str, cell: Column) -> Column:
        if kind == "timestamp":
            cell = F.unix_micros(cell)
        elif kind == "char":  # Its padding is the type's, and not the value's.
            cell = F.rtrim(cell)
        return (cell.cast("double") if kind == "float" else cell).cast("string")

    def bag(kind: str, cells: Column) -> Column:
        elements = F.transform(cells, lambda cell: F.coalesce(exact(kind, cell), _marker(NULL)))
        return F.when(
            F.size(cells) > 0, F.call_function("concat_ws", _marker(ELEMENT_SEPARATOR), elements)
        )

    fields = enumerate(zip(row_format.types, map(column, row_format.columns), strict=True))
    return [(bag if at in row_format.bags else exact)(*field) for at, field in fields]


def join_cells(row_format: RowFormat) -> Column:
    """One byte string a row, which `RowFormat.split` takes apart."""
    separator, null = _marker(SEPARATOR), _marker(NULL)
    cells = [F.coalesce(text, null) for text in print_cells(row_format)]
    joined = F.call_function("concat_ws", separator, *cells).cast("binary")
    return F.concat(column(row_format.prefix[0]), joined) if row_format.prefix else joined


def survives_arrow(schema: T.StructType) -> bool:
    """Whether its rows come back from `mapInArrow` as they went in, on every release."""
    is_plain = all(isinstance(field.dataType, T.AtomicType) for field in schema.fields)
    signs = (":variant", ":interval", " collate")
    return is_plain and not any(sign in schema.simpleString() for sign in signs)


def is_garbled(text: Column) -> Column:
    """Bytes that are not UTF-8 do not survive the way through a Java string."""
    return text.rlike("\ufffd") & (F.regexp_replace(text, r"\A", "") != text)


def verbatim(spark: SparkSession, sql: str) -> str:
    """SQL that Spark parses as it stands."""
    if "${" not in sql or str(spark.conf.get("spark.sql.variable.substitute")).lower() != "true":
        return sql
    return names.escape_substitution(sql)


def _marker(code: bytes) -> Column:
    return F.expr(f"CAST(X'{code.hex()}' AS STRING)")
