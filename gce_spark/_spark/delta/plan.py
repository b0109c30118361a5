"""The first step of a write: read all that it depends on, once."""

from __future__ import annotations

import os
from dataclasses import dataclass, replace

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from gce_spark._options.groups import Writing
from gce_spark._spark.addresses import Address, comparable, literal_glob, source_of
from gce_spark._spark.delta import log, tables
from gce_spark._spark.delta.log import find_run
from gce_spark._spark.delta.tables import Table
from gce_spark._spark.runtime.failures import explain_errors
from gce_spark._spark.runtime.session import is_connect
from gce_spark._store.paths import qualify
from gce_spark.errors import StorageError


@dataclass(frozen=True)
class Plan:
    address: Address
    settings: Writing
    table: Table | None  # None while it does not exist
    version: int | None
    is_input: bool  # whether the output is, or lies inside, what the rows are read from
    written_as: int | None = None  # the version that makes this write needless
    run_attempt: int = 0  # above that of any append of this run that a RESTORE has undone
    whole_history: bool = False  # whether a run is sought past the recent commits

    @property
    def partitions(self) -> list[str]:
        if self.settings.partition_by is not None:
            return self.settings.partition_by
        return self.table.partitions if self.table else []

    @property
    def clustering(self) -> list[str]:
        return self.table.clustering if self.table and not self.partitions else []


def plan_write(
    df: DataFrame, address: Address, settings: Writing, *, whole_history: bool = False
) -> Plan:
    spark = df.sparkSession
    with explain_errors(f"Opening {address}", StorageError):
        if not _holds_table(df, address):
            return Plan(address, settings, None, None, is_input(df, address, None))
        version = log.latest_version(spark, address)  # First, so that no later commit is missed.
        table = tables.describe(spark, address)
        plan = Plan(address, settings, table, version, is_input(df, address, table))
        if settings.mode == "ignore":
            return replace(plan, written_as=version)
        if settings.is_repeatable:
            commits = log.newest_first(spark, address, whole_history=whole_history)
            earlier = find_run(spark, address, commits, str(settings.run_id), settings.batch_id)
            return replace(
                plan,
                written_as=earlier.version,
                run_attempt=earlier.attempt,
                whole_history=whole_history,
            )
        return plan


def refresh_plan(plan: Plan, df: DataFrame) -> Plan:
    """The same plan, unless another writer has committed since it was made."""
    if plan.table and log.latest_version(df.sparkSession, plan.address) == plan.version:
        return plan
    return plan_write(df, plan.address, plan.settings, whole_history=plan.whole_history)


def _holds_table(df: DataFrame, address: Address) -> bool:
    """Whether a Delta table is there. If not, one must be able to be created."""
    spark = df.sparkSession
    if not address.is_path and not spark.catalog.tableExists(address.text):
        schema = address.text[: address.text.rfind("`.`") + 1]
        if schema and not spark.catalog.databaseExists(schema):
            raise StorageError(
                f"There is no schema {schema} for table {address}. Create it first, "
                f"or write ./{address} if a folder is meant."
            )
        return False
    if tables.is_delta(spark, address):
        return True
    if not address.is_path or _holds_other_files(spark, address):
        raise StorageError(
            f"{address} exists and is not a Delta table. Choose another output, or remove it."
        )
    _check_writable(address)
    return False


def is_input(df: DataFrame, address: Address, table: Table | None) -> bool:
    source = (source_of(df) or {}).get("input", "")
    if not address.is_path and source.lower() == str(address).lower():
        return True
    if not table and not address.is_path:
        return False
    in_full = str if is_connect(df.sparkSession) else qualify
    output = comparable(table.location, is_uri=True) if table else comparable(in_full(address.text))
    if "/" in source and output.startswith(comparable(source)):
        return True
    if "/" in source and output.startswith(comparable(in_full(source))):
        # A local source is recorded without its scheme too.
        return not any(file.startswith("file:") for file in df.inputFiles())
    files = df.inputFiles() if table else []
    return any(comparable(file, is_uri=True).startswith(output) for file in files)


def _holds_other_files(spark: SparkSession, address: Address) -> bool:
    """Files that a later VACUUM would delete. A first write that died leaves Delta's log folder."""
    if address.text.startswith("file:") and not is_connect(spark):
        path = str(address)
        if not os.path.isdir(path):
            return os.path.exists(path)
        entries = os.listdir(path)
        return "_delta_log" not in entries and any(not e.startswith((".", "_")) for e in entries)

    def files(path: str) -> list[str] | None:
        reader = spark.read.format("binaryFile").option("recursiveFileLookup", True)
        try:
            return reader.load(literal_glob(path)).inputFiles()
        except AnalysisException as error:
            if "PATH_NOT_FOUND" not in str(error):
                raise
            return None

    return bool(files(address.text)) and files(f"{address.text}/_delta_log") is None


def _check_writable(address: Address) -> None:
    if address.text.startswith("file:"):
        nearest = str(address)
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
            raise StorageError(f"Cannot write {address}: {nearest} is no writable folder.")
