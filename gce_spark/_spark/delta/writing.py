"""Plan, check and commit: a frame's rows and their vectors, into a Delta table."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from itertools import compress

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from gce_spark._host.messages import warn
from gce_spark._host.progress import say
from gce_spark._model import layouts
from gce_spark._model.cross_fitting import check_fits_rows
from gce_spark._model.lookup import warn_wholly_unseen
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark import encoding
from gce_spark._spark.addresses import Address, sources
from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta import checks
from gce_spark._spark.delta.landing import land
from gce_spark._spark.delta.plan import Plan, plan_write
from gce_spark._spark.delta.report import WriteReport
from gce_spark._spark.encoding import Fingerprints, Survey
from gce_spark._spark.runtime.failures import explained
from gce_spark._spark.runtime.holding import held, is_reshuffled
from gce_spark._spark.runtime.watching import watched
from gce_spark._values import names
from gce_spark._workers.encoding import CHANGED
from gce_spark.errors import DataCheckError, SettingsError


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
    kept = layouts.kept_columns(df.columns, settings.keep, [*plan.partitions, *plan.clustering])
    if settings.layout in ("array", "vector"):
        layouts.check_clash(kept, [settings.output_column])
    if settings.replace_where:
        _check_predicate(df.select(*map(column, kept)), settings.replace_where)
    return Write(df, plan, kept, settings)


def carry_out(
    write: Write, model: ModelRecord, before_commit: Callable[[], None] = lambda: None
) -> WriteReport:
    """`before_commit` is called once every check has passed."""
    df, plan = write.df, write.plan
    if plan.written_as is not None:
        return skipped(plan, model.id)
    checks.check_schema(plan, encoding.encode(df, model, write.kept, write.settings).schema)
    first = None
    if not is_reshuffled(df):
        first = _checked(write, model)
        before_commit()
        try:
            return _written(write, model, first, first.fingerprints)
        except DataCheckError as error:
            # Or else the rows are the same, and Spark has only split them differently.
            if str(error) != CHANGED:
                raise
    with held(df) as steady:
        survey = _checked(write, model)
        if first is None:
            before_commit()
        elif (first.rows, first.rates) != (survey.rows, survey.rates):
            raise DataCheckError(CHANGED)
        return _written(write, model, survey, survey.fingerprints if steady else None)


def skipped(plan: Plan, model_id: str) -> WriteReport:
    if plan.settings.mode == "ignore":
        say(f"Skipped: {plan.address} exists.")
    else:
        say(f"Skipped: run {plan.settings.run_id!r} has been written to {plan.address} already.")
    return WriteReport(str(plan.address), plan.written_as, 0, True, model_id)


def _checked(write: Write, model: ModelRecord) -> Survey:
    with watched(write.df.sparkSession, "Checking values"):
        _check_partitions(write.df, write.plan)
        survey = encoding.survey(write.df, model, write.settings)
    checks.check_rows(write.plan, survey.rows, survey.rates)
    for vocabulary, rate in zip(model.vocabularies, survey.rates.values(), strict=True):
        if rate["unseen"] and rate["unseen"] + rate["missing"] > 1 - 1e-12:
            warn_wholly_unseen(vocabulary)
    unseen = (rate["unseen"] for rate in survey.rates.values())
    check_fits_rows(model, write.settings.cross_fit, survey.rows, unseen)
    return survey


def _written(
    write: Write, model: ModelRecord, survey: Survey, checked: Fingerprints | None
) -> WriteReport:
    df, settings = write.df, write.settings
    encoded = encoding.encode(df, model, write.kept, settings, checked)
    note = {
        "model_id": model.id,
        "space_id": model.space_id,
        "run_id": settings.run_id,
        "repeatable": settings.is_repeatable,
        "source": sources.get(df),
    }
    with watched(df.sparkSession, "Writing"):
        plan, landed = land(encoded, write.plan, note, survey.rows)
    # Delta remembers a run for longer than its history goes back.
    if plan.written_as is not None or (landed is None and survey.rows and settings.is_repeatable):
        return skipped(plan, model.id)
    version = landed.version if landed else None
    return WriteReport(str(plan.address), version, survey.rows, False, model.id, survey.rates)


def _check_partitions(df: DataFrame, plan: Plan) -> None:
    predicate, types = plan.settings.replace_where, dict(df.dtypes)
    texts = [name for name in names.resolve(plan.partitions, df.columns) if types[name] == "string"]
    faults = [column(name).isin("", "__HIVE_DEFAULT_PARTITION__") for name in texts]
    if predicate:
        faults.append(~F.coalesce(F.expr(verbatim(df.sparkSession, predicate)), F.lit(False)))
    found = df.select(list(map(F.max, faults))).collect()[0] if faults else []
    if predicate and found[-1]:
        raise DataCheckError(
            f"Some rows lie outside --replace-where ({predicate}), so a rerun would double them. "
            "Give --where the same condition."
        )
    for name in compress(texts, found):
        warn(
            f"The partition column {name!r} holds empty text, which Delta reads back as null. "
            "The vectors are those of the text. Fill it in, or partition by another column."
        )


def _check_predicate(kept: DataFrame, predicate: str) -> None:
    with explained("--replace-where", SettingsError, "It can only use columns that are kept."):
        _ = (
            kept.select(F.expr(verbatim(kept.sparkSession, predicate)).alias("holds"))
            .where("holds")
            .schema
        )
