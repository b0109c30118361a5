"""Commit, and after a conflict check the table and try again."""

from __future__ import annotations

import uuid
from collections.abc import Callable
from typing import Any

from pyspark.sql import DataFrame
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from gce_spark._host.progress import say
from gce_spark._spark.delta import checks, guards, log, tables
from gce_spark._spark.delta.commit import Writer, commit, is_conflict
from gce_spark._spark.delta.log import Commit
from gce_spark._spark.delta.plan import Plan, refresh_plan
from gce_spark._spark.runtime.failures import explain, from_spark
from gce_spark.errors import GceError, StorageError, WriteError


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
