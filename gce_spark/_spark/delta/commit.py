"""The last step of a write: one Delta version or none, tried again after a conflict."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, Protocol

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from gce_spark._host.messages import say
from gce_spark._spark.addresses import Address
from gce_spark._spark.columns import column, quote_name, verbatim
from gce_spark._spark.delta import checks, guards, log, tables
from gce_spark._spark.delta.log import Commit
from gce_spark._spark.delta.plan import Plan, refresh_plan
from gce_spark._spark.runtime.failures import explain, from_spark
from gce_spark._values import names
from gce_spark.errors import GceError, StorageError, WriteError

_CONFLICT = re.compile(
    r"Concurrent\w+Exception|(Metadata|Protocol)ChangedException|DELTA_CONCURRENT"
    rf"|DELTA_SCHEMA_CHANGE_SINCE_ANALYSIS|{guards.OVERTAKEN}"
)
_CREATED_MEANWHILE = re.compile(r"DELTA_PATH_EXISTS|ALREADY_EXISTS")
_REPEATS_AN_OPERAND = re.compile(r"(?i)\b(between|nullif|nullifzero)\b")
_INLINE = "spark.sql.alwaysInlineCommonExpr"


def commit_with_retries(
    encoded: DataFrame,
    plan: Plan,
    note: dict[str, Any],
    check_lineage: Callable[[int], bool] = lambda _: False,
    writer: Writer | None = None,
) -> tuple[Plan, Commit | None]:
    """The plan that was carried out in the end, and its commit, if there was one.

    `check_lineage` is given a version of the table, and tells whether the lineage is new to it.
    """
    address, tries, write_id = plan.address, plan.settings.retries + 1, uuid.uuid4().hex
    retrying = Retrying(
        retry=retry_if_exception(is_conflict),
        stop=stop_after_attempt(tries),
        wait=wait_random_exponential(multiplier=0.5, max=30),
        before_sleep=lambda _: say("Another writer committed first. Trying again."),
        reraise=True,
    )
    try:
        # A commit that lost a race has changed nothing, so trying again doubles no row.
        for attempt in retrying:
            with attempt:
                plan = refresh_plan(plan, encoded)
                checks.check_plan(plan)
                if plan.written_as is not None:
                    break
                checks.check_schema(plan, encoded.schema)
                rows = encoded
                if plan.version is not None and plan.settings.is_partial:
                    is_new = check_lineage(plan.version)
                    rows = rows if writer else guards.on_checked_table(rows, plan, whole=is_new)
                commit(rows, plan, note | {"write_id": write_id}, writer)
    except Exception as error:
        if not from_spark(error):
            raise
        raise _failure(error, encoded, plan, write_id) from error
    return plan, log.find_write(encoded.sparkSession, address, write_id)


def _failure(error: Exception, encoded: DataFrame, plan: Plan, write_id: str) -> GceError:
    """A plain GceError if the rows were committed, and one of its kinds if they were not."""
    spark, address = encoded.sparkSession, plan.address
    exists = address.is_path or spark.catalog.tableExists(address.text)
    if exists and tables.is_delta(spark, address) and log.find_write(spark, address, write_id):
        return GceError(
            str(explain(error, f"The rows are in {address}, but what follows a commit"))
        )
    if is_conflict(error):
        return WriteError(
            f"Other writers to {address} won {plan.settings.retries + 1} time(s) in a row. Nothing "
            "was written. Raise --retries, or partition the table by the replaced column."
        )
    if "NON_EMPTY_LOCATION" in str(error):
        return StorageError(
            f"The catalog's folder for the new table {address} holds files: other people's, or "
            "those of a run that is creating it or died doing so. Run again, or clear the folder."
        )
    if "type id 'udt' as a subtype of `io.unitycatalog" in str(error):
        return StorageError(
            f"Unity Catalog has no type for Spark ML's vectors, so {address} cannot hold them. "
            "Choose another --layout than vector, and --keep no such column of the input."
        )
    return explain(error, f"Writing {address}", WriteError)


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
