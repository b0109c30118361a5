"""Additions to the plan of Spark's writer, which fail a task where it must not commit.

That writer takes the table as it finds it, some time after the checks, and commits as soon as it
has the last row. Only its own tasks can stop it.
"""

from __future__ import annotations

import operator
from collections.abc import Iterable
from functools import reduce

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta import tables
from gce_spark._spark.delta.plan import Plan
from gce_spark._workers.encoding import CHANGED

OVERTAKEN = "GCE_SPARK_TABLE_CHANGED"


def without_faults(df: DataFrame, faults: Iterable[Column]) -> DataFrame:
    """The same rows. They had no fault when they were checked, so one means that they changed."""
    for fault in faults:
        # Not deterministic, so that Spark tries it on no row that a filter or a join would drop.
        is_kept = F.spark_partition_id() >= 0
        failure = _failure(f"\ngce_spark.errors.DataCheckError: {CHANGED}\n")
        df = df.where(F.when(fault, failure).otherwise(is_kept))
    return df


def on_checked_table(rows: DataFrame, plan: Plan, *, whole: bool) -> DataFrame:
    """The same rows, which cannot be committed if the table was overwritten since `plan.version`.

    They are joined by a read of one row of the table, which Delta makes a part of the transaction.
    If the overwrite came before that began, the row is in an unknown file. If it comes later, Delta
    reports a conflict. With `whole`, every file is read, and so any new rows stop the commit.
    """
    spark = rows.sparkSession
    then = tables.read_version(spark, plan.address, plan.version)
    partition = _partition_with_rows(then, plan)
    region = F.lit(True) if whole or partition is None else partition
    names = "/".join(path.rpartition("/")[2] for path in then.where(region).inputFiles())
    known = spark.range(0, 1, 1, 1).select(F.explode(F.split(F.lit(names), "/")).alias("known"))
    now = tables.read_version(spark, plan.address, None).where(region)
    metadata = "_metadata"
    while metadata in map(str.lower, now.columns):  # Spark's own name gives way to the table's.
        metadata = f"_{metadata}"
    files = now.select(F.col(f"{metadata}.file_name").alias("name"))
    files = files.distinct() if whole else files.limit(1)
    are_known = F.min(F.col("known").isNotNull())  # Null if there are no rows.
    found = files.join(known, F.col("name") == F.col("known"), "left").agg(are_known.alias("all"))
    is_as_checked = F.col("all").isNull() if partition is None else F.col("all")
    nothing = found.where(F.when(is_as_checked, False).otherwise(_failure(OVERTAKEN))).select()
    return rows.unionByName(nothing, allowMissingColumns=True)


def _partition_with_rows(table: DataFrame, plan: Plan) -> Column | None:
    """By choice one that the write replaces, since a read conflicts with other writes to it."""
    keys = [F.hex(column(name).cast("string")) for name in plan.partitions]
    predicate = plan.settings.replace_where if keys else None
    replaced = [table.where(verbatim(table.sparkSession, predicate))] if predicate else []
    for rows in (*replaced, table):
        for row in rows.select(*keys).take(1):
            matches = (key.eqNullSafe(value) for key, value in zip(keys, row, strict=True))
            return reduce(operator.and_, matches, F.lit(True))
    return None


def _failure(message: str) -> Column:
    return F.raise_error(message).cast("boolean")
