"""Where the direct engine is safe. Whatever is not known to be is left to Spark's writer."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from gce_spark._options.calls import ForWrite
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.delta.tables import Table, needs_mapping
from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.session import is_connect
from gce_spark._values import names

_DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_DEFAULTS = "spark.databricks.delta.properties.defaults."
# These leave data files as they are, and the transaction sees to them.
_FEATURES = {
    "appendOnly",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "inCommitTimestamp",
}
_PROPERTIES = re.compile(
    r"(?i)delta\.(appendOnly|\w+RetentionDuration|checkpoint.*|enableExpiredLogCleanup"
    r"|isolationLevel|\w*inCommitTimestamp\w*|min(Reader|Writer)Version|autoOptimize\.autoCompact)"
)
_NAMED = {
    "delta.columnMapping.": "column mapping",
    "delta.constraints.": "constraints",
    "delta.enableChangeDataFeed": "a change feed",
    "delta.enableDeletionVectors": "deletion vectors",
}
# Settings of the session that only Spark's writer can honour.
_SETTINGS = re.compile(
    r"parquet\.(crypto|encryption)|spark\.sql\.parquet\.\w+RebaseModeInWrite"
    r"|spark\.sql\.files\.(maxRecordsPerFile|ignoreMissingFiles)"
    r"|spark\.databricks\.delta\.optimizeWrite\.enabled"
)
_OFF = ("false", "0", "none", "corrected", "exception")
_PARTITIONS = (T.StringType, T.IntegralType, T.BooleanType, T.DateType)
_PLAIN = (*_PARTITIONS, T.FractionalType, T.TimestampType, T.TimestampNTZType, T.BinaryType)


def check_supported(
    df: DataFrame, read: Sequence[str], schema: T.StructType, plan: Plan, settings: ForWrite
) -> None:
    """`read` are the columns of `df` that executors get, and `schema` is the output's."""
    for reason in _reasons(df, read, schema, plan, settings):
        raise UnsupportedError(reason)


def check_table(table: Table | None) -> None:
    for reason in _of_table(table) if table else ():
        raise UnsupportedError(f"the table has {reason}")


def _reasons(
    df: DataFrame, read: Sequence[str], schema: T.StructType, plan: Plan, settings: ForWrite
) -> Iterator[str]:
    spark = df.sparkSession
    if settings.write_engine == "spark":
        yield "it was asked for"
    if settings.encode_engine != "auto":
        yield f"encode_engine {settings.encode_engine!r} is a part of Spark's writer"
    if is_connect(spark):
        yield "Spark Connect gives no access to Delta's transaction"
    if settings.layout == "vector":
        yield "layout 'vector' is a type of Spark's own"
    if needs_mapping(schema.names):
        yield "a column's name needs column mapping"
    check_table(plan.table)
    if not plan.address.is_path:
        yield from _of_catalog(spark, plan)
    partitions, fields = names.resolve(plan.partitions, df.columns), {f.name: f for f in df.schema}
    for field in map(fields.__getitem__, read):
        is_padded = "__CHAR_VARCHAR_TYPE_STRING" in field.metadata
        if is_padded or not _is_plain(field.dataType):
            kind = "CHAR or VARCHAR" if is_padded else field.dataType.simpleString()[:60]
            yield f"column {field.name!r} has type {kind}"
        if field.name in partitions and not isinstance(field.dataType, _PARTITIONS):
            yield f"the partition column {field.name!r} has type {field.dataType.simpleString()}"
    yield from _of_session(spark, is_new=plan.table is None)


def _of_table(table: Table) -> Iterator[str]:
    for key, value in table.properties.items():
        if (
            key.startswith("delta.")
            and value.lower() not in ("false", "none")
            and not _PROPERTIES.fullmatch(key)
        ):
            named = (name for start, name in _NAMED.items() if key.startswith(start))
            yield next(named, f"the property {key}")
    for field in table.schema:
        if not field.nullable or "delta.invariants" in field.metadata:
            yield f"a constraint on {field.name!r}"
        if "char(" in str(field.metadata.get("__CHAR_VARCHAR_TYPE_STRING")):
            yield f"a constraint on the length of {field.name!r}"
    if others := [feature for feature in table.features if feature not in _FEATURES]:
        yield f"the features {', '.join(others)}"


def _of_catalog(spark: SparkSession, plan: Plan) -> Iterator[str]:
    if plan.table is None:
        yield "the catalog has yet to create the table"
    if (
        plan.address.text.count("`.`") > 1
        or spark.catalog.currentCatalog() != "spark_catalog"
        or spark.conf.get("spark.sql.catalog.spark_catalog", None) != _DELTA_CATALOG
    ):
        yield "the table's catalog may manage its files and commits"


def _of_session(spark: SparkSession, *, is_new: bool) -> Iterator[str]:
    # In one call to the JVM, and not in one for each of a thousand settings.
    conf = Java(spark).session.sessionState().newHadoopConf().getPropsWithPrefix("").toString()
    for key, value in re.findall(r"(?:\{|, )([\w.-]+)=([^,}]+)", conf):
        if value.lower() in _OFF:
            continue
        if _SETTINGS.search(key) or (
            is_new
            and key.startswith(_DEFAULTS)
            and not _PROPERTIES.fullmatch(key.replace(_DEFAULTS, "delta."))
        ):
            yield f"the session sets {key}"


def _is_plain(kind: T.DataType) -> bool:
    if isinstance(kind, T.ArrayType):
        return _is_plain(kind.elementType)
    return isinstance(kind, _PLAIN) and " collate" not in kind.simpleString()
