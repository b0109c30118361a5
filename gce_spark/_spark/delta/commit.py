"""The last step of a write: one Delta version, or none."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gce_spark._spark.addresses import Address
from gce_spark._spark.columns import column, quote_name, verbatim
from gce_spark._spark.delta import checks, guards, tables
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.runtime.failures import from_spark
from gce_spark._values import names

_CONFLICT = re.compile(
    r"Concurrent\w+Exception|(Metadata|Protocol)ChangedException|DELTA_CONCURRENT"
    rf"|DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS|{guards.OVERTAKEN}"
)
_CREATED_MEANWHILE = re.compile(r"DELTA_PATH_EXISTS|ALREADY_EXISTS")
_REPEATS_AN_OPERAND = re.compile(r"(?i)\b(between|nullif|nullifzero)\b")
_INLINE = "spark.sql.alwaysInlineCommonExpr"


class Writer(Protocol):
    """Commits the frame's rows in a way of its own, such as from files that hold them already."""

    def commit(self, df: DataFrame, plan: Plan, mode: str, options: Mapping[str, str]) -> None: ...


def commit(df: DataFrame, plan: Plan, note: dict[str, Any], writer: Writer | None) -> None:
    with _readable_to_delta(df.sparkSession, plan):
        _commit(df, plan, note, writer)


@contextmanager
def _readable_to_delta(spark: SparkSession, plan: Plan) -> Iterator[None]:
    """Delta 4 fails on `day BETWEEN 1 AND 7` of a partition column unless Spark spells it out."""
    is_set = False
    if plan.partitions and _REPEATS_AN_OPERAND.search(plan.settings.replace_where or ""):
        with suppress(PySparkException):  # Serverless compute takes no such setting.
            if str(spark.conf.get(_INLINE, "false")).lower() == "false":
                spark.conf.set(_INLINE, "true")
                is_set = True
    try:
        yield
    finally:
        if is_set:
            spark.conf.unset(_INLINE)


def _commit(df: DataFrame, plan: Plan, note: dict[str, Any], writer: Writer | None) -> None:
    settings = plan.settings
    attempt = {"attempt": plan.run_attempt} if plan.run_attempt else {}
    options = {"compression": "zstd", "userMetadata": json.dumps(note | attempt)}
    if settings.is_repeatable:
        # An application for each run, and a new one after a RESTORE has undone it: Delta skips any
        # version at or below an application's last.
        application = f"gce_spark{f' attempt {plan.run_attempt}' * bool(attempt)}:{settings.run_id}"
        options |= {"txnAppId": application, "txnVersion": str((settings.batch_id or 0) << 32)}
    mode = "error" if plan.table is None else "append" if settings.mode == "append" else "overwrite"
    if mode == "overwrite":
        # A session's dynamic mode would leave other partitions with the old model's vectors.
        options["partitionOverwriteMode"] = "static"
        if settings.replace_where:
            options["replaceWhere"] = verbatim(df.sparkSession, settings.replace_where)
        else:
            options["overwriteSchema"] = "true"
    (writer.commit if writer else _write_rows)(df, plan, mode, options)


def _write_rows(df: DataFrame, plan: Plan, mode: str, options: Mapping[str, str]) -> None:
    """By Spark's own Delta writer."""
    address, settings = plan.address, plan.settings
    partitions = names.resolve(plan.partitions, df.columns)
    if plan.table is None:
        properties = {tables.MAPPING: "name"} if tables.needs_mapping(df.columns) else {}
        _create(df, address, partitions, options, properties)
        return
    if mode == "overwrite" and not plan.table.is_replaceable:  # `saveAsTable` would ask for that.
        is_restamped = not (settings.is_partial or checks.has_same_stamps(plan.table, df.schema))
        insert = df.writeTo(address.text).options(**options)
        insert.option("overwriteSchema", str(is_restamped).lower()).overwrite(F.lit(True))
        return
    writer = df.write.format("delta").mode(mode).options(**options)
    if not settings.is_partial:
        writer = writer.partitionBy(partitions)
    if address.is_path:
        writer.save(address.text)
    else:
        writer.saveAsTable(address.text)
    if plan.clustering and not settings.is_partial:  # No writer can keep it with a new schema.
        columns = ", ".join(map(quote_name, plan.clustering))
        tables.query(df.sparkSession, f"ALTER TABLE {address.sql} CLUSTER BY ({columns})")


def is_conflict(error: BaseException) -> bool:
    text = f"{type(error).__name__} {error}"
    return from_spark(error) and bool(_CONFLICT.search(text) or _CREATED_MEANWHILE.search(text))


def _create(
    df: DataFrame,
    address: Address,
    partitions: list[str],
    options: Mapping[str, str],
    properties: dict[str, str],
) -> None:
    """Fails if the table was created meanwhile, where an append would skip its checks."""
    if address.is_path:
        df.write.save(address.text, "delta", "error", partitions, **options, **properties)
        return
    writer = df.writeTo(address.text).using("delta").options(**options)
    for key, value in {**properties, tables.CREATION_NOTE: options["userMetadata"]}.items():
        writer = writer.tableProperty(key, value)
    if partitions:
        writer = writer.partitionedBy(*map(column, partitions))
    writer.create()
