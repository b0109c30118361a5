"""The direct engine: executors check, encode and write in one pass, wherever that is safe."""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import types as T

from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark.columns import column
from gce_spark._spark.delta import checks
from gce_spark._spark.delta.commit import is_conflict
from gce_spark._spark.delta.lineage import check_lineage, may_have_siblings
from gce_spark._spark.delta.plan import Plan, refresh_plan
from gce_spark._spark.delta.tables import Table, needs_mapping
from gce_spark._spark.delta.transaction import DeltaFolder
from gce_spark._spark.encoding import InputSummary, add_tallies
from gce_spark._spark.runtime.failures import UnsupportedError, explain_errors, falling_back
from gce_spark._spark.runtime.java import FileStatus, Java, list_folder, scanned_files
from gce_spark._spark.runtime.session import is_connect
from gce_spark._spark.runtime.shipping import map_batches, ship_lookup
from gce_spark._spark.runtime.stores import describe_store, stepping_aside, try_probe
from gce_spark._values import names
from gce_spark._workers.encoding import CHANGED
from gce_spark._workers.writing import RESULT_SCHEMA, Destination, WriteJob
from gce_spark.errors import DataCheckError, WriteError

_DELTA_CATALOG = "org.apache.spark.sql.delta.catalog.DeltaCatalog"
_DEFAULTS = "spark.databricks.delta.properties.defaults."
# These leave data files as they are, and the transaction sees to them.
_FEATURES = {
    "appendOnly",
    "invariants",
    "timestampNtz",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "inCommitTimestamp",
}
_PROPERTIES = re.compile(
    r"(?i)delta\.(appendOnly|\w+RetentionDuration|checkpoint.*|enableExpiredLogCleanup"
    r"|isolationLevel|\w*inCommitTimestamp\w*|min(Reader|Writer)Version|autoOptimize\.autoCompact)"
)
_NAMED = {
    "delta.columnMapping.": "column mapping",
    "delta.constraints.": "constraints",
    "delta.enableChangeDataFeed": "a change feed",
    "delta.enableDeletionVectors": "deletion vectors",
}
# Settings of the session that only Spark's writer can honour.
_SETTINGS = re.compile(
    r"parquet\.(crypto|encryption)|spark\.sql\.parquet\.\w+RebaseModeInWrite"
    r"|spark\.sql\.files\.(maxRecordsPerFile|ignoreMissingFiles)"
    r"|spark\.databricks\.delta\.optimizeWrite\.enabled"
)
_OFF = ("false", "0", "none", "corrected", "exception")
_PARTITIONS = (T.StringType, T.IntegralType, T.BooleanType, T.DateType)
_PLAIN = (*_PARTITIONS, T.FractionalType, T.TimestampType, T.TimestampNTZType, T.BinaryType)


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
        self._lookup = model.lookup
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

    def write(self, faults: Sequence[Column]) -> tuple[InputSummary, list[bool]]:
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


# Whatever is not known to be safe here is left to Spark's writer.


def check_supported(
    df: DataFrame, read: Sequence[str], schema: T.StructType, plan: Plan, settings: ForWrite
) -> None:
    """`read` are the columns of `df` that executors get, and `schema` is the output's."""
    for reason in _reasons(df, read, schema, plan, settings):
        raise UnsupportedError(reason)


def check_table(table: Table | None) -> None:
    for reason in _of_table(table) if table else ():
        raise UnsupportedError(f"the table has {reason}")


def _reasons(
    df: DataFrame, read: Sequence[str], schema: T.StructType, plan: Plan, settings: ForWrite
) -> Iterator[str]:
    spark = df.sparkSession
    if settings.write_engine == "spark":
        yield "it was asked for"
    if settings.encode_engine != "auto":
        yield f"encode_engine {settings.encode_engine!r} is a part of Spark's writer"
    if is_connect(spark):
        yield "Spark Connect gives no access to Delta's transaction"
    if settings.layout == "vector":
        yield "layout 'vector' is a type of Spark's own"
    if needs_mapping(schema.names):
        yield "a column's name needs column mapping"
    check_table(plan.table)
    if not plan.address.is_path:
        yield from _of_catalog(spark, plan)
    partitions, fields = names.resolve(plan.partitions, df.columns), {f.name: f for f in df.schema}
    for field in map(fields.__getitem__, read):
        is_padded = "__CHAR_VARCHAR_TYPE_STRING" in field.metadata
        if is_padded or not _is_plain(field.dataType):
            kind = "CHAR or VARCHAR" if is_padded else field.dataType.simpleString()[:60]
            yield f"column {field.name!r} has type {kind}"
        if field.name in partitions and not isinstance(field.dataType, _PARTITIONS):
            yield f"the partition column {field.name!r} has type {field.dataType.simpleString()}"
    yield from _of_session(spark, is_new=plan.table is None)


