"""The first step of a write: read all that it depends on, once."""

from __future__ import annotations

import os
from dataclasses import dataclass

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame

from gce_spark._options.groups import Writing
from gce_spark._spark.addresses import Address, comparable, sources
from gce_spark._spark.delta import tables
from gce_spark._spark.delta.tables import Table
from gce_spark._spark.runtime.failures import explained
from gce_spark.errors import StorageError


@dataclass(frozen=True)
class Plan:
    address: Address
    settings: Writing
    table: Table | None  # None while it does not exist
    is_input: bool  # whether the output is, or lies inside, what the rows are read from
    written_as: int | None  # the version that holds this run already

    @property
    def partitions(self) -> list[str]:
        if self.settings.partition_by is not None:
            return self.settings.partition_by
        return self.table.partitions if self.table else []


def plan_write(df: DataFrame, address: Address, settings: Writing) -> Plan:
    with explained(f"Opening {address}", StorageError):
        table, written_as = _table_at(df, address), None
        if table and settings.is_repeatable:
            written_as = tables.find_commit(df.sparkSession, address, "run_id", settings.run_id)
        return Plan(address, settings, table, _is_input(df, address, table), written_as)


def _table_at(df: DataFrame, address: Address) -> Table | None:
    """The Delta table there, or None where one can be created."""
    spark = df.sparkSession
    if not address.is_path and not spark.catalog.tableExists(address.text):
        schema = address.text[: address.text.rfind("`.`") + 1]
        if schema and not spark.catalog.databaseExists(schema):
            raise StorageError(
                f"There is no schema {schema} for table {address}. Create it first, "
                f"or write ./{address} if a folder is meant."
            )
        return None
    if tables.is_delta(spark, address):
        return tables.describe(spark, address)
    if not address.is_path or _holds_other_files(df, address):
        raise StorageError(
            f"{address} exists and is not a Delta table. Choose another output, or remove it."
        )
    _check_writable(address)
    return None


def _is_input(df: DataFrame, address: Address, table: Table | None) -> bool:
    source = sources.get(df, {}).get("input", "")
    if not address.is_path and source.lower() == str(address).lower():
        return True
    if not table and not address.is_path:
        return False
    output = comparable(table.location, is_uri=True) if table else comparable(address.text)
    if "/" in source and output.startswith(comparable(source)):
        return True
    files = df.inputFiles() if table else []
    return any(comparable(file, is_uri=True).startswith(output) for file in files)


def _holds_other_files(df: DataFrame, address: Address) -> bool:
    """Files that a later VACUUM would delete. A first write that died leaves only Delta's own."""
    if address.text.startswith("file:"):
        path = str(address)
        if not os.path.isdir(path):
            return os.path.exists(path)
        entries = os.listdir(path)
        return "_delta_log" not in entries and any(not e.startswith((".", "_")) for e in entries)
    try:
        files = df.sparkSession.read.format("binaryFile").load(address.text).inputFiles()
    except AnalysisException:
        return False
    return any(not file.endswith(".zstd.parquet") for file in files)


def _check_writable(address: Address) -> None:
    if address.text.startswith("file:"):
        nearest = str(address)
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
            raise StorageError(f"Cannot write {address}: {nearest} is no writable folder.")
