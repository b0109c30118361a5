"""What a write asks of its rows, whichever engine has looked at them."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from gce_spark._host.messages import warn
from gce_spark._model.lookup import warn_wholly_unseen
from gce_spark._model.part import RowsSeen
from gce_spark._model.record import ModelRecord
from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta.plan import NULL_PARTITIONS, Plan
from gce_spark._spark.encoding import Survey
from gce_spark._values import names
from gce_spark.errors import DataCheckError


class Faults(NamedTuple):
    texts: list[str]  # the partition columns of text
    predicate: str | None
    conditions: list[Column]  # one for each of those, which no row should meet

    def judge(self, met: Sequence[bool]) -> None:
        if self.predicate and met[-1]:
            raise DataCheckError(
                f"Some rows lie outside --replace-where ({self.predicate}), so a rerun would "
                "double them. Give --where the same condition."
            )
        for name in compress(self.texts, met):
            warn(
                f"The partition column {name!r} holds empty text, which Delta reads back as null. "
                "The vectors are those of the text. Fill it in, or partition by another column."
            )


def faults_of(df: DataFrame, plan: Plan) -> Faults:
    predicate, types = plan.settings.replace_where, dict(df.dtypes)
    texts = [name for name in names.resolve(plan.partitions, df.columns) if types[name] == "string"]
    conditions = [column(name).isin(*NULL_PARTITIONS) for name in texts]
    if predicate:
        conditions.append(~F.coalesce(F.expr(verbatim(df.sparkSession, predicate)), F.lit(False)))
    return Faults(texts, predicate, conditions)


def check_survey(plan: Plan, model: ModelRecord, survey: Survey, cross_fit: bool | None) -> None:
    _check_rows(plan, survey.rows, survey.rates)
    warn_about(model, survey, cross_fit)


def warn_about(model: ModelRecord, survey: Survey, cross_fit: bool | None) -> None:
    """Only rows that are cross-fitted can be refused here."""
    for vocabulary, rate in zip(model.vocabularies, survey.rates.values(), strict=True):
        if rate["unseen"] and rate["unseen"] + rate["missing"] > 1 - 1e-12:
            warn_wholly_unseen(vocabulary)
    unseen = [rate["unseen"] for rate in survey.rates.values()]
    model.check_encoded(cross_fit, RowsSeen(survey.rows, unseen, survey.folds))


def check_faults(df: DataFrame, plan: Plan) -> None:
    """In the JVM, which reads only the columns that the conditions name."""
    faults = faults_of(df, plan)
    if faults.conditions:
        faults.judge(df.select(list(map(F.max, faults.conditions))).collect()[0])


def needs_rows(plan: Plan) -> bool:
    """Whether an empty input would wipe rows without the user's leave."""
    return bool(plan.table and plan.settings.mode != "append" and not plan.settings.allow_empty)


def empty_input(plan: Plan) -> DataCheckError:
    predicate = plan.settings.replace_where
    part = f"the rows where {predicate} in" if predicate else "all of"
    return DataCheckError(
        f"The input is empty, and writing it would wipe {part} {plan.address}. "
        "Check the input and --where, or pass --allow-empty."
    )


def _check_rows(plan: Plan, rows: int, rates: dict[str, dict[str, float]]) -> None:
    settings = plan.settings
    if not rows and needs_rows(plan):
        raise empty_input(plan)
    limit = 1 if settings.max_unseen_rate is None else settings.max_unseen_rate
    over = [
        f"{name} {rate['unseen']:.2%}" for name, rate in rates.items() if rate["unseen"] > limit
    ]
    if over:
        raise DataCheckError(
            f"Too many values are unseen: {names.listing(over)}, against --max-unseen-rate "
            f"{limit:g}. Nothing was written. Check the input, or extend the model."
        )
