"""Commit, try again after a conflict, and verify what was committed."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from gce_spark._host.progress import say
from gce_spark._spark.delta import checks, log, row_checks, tables
from gce_spark._spark.delta.commit import Writer, commit, is_conflict, revert
from gce_spark._spark.delta.log import Commit
from gce_spark._spark.delta.plan import Plan, refresh_plan
from gce_spark._spark.runtime.failures import explain, from_spark
from gce_spark.errors import DataCheckError, GceError, StorageError, WriteError


def commit_with_retries(
    encoded: DataFrame,
    plan: Plan,
    note: dict[str, Any],
    rows: Callable[[], int],
    check_version: Callable[[int], None] = lambda _: None,
    writer: Writer | None = None,
) -> tuple[Plan, Commit | None]:
    """The plan that was carried out in the end, and its commit, if there was one.

    `rows` tells, after the commit, how many rows were checked, or else that they have changed.
    `check_version` is asked about a version of the table that another writer has made meanwhile.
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
                checked, plan = plan.version, refresh_plan(plan, encoded)
                checks.check_plan(plan)
                if plan.written_as is not None:
                    break
                checks.check_schema(plan, encoded.schema)
                if plan.version is not None and plan.version != checked:
                    check_version(plan.version)
                commit(encoded, plan, note | {"write_id": write_id}, writer)
    except Exception as error:
        if not from_spark(error):
            raise
        raise _failure(error, encoded, plan, write_id) from error
    committed = log.find_write(encoded.sparkSession, address, write_id)
    if committed:
        _verify(encoded, plan, committed, rows, check_version)
    return plan, committed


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


def _verify(
    encoded: DataFrame,
    plan: Plan,
    committed: Commit,
    rows: Callable[[], int],
    check_version: Callable[[int], None],
) -> None:
    """Delta sees conflicts from when its writer starts. This covers the moment before that."""
    spark, address = encoded.sparkSession, plan.address
    fault: tuple[type[GceError], str] | None = None
    is_next = committed.version == (-1 if plan.version is None else plan.version) + 1
    if plan.settings.is_partial and not is_next:
        then = tables.read_version(spark, address, committed.version).schema
        if checks.space_of(then) != checks.space_of(encoded.schema):
            fault = StorageError, f"{address} was overwritten from an incompatible space meanwhile."
        try:
            check_version(committed.version - 1)
        except StorageError as error:
            fault = StorageError, str(error)
    if change := _find_change(plan, committed, rows):
        fault = DataCheckError, f"The input changed: {change}."
    if fault is None:
        return
    kind, message = fault
    if revert(spark, address, committed.version):
        raise kind(f"{message} The write was taken back.")
    raise GceError(
        f"{message} Version {committed.version} of {address} holds those rows and could not be "
        "taken back. Restore the table, or overwrite it."
    )


def _find_change(plan: Plan, committed: Commit, count_rows: Callable[[], int]) -> str | None:
    try:
        rows = count_rows()
    except DataCheckError:
        return "a file was replaced while it was read"
    # Under replace_where, Delta counts the rows that it had to copy as well.
    written = rows if committed.rows is None else committed.rows
    if written < rows or (written > rows and not plan.settings.replace_where):
        return f"{rows:,} rows were checked, {written:,} written"
    if not rows and row_checks.needs_rows(plan):
        return "it had rows when checked, and none when read"
    return None
