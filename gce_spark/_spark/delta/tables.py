"""Questions to Delta, in SQL so that they work on Connect and need no delta-spark package."""

from __future__ import annotations

import os
import re
from contextlib import suppress
from dataclasses import dataclass

from pyspark.errors import AnalysisException, PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import types as T

from gce_spark._spark.addresses import Address
from gce_spark._spark.columns import verbatim

# Delta drops userMetadata from the commit that creates a catalog table, so it goes in here.
CREATION_NOTE = "gce_spark.created"
MAPPING = "delta.columnMapping.mode"
_UNITY_CATALOG = "io.unitycatalog.spark.UCSingleCatalog"


@dataclass(frozen=True)
class Table:
    location: str
    schema: T.StructType
    partitions: list[str]
    properties: dict[str, str]
    clustering: list[str]
    is_empty: bool
    features: list[str]  # of its protocol
    is_replaceable: bool  # Open-source Unity Catalog replaces no external table.


def query(spark: SparkSession, sql: str) -> DataFrame:
    return spark.sql(verbatim(spark, sql))


def needs_mapping(columns: list[str]) -> bool:
    return any(re.search(r"[ ,;{}()\n\t=]", name) for name in columns)


def is_delta(spark: SparkSession, address: Address) -> bool:
    if not address.is_path:
        return _is_described_as(spark, address, "Provider", "delta")
    if address.text.startswith("file:") and not os.path.isdir(f"{address}/_delta_log"):
        return False
    try:
        return bool(spark.read.format("delta").load(address.text).schema)
    except AnalysisException as error:
        absent = ("PATH_NOT_FOUND", "DOES_NOT_EXIST", "NOT_FOUND", "MISSING_", "NOT_SET")
        if any(sign in str(error) for sign in (*absent, "not a Delta table", "doesn't exist")):
            return False
        raise


def describe(spark: SparkSession, address: Address) -> Table:
    detail = query(spark, f"DESCRIBE DETAIL {address.sql}").collect()[0]
    schema = query(spark, f"SELECT * FROM {address.sql}").schema
    return Table(
        detail["location"],
        schema,
        detail["partitionColumns"],
        detail["properties"],
        detail.asDict().get("clusteringColumns") or [],
        not detail["numFiles"],
        detail.asDict().get("tableFeatures") or [],
        not (_is_in_unity(spark, address) and _is_described_as(spark, address, "Type", "external")),
    )


def read_version(spark: SparkSession, address: Address, version: int | None) -> DataFrame:
    """Without a version, it reads the one that is the latest when it runs."""
    reader = spark.read.format("delta")
    reader = reader if version is None else reader.option("versionAsOf", version)
    df = reader.load(address.text) if address.is_path else reader.table(address.text)
    _ = df.schema  # Connect checks a plan only when asked.
    return df


def _is_described_as(spark: SparkSession, address: Address, key: str, value: str) -> bool:
    described = query(spark, f"DESCRIBE TABLE EXTENDED {address.sql}").collect()
    return any(row[0] == key and row[1].lower() == value for row in described)


def _is_in_unity(spark: SparkSession, address: Address) -> bool:
    if address.is_path:
        return False
    first, *others = address.text[1:-1].split("`.`")
    catalog = first if len(others) == 2 else spark.catalog.currentCatalog()
    with suppress(PySparkException):  # Serverless compute does not show such settings.
        return spark.conf.get(f"spark.sql.catalog.{catalog}", None) == _UNITY_CATALOG
    return False
