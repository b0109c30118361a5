"""What a write asks of its rows, whichever engine has looked at them."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import compress

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gce_spark._model.lookup import warn_wholly_unseen
from gce_spark._model.part import RowsSeen
from gce_spark._model.record import ModelRecord
from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.encoding import Survey
from gce_spark._values import names
from gce_spark.errors import DataCheckError

NULL_PARTITIONS = ("", "__HIVE_DEFAULT_PARTITION__")


def faults_of(df: DataFrame, plan: Plan) -> dict[str, Column]:
    """Conditions that no row may meet, by what is said if one does."""
    faults, types = {}, dict(df.dtypes)
    if predicate := plan.settings.replace_where:
        holds = F.coalesce(F.expr(verbatim(df.sparkSession, predicate)), F.lit(False))
        faults[
            f"Some rows lie outside --replace-where ({predicate}), so a rerun would double them. "
            "Give --where the same condition."
        ] = ~holds
    for name in names.resolve(plan.partitions, df.columns):
        if types[name].startswith(("string", "char", "varchar", "binary")):
            faults[
                f"The partition column {name!r} holds empty text or {NULL_PARTITIONS[1]}, which "
                "Delta reads back as null. Make those null or another text, or partition by "
                "another column."
            ] = column(name).cast("string").isin(*NULL_PARTITIONS)
    return faults


def refuse_met(faults: Iterable[str], met: Iterable[bool]) -> None:
    for message in compress(faults, met):
        raise DataCheckError(message)


def check_faults(df: DataFrame, plan: Plan) -> None:
    """In the JVM, which reads only the columns that the conditions name."""
    if faults := faults_of(df, plan):
        refuse_met(faults, df.select(list(map(F.max, faults.values()))).collect()[0])


def check_survey(plan: Plan, model: ModelRecord, survey: Survey, cross_fit: bool | None) -> None:
    settings, rates = plan.settings, survey.rates
    if not survey.rows and plan.table and settings.mode != "append" and not settings.allow_empty:
        part = f"the rows where {settings.replace_where} in" if settings.replace_where else "all of"
        raise DataCheckError(
            f"The input is empty, and writing it would wipe {part} {plan.address}. "
            "Check the input and --where, or pass --allow-empty."
        )
    limit = 1 if settings.max_unseen_rate is None else settings.max_unseen_rate
    over = [
        f"{name} {rate['unseen']:.2%}" for name, rate in rates.items() if rate["unseen"] > limit
    ]
    if over:
        raise DataCheckError(
            f"Too many values are unseen: {names.listing(over)}, against --max-unseen-rate "
            f"{limit:g}. Nothing was written. Check the input, or extend the model."
        )
    for vocabulary, rate in zip(model.vocabularies, rates.values(), strict=True):
        if rate["unseen"] and rate["unseen"] + rate["missing"] > 1 - 1e-12:
            warn_wholly_unseen(vocabulary)
    unseen = [rate["unseen"] for rate in rates.values()]
    model.check_encoded(cross_fit, RowsSeen(survey.rows, unseen, survey.folds))
