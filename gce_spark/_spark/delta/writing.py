"""Plan, check and commit: a frame's rows and their vectors, into a Delta table."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import count
from typing import Any

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from gce_spark._host.messages import say, warn
from gce_spark._model import layouts
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._options.groups import Encoding
from gce_spark._spark import encoding
from gce_spark._spark.addresses import Address, Source, source_of
from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta import checks, guards, lineage
from gce_spark._spark.delta.commit import Writer, commit_with_retries
from gce_spark._spark.delta.direct import Staging
from gce_spark._spark.delta.log import Commit
from gce_spark._spark.delta.plan import Plan, is_input, plan_write
from gce_spark._spark.delta.report import WriteReport
from gce_spark._spark.encoding import InputSummary
from gce_spark._spark.runtime.failures import (
    UnsupportedError,
    explain_errors,
    falling_back,
    track_progress,
)
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.persist import is_drawn, is_reshuffled, persist_rows
from gce_spark._spark.runtime.session import is_connect
from gce_spark._workers.encoding import CHANGED
from gce_spark.errors import DataCheckError, SettingsError

_BATCH = "streaming.sql.batchId"
_written: dict[tuple[str, str, str], int] = {}  # the last batch of a stream's run, table and append

# No reader skips pages by an array's elements. The dictionary stays, since it costs no time and
# makes the files of a small vocabulary a fifth smaller.
_TURNED_OFF = ("parquet.column.statistics.enabled", "parquet.size.statistics.enabled")


@dataclass(frozen=True)
class Write:
    """A write that has passed every check that needs no model."""

    df: DataFrame
    plan: Plan
    kept: list[str]
    settings: ForWrite
    source: Source | None
    note: Mapping[str, Any] = field(default_factory=dict)  # for the commit


def prepare(df: DataFrame, address: Address, settings: ForWrite) -> Write:
    settings = in_stream(df.sparkSession, address, settings)
    plan = plan_write(df, address, settings)
    checks.check_plan(plan)
    kept = layouts.kept_columns(df.columns, settings.keep, [*plan.partitions, *plan.clustering])
    if settings.layout not in ("columns", "flat"):
        layouts.check_clash(kept, [settings.output_column])
    if settings.replace_where:
        _check_predicate(df.select(*map(column, kept)), settings.replace_where)
    return Write(df, plan, kept, settings, source_of(df))


def check_apart(write: Write, other: DataFrame) -> None:
    """Refuse to write over a further frame that the rows are made from."""
    plan = write.plan
    checks.check_plan(replace(plan, is_input=is_input(other, plan.address, plan.table)))


def execute_write(
    write: Write, model: ModelRecord, before_commit: Callable[[], None] = lambda: None
) -> WriteReport:
    """`before_commit` is called once every check has passed."""
    plan = write.plan
    if plan.written_as is None:
        report = _write_by_any_engine(write, model, cache(before_commit))
    else:
        report = report_skipped(plan, model.whole_id)
    if report.skipped:
        consume(write.df, write.settings)
    note_done(write.df.sparkSession, plan.address, write.settings)
    return report


def _write_by_any_engine(
    write: Write, model: ModelRecord, before_commit: Callable[[], None]
) -> WriteReport:
    encoded = encoding.encode(write.df, model, write.kept, write.settings)
    checks.check_schema(write.plan, encoded.schema)
    if write.plan.version is not None:
        _check_lineage(write, model, write.plan.version)
    try:
        report, engine, reason = _write_direct(write, model, encoded, before_commit), "direct", None
    except UnsupportedError as unsupported:
        if write.settings.write_engine == "direct":
            if unsupported.__cause__:
                raise unsupported.__cause__ from unsupported.__cause__.__cause__
            raise SettingsError(
                f"The direct engine cannot write {write.plan.address}, since {unsupported}. "
                "Drop --write-engine, and Spark's writer is used."
            ) from None
        engine, reason = "spark", str(unsupported)
    if reason:
        report = _write_by_spark(write, model, before_commit)
    return report if report.skipped else replace(report, engine=engine, engine_reason=reason)


def _write_direct(
    write: Write, model: ModelRecord, encoded: DataFrame, before_commit: Callable[[], None]
) -> WriteReport:
    """One pass, whose files are committed if what it saw passes the checks."""
    with falling_back():
        staging = Staging(write.df, encoded, model, write.kept, write.plan, write.settings)
    faults = checks.faults_of(write.df, write.plan)
    with staging.cleaning_up(), track_progress(write.df.sparkSession, "Writing"):
        survey, met = staging.write(list(faults.values()))
        checks.refuse_met(faults, met)
        checks.check_survey(write.plan, model, survey)
        before_commit()
        return _commit_rows(write, model, encoded, survey, staging)


def _write_by_spark(
    write: Write, model: ModelRecord, before_commit: Callable[[], None]
) -> WriteReport:
    """One pass to check, and one to write, whose tasks fail unless they see the same rows."""
    df, first = write.df, None
    is_steady = not (is_drawn(df) or is_reshuffled(df))
    # The files of a write that fails would block the folder of a catalog's new table.
    if is_steady and (write.plan.table or write.plan.address.is_path):
        first = _check_rows(write, model)
        before_commit()
        try:
            return _write_checked(write, model, first)
        except DataCheckError as error:
            if str(error) != CHANGED:
                raise
            is_steady = False  # The rows may be the same, and only split differently.
    with persist_rows(df) as is_held:
        if not (is_held or is_steady):
            write = replace(write, df=encoding.in_fixed_order(df, model, write.settings))
        survey = _check_rows(write, model)
        if first and (first.rows, first.rates) != (survey.rows, survey.rates):
            raise DataCheckError(CHANGED)
        before_commit()
        return _write_checked(write, model, survey)


def report_skipped(plan: Plan, model_id: str) -> WriteReport:
    if plan.settings.mode == "ignore":
        say(f"Skipped: {plan.address} exists.")
    else:
        batch = "" if plan.settings.batch_id is None else f", batch {plan.settings.batch_id},"
        say(
            f"Skipped: run {plan.settings.run_id!r}{batch} has been written to "
            f"{plan.address} already."
        )
    return WriteReport(str(plan.address), plan.written_as, 0, True, model_id)


def _check_rows(write: Write, model: ModelRecord) -> InputSummary:
    with track_progress(write.df.sparkSession, "Checking values"):
        checks.check_faults(write.df, write.plan)
        survey = encoding.survey(write.df, model, write.settings)
    checks.check_survey(write.plan, model, survey)
    return survey


def _write_checked(write: Write, model: ModelRecord, survey: InputSummary) -> WriteReport:
    df = guards.without_faults(write.df, checks.faults_of(write.df, write.plan).values())
    encoded = encoding.encode(df, model, write.kept, write.settings, survey.fingerprints)
    spark = df.sparkSession
    with tuned_for_floats(spark, write.settings), track_progress(spark, "Writing"):
        return _commit_rows(write, model, encoded, survey, None)


def _commit_rows(
    write: Write,
    model: ModelRecord,
    encoded: DataFrame,
    survey: InputSummary,
    writer: Writer | None,
) -> WriteReport:
    settings, check = write.settings, partial(_check_lineage, write, model)
    provenance = lineage.note_of(model, settings) | {"source": write.source, **write.note}

    def commit(plan: Plan) -> tuple[Plan, Commit | None]:
        return commit_with_retries(encoded, plan, provenance, check, writer)

    plan, committed = commit(write.plan)
    is_skipped_by_delta = plan.written_as is None and committed is None and settings.is_repeatable
    if is_skipped_by_delta and survey.rows:
        # Delta knows the run from before the recent commits, but not whether it was undone since.
        whole = plan_write(encoded, plan.address, settings, whole_history=True)
        if whole.written_as is None and whole.run_attempt != plan.run_attempt:
            plan, committed = commit(whole)
        if committed is None:
            return report_skipped(whole, model.whole_id)
    if plan.written_as is not None:
        return report_skipped(plan, model.whole_id)
    version = committed.version if committed else None
    return WriteReport(str(plan.address), version, survey.rows, False, model.whole_id, survey.rates)


def _check_lineage(write: Write, model: ModelRecord, version: int) -> bool:
    spark, address = write.df.sparkSession, write.plan.address
    return lineage.check_lineage(spark, address, model, write.settings, version)


def _check_predicate(kept: DataFrame, predicate: str) -> None:
    with explain_errors("--replace-where", SettingsError, "It can only use columns that are kept."):
        _ = (
            kept.select(F.expr(verbatim(kept.sparkSession, predicate)).alias("holds"))
            .where("holds")
            .schema
        )


# Inside `foreachBatch`, an append is named by its stream and batch, so that a replay is skipped.


def in_stream(spark: SparkSession, address: Address, settings: ForWrite) -> ForWrite:
    """A batch may append to one table several times. Those are told apart by their order."""
    if settings.mode != "append" or settings.run_id:
        return settings
    if is_connect(spark):
        if sys.argv[0].endswith("foreach_batch_worker.py"):
            warn(
                "Spark Connect does not tell which batch this is, so a restart may append it "
                "twice. Pass batch_id, and a run_id that names the stream."
            )
        return settings
    local = spark.sparkContext.getLocalProperty
    query, batch = local("sql.streaming.queryId"), local(_BATCH)
    if not (query and batch):
        return settings
    run_ids = (f"stream {query} {at}" for at in count())
    run_id = next(r for r in run_ids if _written.get(_key(spark, address, r)) != int(batch))
    return settings.model_copy(update={"run_id": run_id, "batch_id": int(batch)})


def consume(df: DataFrame, settings: ForWrite) -> None:
    """Read a batch that is skipped. Spark stops a stream whose state a batch has not updated."""
    spark = df.sparkSession
    if settings.batch_id is not None or (
        not is_connect(spark) and spark.sparkContext.getLocalProperty(_BATCH)
    ):
        df.write.format("noop").mode("overwrite").save()


def note_done(spark: SparkSession, address: Address, settings: ForWrite) -> None:
    if settings.batch_id is not None and not is_connect(spark):
        _written[_key(spark, address, str(settings.run_id))] = settings.batch_id


def _key(spark: SparkSession, address: Address, run_id: str) -> tuple[str, str, str]:
    """The thread's name holds the id of the stream's run, which a restart changes."""
    return Java(spark).jvm.java.lang.Thread.currentThread().getName(), address.text, run_id


@contextmanager
def tuned_for_floats(spark: SparkSession, settings: Encoding) -> Iterator[None]:
    """Delta passes no such option on, so they are set in the session, for this column alone."""
    with ExitStack() as undo:
        for name in _TURNED_OFF if settings.layout == "array" else ():
            key = f"{name}#{settings.output_column}.list.element"
            with suppress(PySparkException):  # Serverless compute takes no such setting.
                if not (spark.conf.get(name, None) or spark.conf.get(key, None)):
                    spark.conf.set(key, "false")
                    undo.callback(spark.conf.unset, key)
        yield
