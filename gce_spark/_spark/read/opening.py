"""Open any input as a Spark frame, pinned to one version if it has versions."""

from __future__ import annotations

import os
import re
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession

from gce_spark._host.messages import warn
from gce_spark._options.calls import flag
from gce_spark._options.groups import Reading
from gce_spark._spark.addresses import COMPRESSIONS, EXTENSIONS, Address, address_of, note_source
from gce_spark._spark.columns import verbatim
from gce_spark._spark.delta import log, tables
from gce_spark._spark.read.columnar import read_columnar
from gce_spark._spark.read.csv_files import read_csv
from gce_spark._spark.read.files import Files, exists, list_files, shown
from gce_spark._spark.read.json_lines import read_json
from gce_spark._spark.runtime.failures import explain, explain_errors
from gce_spark.errors import InputError, SettingsError

_PARENT = re.compile(r"(?s)(.*[^/:])/[^/]+")
_CSV_OPTIONS = ("delimiter", "encoding", "escape", "header", "names", "skip_rows", "null_values")


def read(spark: SparkSession, source: str | os.PathLike[str], settings: Reading) -> DataFrame:
    is_table = None if settings.format in (None, "delta") else settings.format == "table"
    address = address_of(spark, source, is_table)
    with explain_errors(f"Reading {address}", InputError):
        df, record = _open(spark, address, settings)
    if settings.where:
        with explain_errors("The filter (--where)", SettingsError):
            df = df.where(verbatim(spark, settings.where))
            _ = df.schema  # Connect checks a plan only when asked.
    note_source(df, {"input": str(address), **record, "where": settings.where})
    return df


def _open(
    spark: SparkSession, address: Address, settings: Reading
) -> tuple[DataFrame, dict[str, Any]]:
    if not address.is_path and not spark.catalog.tableExists(address.text):
        raise InputError(
            f"There is no file, folder or catalog table named {address}. Check the name."
        )
    if settings.format in (None, "delta", "table") and _is_delta(spark, address):
        _check_options(settings, "delta")
        return _open_delta(spark, address, settings.version_as_of)
    if settings.format == "delta":
        raise InputError(f"{address} is not a Delta table. Check the path, or drop --format.")
    if not address.is_path:
        _check_options(settings, "table")
        return spark.table(address.text), {"format": "table"}
    _check_outside_delta(spark, address, settings)
    files = list_files(spark, address)
    kind = settings.format or _format_of(files)
    _check_options(settings, kind)
    if kind == "csv":
        return read_csv(files, settings), {"format": kind}
    if kind == "json":
        return read_json(files), {"format": kind}
    return read_columnar(files, kind), {"format": kind}


def _is_delta(spark: SparkSession, address: Address) -> bool:
    try:
        return tables.is_delta(spark, address)
    except Exception as error:  # HDFS refuses to look for Delta's log below a file.
        if "(is not a directory)" not in str(error):
            raise
        return False


def _open_delta(
    spark: SparkSession, address: Address, asked: int | None
) -> tuple[DataFrame, dict[str, Any]]:
    try:
        version = log.latest_version(spark, address) if asked is None else asked
        return tables.read_version(spark, address, version), {"format": "delta", "version": version}
    except AnalysisException as error:
        # A table with row filters or masks allows no time travel.
        if asked is not None or address.is_path:
            raise
        df = spark.table(address.text)
        warn(
            f"{explain(error, f'Pinning {address} to a version')} It is read as it is at each pass."
        )
        return df, {"format": "delta"}


def _check_options(settings: Reading, kind: str) -> None:
    if settings.version_as_of is not None and kind != "delta":
        raise SettingsError(f"--version-as-of needs a Delta table, and the input is {kind}.")
    for name in _CSV_OPTIONS:
        if kind != "csv" and getattr(settings, name) not in (None, []):
            raise SettingsError(f"{flag(name)} is for CSV, and the input is {kind}. Drop it.")


def _check_outside_delta(spark: SparkSession, address: Address, settings: Reading) -> None:
    """A Delta table's folder still holds the files of deleted rows."""
    parent = address.text
    while settings.format is None and (above := _PARENT.fullmatch(parent)):
        parent = above[1]
        if exists(spark, f"{parent}/_delta_log"):
            raise InputError(
                f"{address} is inside the Delta table {shown(parent)}. Read that, with --where."
            )


def _format_of(files: Files) -> str:
    compressed = rf"\.({'|'.join(COMPRESSIONS)})$"
    endings = {re.sub(compressed, "", path.lower()).rpartition(".")[2] for path in files.paths}
    kinds = {EXTENSIONS[ending] for ending in endings if ending in EXTENSIONS}
    if len(kinds) > 1:
        raise InputError(
            f"{files.address} holds files of several formats ({', '.join(sorted(kinds))}). "
            "Pick one with a glob, such as '*.csv'."
        )
    if kinds:
        return kinds.pop()
    start = files.head(files.paths[0]).lstrip()
    signatures = {b"PAR1": "parquet", b"ORC\n": "orc", b'{"': "json"}
    return next((kind for magic, kind in signatures.items() if start.startswith(magic)), "csv")
