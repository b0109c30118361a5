"""Spark's writer in a single pass, which surveys the rows while it writes them."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from pyspark.accumulators import Accumulator, AddingAccumulatorParam
from pyspark.sql import DataFrame

from gce_spark._host.messages import raises_warnings
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark import encoding
from gce_spark._spark.delta import row_checks
from gce_spark._spark.delta.commit import write_rows
from gce_spark._spark.delta.direct.inputs import Inputs
from gce_spark._spark.delta.plan import Plan
from gce_spark._spark.encoding import Survey
from gce_spark._spark.runtime.fallback import UnsupportedError, falling_back
from gce_spark._spark.runtime.persist import is_reshuffled, reads_plain_files, reads_text_files
from gce_spark._spark.runtime.session import is_connect

_NAMED_FOLDERS = ("spark_catalog", "hive_metastore")  # These put a table in a folder of its name.


def _why_two_passes(
    df: DataFrame, model: ModelRecord, plan: Plan, settings: ForWrite
) -> str | None:
    """Once Spark's writer has the last row it commits, so a check of all rows must come first."""
    if settings.max_unseen_rate is not None:
        return "max_unseen_rate is a share of all the rows"
    if model.lookup_for(settings.cross_fit).folds:
        return "the folds of cross-fitted rows are checked as a whole"
    if raises_warnings():
        return "warnings are errors"
    if reads_text_files(df):
        return "a text file that is replaced meanwhile would give broken rows"
    # An `Observation` would serve, but on Spark 4 the session cannot be serialized after one.
    # That breaks the user's later work in it, such as any use of a fitted LogisticRegression.
    if is_connect(df.sparkSession):
        return "Spark Connect has no accumulators"
    has_probes = row_checks.needs_rows(plan) or row_checks.faults_of(df, plan).conditions
    if has_probes and is_reshuffled(df):
        return "a check would shuffle the rows again"
    if plan.table is None and not plan.address.is_path and _catalog(df, plan) in _NAMED_FOLDERS:
        return "the files of a failed write would block the new table's folder"
    return None


def _catalog(df: DataFrame, plan: Plan) -> str:
    first, *others = plan.address.text[1:-1].split("`.`")
    return (first if len(others) == 2 else df.sparkSession.catalog.currentCatalog()).lower()


class OnePass:
    def __init__(
        self, df: DataFrame, model: ModelRecord, kept: list[str], plan: Plan, settings: ForWrite
    ) -> None:
        if reason := _why_two_passes(df, model, plan, settings):
            raise UnsupportedError(reason)
        with falling_back():
            self._inputs = Inputs(df) if reads_plain_files(df) else None
        self._df, self._model, self._kept, self._settings = df, model, kept, settings
        self._tallies = self._new_tallies()

    def probe(self, plan: Plan) -> None:
        """The checks that need neither Python nor every column."""
        if row_checks.needs_rows(plan) and self._df.isEmpty():
            raise row_checks.empty_input(plan)
        row_checks.check_faults(self._df, plan)

    def commit(self, df: DataFrame, plan: Plan, mode: str, options: Mapping[str, str]) -> None:
        self._check_inputs()
        self._tallies = self._new_tallies()  # Each serves one attempt.
        tallied = encoding.encode(
            self._df, self._model, self._kept, self._settings, tallies=self._tallies
        )
        write_rows(tallied, plan, mode, options)

    def survey(self, is_committed: bool) -> Survey:
        """Without a commit, Delta may not have read the rows at all."""
        return (self._written if is_committed else None) or self._read_again

    def _new_tallies(self) -> Accumulator[list[dict[str, Any]]]:
        adding: Any = AddingAccumulatorParam([])
        return self._df.sparkSession.sparkContext.accumulator([], adding)

    def _check_inputs(self) -> None:
        if self._inputs:
            self._inputs.check_unchanged()

    @cached_property
    def _written(self) -> Survey | None:
        """None if no task has reported, since Spark only logs an accumulator's failure."""
        self._check_inputs()
        # A task that Spark ran twice has reported twice.
        tallies = {tally["partition"]: tally for tally in self._tallies.value}
        return encoding.add_tallies(self._model, list(tallies.values())) if tallies else None

    @cached_property
    def _read_again(self) -> Survey:
        return encoding.survey(self._df, self._model, self._settings)
