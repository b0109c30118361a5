"""Column expressions: safe names, and the JVM's half of the wire format."""

from __future__ import annotations

from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._values import names
from gce_spark._values.keys import unsupported
from gce_spark._values.wire import NULL, SEPARATOR, Wire

_PRINTED_AS_KEYS = (
    T.StringType,
    T.CharType,
    T.VarcharType,
    T.IntegralType,
    T.BooleanType,
    T.DateType,
    T.NullType,
)
_PARSED = (T.FractionalType, T.TimestampType, T.TimestampNTZType)


def quoted(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def column(name: str) -> Column:
    """The column of exactly this name, whatever dots or backticks it holds."""
    return F.col(quoted(name))


def wire_of(df: DataFrame, columns: Sequence[str]) -> Wire:
    schema = df.schema
    fields = [schema.fields[names.position(name, schema.names)] for name in columns]
    for field in fields:
        if not isinstance(field.dataType, _PRINTED_AS_KEYS + _PARSED):
            raise unsupported(field.name, field.dataType.simpleString()[:80])
    return Wire(tuple(f.name for f in fields), tuple(map(_type_name, fields)))


def printed(wire: Wire) -> list[Column]:
    """Each column as text that loses nothing and owes nothing to the session's time zone."""

    def exact(name: str, kind: str) -> Column:
        if kind == "timestamp":
            return F.unix_micros(column(name))
        if kind == "char":  # Its padding is the type's, and not the value's.
            return F.rtrim(column(name))
        return column(name).cast("double") if kind == "float" else column(name)

    return [exact(*field).cast("string") for field in zip(wire.columns, wire.types, strict=True)]


def joined(wire: Wire) -> Column:
    """One byte string a row, which `Wire.split` takes apart."""
    separator, null = (F.expr(f"CAST(X'{marker.hex()}' AS STRING)") for marker in (SEPARATOR, NULL))
    cells = [F.coalesce(text, null) for text in printed(wire)]
    return F.call_function("concat_ws", separator, *cells).cast("binary")


def is_garbled(text: Column) -> Column:
    """Bytes that are not UTF-8 do not survive the way through a Java string."""
    return text.rlike("\ufffd") & (F.regexp_replace(text, r"\A", "") != text)


def _type_name(field: T.StructField) -> str:
    declared = field.metadata.get("__CHAR_VARCHAR_TYPE_STRING", "")
    return "char" if declared.startswith("char(") else field.dataType.typeName()


def verbatim(spark: SparkSession, sql: str) -> str:
    """SQL that Spark parses as it stands. It would otherwise put a setting in place of `${x}`."""
    if "${" not in sql or str(spark.conf.get("spark.sql.variable.substitute")).lower() != "true":
        return sql
    return sql.replace("${", "$${gce_spark.nothing}{")  # What is substituted is not read again.
