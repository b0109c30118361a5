"""One pass in which executors check, encode and write, and the files that then await a commit."""

from __future__ import annotations

import json
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import Column, DataFrame

from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark.columns import column
from gce_spark._spark.delta import checks
from gce_spark._spark.delta.commit import is_conflict
from gce_spark._spark.delta.direct.eligibility import check_supported, check_table
from gce_spark._spark.delta.direct.inputs import Inputs
from gce_spark._spark.delta.direct.transaction import DeltaFolder
from gce_spark._spark.delta.lineage import check_lineage, may_have_siblings
from gce_spark._spark.delta.plan import Plan, refresh_plan
from gce_spark._spark.encoding import Survey, add_tallies
from gce_spark._spark.runtime.failures import explain_errors
from gce_spark._spark.runtime.fallback import UnsupportedError, falling_back
from gce_spark._spark.runtime.java import Java
from gce_spark._spark.runtime.mapping import map_batches
from gce_spark._spark.runtime.shipping import ship_lookup
from gce_spark._spark.runtime.stores.probing import describe_store, stepping_aside, try_probe
from gce_spark._values import names
from gce_spark._workers.data_files import Destination
from gce_spark._workers.writing import RESULT_SCHEMA, WriteJob
from gce_spark.errors import WriteError


class Staging:
    def __init__(
        self,
        df: DataFrame,
        encoded: DataFrame,
        model: ModelRecord,
        kept: list[str],
        plan: Plan,
        settings: ForWrite,
    ) -> None:
        """`encoded` is what Spark's writer would be given. It is never computed."""
        self._df, self._model, self._kept = df, model, kept
        self._plan, self._settings = plan, settings
        self._lookup = model.lookup_for(settings.cross_fit)
        self._cells = self._lookup.input_columns
        self._read = list(dict.fromkeys([*kept, *names.resolve(self._cells, df.columns)]))
        check_supported(df, self._read, encoded.schema, plan, settings)
        self._columns, self._spelling = encoded.columns, _spelling(encoded.columns, plan)
        self._folder = folder = DeltaFolder(df.sparkSession, plan.address)
        spark, write_id = df.sparkSession, uuid.uuid4().hex
        store = describe_store(
            Java(spark), folder.hadoop_conf, folder.scheme, folder.bucket or "", writing=True
        )
        self._destination = Destination(store, store.prefix + folder.path, write_id, spark.version)
        self._inputs = Inputs(df)
        self._files: list[Mapping[str, Any]] = []

    @contextmanager
    def cleaning_up(self) -> Iterator[None]:
        """Files that no commit can name are deleted. A kill leaves them to VACUUM."""
        try:
            with falling_back(self._is_final):
                yield
        finally:
            if not self._folder.has_tried:
                with suppress(Exception):  # What has gone wrong already says more.
                    ending = f"-{self._destination.write_id}.zstd.parquet"
                    self._folder.delete_all(ending, len(self._plan.partitions))

    def write(self, faults: Sequence[Column]) -> tuple[Survey, list[bool]]:
        """What the rows held, and whether any met each of the conditions."""
        try:
            with stepping_aside(), explain_errors(f"Writing {self._plan.address}", WriteError):
                self._folder.touch(self._destination.probe_name)
                try_probe(self._df.sparkSession, self._destination.probe)
                rows, job = self._job(faults)
                found = map_batches(rows, job.run, RESULT_SCHEMA).collect()
        finally:
            with suppress(Exception):
                self._folder.delete(self._destination.probe_name)
        results = [json.loads(row[0]) for row in found]
        self._files = [file for result in results for file in result["files"]]
        met = [any(result["faults"][at] for result in results) for at in range(len(faults))]
        return add_tallies(self._model, results), met

    def commit(self, df: DataFrame, plan: Plan, mode: str, options: Mapping[str, str]) -> None:
        def check_again() -> None:
            latest = refresh_plan(plan, df)
            checks.check_plan(latest)
            checks.check_schema(latest, df.schema)
            if latest.version is not None:
                check_lineage(df.sparkSession, plan.address, model, settings, latest.version)
            self._check_files_fit(latest)

        self._check_files_fit(plan)
        model, settings, partitions = self._model, self._settings, self._partitions(plan)
        self._inputs.check_unchanged()
        alone = may_have_siblings(model, settings)
        self._folder.commit(
            df, plan, mode, partitions, options, self._files, check_again, alone=alone
        )

    def _check_files_fit(self, plan: Plan) -> None:
        check_table(plan.table)
        is_spelled = _spelling(self._columns, plan) == self._spelling
        if not is_spelled or self._partitions(plan) != self._partitions(self._plan):
            raise UnsupportedError("the table's columns or partitions changed meanwhile")

    def _is_final(self, error: Exception) -> bool:
        """The commit may have succeeded, or other writers have used up the retries."""
        return self._folder.has_tried or is_conflict(error.__cause__ or error)

    def _partitions(self, plan: Plan) -> list[str]:
        return [self._spelling[name] for name in names.resolve(plan.partitions, self._columns)]

    def _job(self, faults: Sequence[Column]) -> tuple[DataFrame, WriteJob]:
        df, spelling = self._df, self._spelling
        partitions = names.resolve(self._plan.partitions, df.columns)
        texts = [column(name).cast("string") for name in partitions]
        cells = names.resolve(self._cells, df.columns)
        read = [name for name in self._read if name not in partitions or name in cells]
        # Under plain names, since mapInArrow cannot take every name that a table can.
        plain = {name: f"c{at}" for at, name in enumerate(read)}
        folders = {spelling[name]: f"p{at}" for at, name in enumerate(partitions)}
        flags = [f"f{at}" for at in range(len(faults))]
        rows = df.select(*map(column, read), *texts, *faults)
        rows = rows.toDF(*plain.values(), *folders.values(), *flags)
        if folders:  # So that a task has one file open at a time.
            rows = rows.sortWithinPartitions(*folders.values())
        return rows, WriteJob(
            ship_lookup(df.sparkSession, self._lookup),
            self._settings.shape,
            self._model.whole_id,
            [(name, plain[own]) for name, own in zip(self._cells, cells, strict=True)],
            {spelling[name]: plain[name] for name in self._kept if name not in partitions},
            [spelling[name] for name in self._columns[len(self._kept) :]],
            folders,
            flags,
            self._destination,
        )


def _spelling(columns: Sequence[str], plan: Plan) -> dict[str, str]:
    """Each column's name in the table. Spark ignores case, and other readers of a file do not."""
    theirs = plan.table.schema.names if plan.table and plan.settings.is_partial else columns
    return dict(zip(columns, names.resolve(columns, theirs), strict=True))
