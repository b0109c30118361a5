"""Plan, check and commit: a frame's rows and their vectors, into a Delta table."""

from __future__ import annotations

import uuid
from dataclasses import dataclass
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from gce_spark._host.progress import say
from gce_spark._model import layouts
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark import encoding
from gce_spark._spark.addresses import Address, sources
from gce_spark._spark.columns import column
from gce_spark._spark.delta import checks, tables
from gce_spark._spark.delta.commit import commit, is_conflict
from gce_spark._spark.delta.plan import Plan, plan_write
from gce_spark._spark.delta.report import WriteReport
from gce_spark._spark.runtime.failures import explain, explained, from_spark
from gce_spark._spark.runtime.watching import watched
from gce_spark.errors import DataCheckError, SettingsError, WriteError


@dataclass(frozen=True)
class Write:
    """A write that has passed every check that needs no model."""

    df: DataFrame
    plan: Plan
    kept: list[str]
    settings: ForWrite


def prepare(df: DataFrame, address: Address, settings: ForWrite) -> Write:
    plan = plan_write(df, address, settings)
    checks.check_plan(plan)
    kept = layouts.kept_columns(df.columns, settings.keep, plan.partitions)
    if settings.layout in ("array", "vector"):
        layouts.check_clash(kept, [settings.output_column])
    if settings.replace_where:
        _check_predicate(df.select(*map(column, kept)), settings.replace_where)
    return Write(df, plan, kept, settings)


def encoded_rows(write: Write, model: ModelRecord) -> DataFrame:
    """What would be written, if the table can take it."""
    encoded = encoding.encode(write.df, model, write.kept, write.settings)
    if write.plan.written_as is None:
        checks.check_schema(write.plan, encoded.schema)
    return encoded


def carry_out(write: Write, model: ModelRecord) -> WriteReport:
    df, plan, settings = write.df, write.plan, write.settings
    spark = df.sparkSession
    if plan.written_as is not None:
        return _skipped(plan, model)
    encoded = encoded_rows(write, model)
    with watched(spark, "Checking values"):
        if settings.replace_where:
            _check_inside(df, settings.replace_where)
        rows, rates = encoding.coverage(df, model)
    checks.check_rows(plan, rows, rates)
    write_id = uuid.uuid4().hex
    note = {
        "model_id": model.id,
        "space_id": model.space_id,
        "run_id": settings.run_id,
        "write_id": write_id,
        "source": sources.get(df),
    }
    with watched(spark, "Writing"):
        _commit_with_retries(encoded, plan, note)
        version = tables.find_commit(spark, plan.address, "write_id", write_id)
    if version is None and rows and settings.is_repeatable:  # Delta remembers past its history.
        return _skipped(plan, model)
    return WriteReport(str(plan.address), version, rows, False, model.id, rates)


def _commit_with_retries(encoded: DataFrame, first: Plan, note: dict[str, Any]) -> None:
    """A commit that lost a race has changed nothing, so trying again doubles no row."""
    address, settings = first.address, first.settings

    def attempt() -> None:
        plan = plan_write(encoded, address, settings)  # The winner may have changed the space.
        checks.check_plan(plan)
        checks.check_schema(plan, encoded.schema)
        commit(encoded, plan, note)

    retrying = Retrying(
        retry=retry_if_exception(is_conflict),
        stop=stop_after_attempt(settings.retries + 1),
        wait=wait_random_exponential(multiplier=0.5, max=30),
        before_sleep=lambda _: say("Another writer committed first. Trying again."),
        reraise=True,
    )
    try:
        retrying(attempt)
    except Exception as error:
        if is_conflict(error):
            raise WriteError(
                f"Other writers to {address} won {settings.retries + 1} time(s) in a row. Nothing "
                "was written. Raise --retries, or partition the table by the replaced column."
            ) from error
        if from_spark(error):
            raise explain(error, f"Writing {address}", WriteError) from error
        raise


def _check_predicate(kept: DataFrame, predicate: str) -> None:
    with explained("--replace-where", SettingsError, "It can only use columns that are kept."):
        _ = kept.select(F.expr(predicate).alias("holds")).where("holds").schema


def _check_inside(df: DataFrame, predicate: str) -> None:
    if not df.where(~F.coalesce(F.expr(predicate), F.lit(False))).isEmpty():
        raise DataCheckError(
            f"Some rows lie outside --replace-where ({predicate}), so a rerun would double them. "
            "Give --where the same condition."
        )


def _skipped(plan: Plan, model: ModelRecord) -> WriteReport:
    say(f"Skipped: run {plan.settings.run_id!r} has been written to {plan.address} already.")
    return WriteReport(str(plan.address), plan.written_as, 0, True, model.id)