def _of_table(table: Table) -> Iterator[str]:
    for key, value in table.properties.items():
        if (
            key.startswith("delta.")
            and value.lower() not in ("false", "none")
            and not _PROPERTIES.fullmatch(key)
        ):
            named = (name for start, name in _NAMED.items() if key.startswith(start))
            yield next(named, f"the property {key}")
    for field in table.schema:
        if not field.nullable or "delta.invariants" in field.metadata:
            yield f"a constraint on {field.name!r}"
        if "char(" in str(field.metadata.get("__CHAR_VARCHAR_TYPE_STRING")):
            yield f"a constraint on the length of {field.name!r}"
    if others := [feature for feature in table.features if feature not in _FEATURES]:
        yield f"the features {', '.join(others)}"


def _of_catalog(spark: SparkSession, plan: Plan) -> Iterator[str]:
    if plan.table is None:
        yield "the catalog has yet to create the table"
    if (
        plan.address.text.count("`.`") > 1
        or spark.catalog.currentCatalog() != "spark_catalog"
        or spark.conf.get("spark.sql.catalog.spark_catalog", None) != _DELTA_CATALOG
    ):
        yield "the table's catalog may manage its files and commits"


def _of_session(spark: SparkSession, *, is_new: bool) -> Iterator[str]:
    # In one call to the JVM, and not in one for each of a thousand settings.
    conf = Java(spark).session.sessionState().newHadoopConf().getPropsWithPrefix("").toString()
    for key, value in re.findall(r"(?:\{|, )([\w.-]+)=([^,}]+)", conf):
        if value.lower() in _OFF:
            continue
        if _SETTINGS.search(key) or (
            is_new
            and key.startswith(_DEFAULTS)
            and not _PROPERTIES.fullmatch(key.replace(_DEFAULTS, "delta."))
        ):
            yield f"the session sets {key}"


def _is_plain(kind: T.DataType) -> bool:
    if isinstance(kind, T.ArrayType):
        return _is_plain(kind.elementType)
    return isinstance(kind, _PLAIN) and " collate" not in kind.simpleString()


# One pass cannot tell from the rows that a file was replaced under it.


class Inputs:
    """Plain files alone: those of a Delta table never change, and cached rows need none."""

    def __init__(self, df: DataFrame) -> None:
        self._java = java = Java(df.sparkSession)
        scans = java.list(java.dataset(df).queryExecution().sparkPlan().collectLeaves())
        lengths = {file.path: file.length for scan in scans for file in self._read_by(scan)}
        self._paths = lengths.keys()
        self._at_first = self._listed()
        # Spark reads a file up to the length that it had when the frame was made.
        if lengths != {file.path: file.length for file in self._at_first}:
            raise DataCheckError(CHANGED)

    def check_unchanged(self) -> None:
        if self._listed() != self._at_first:
            raise DataCheckError(CHANGED)

    def _read_by(self, scan: Any) -> list[FileStatus]:
        """As Spark listed them. Those of other partitions may change as they like."""
        if "partitionFilters" not in dir(scan) or "allFiles" not in dir(
            index := scan.relation().location()
        ):
            return []
        filters = self._java.list(scan.partitionFilters())
        known = [f for f in filters if not re.search("subquery|dynamicpruning", f.toString())]
        return scanned_files(self._java, index, known)

    def _listed(self) -> set[FileStatus]:
        folders = {path.rpartition("/")[0] + "/" for path in self._paths}
        listed = (file for folder in folders for file in list_folder(self._java, folder))
        return {file for file in listed if file.path in self._paths}
