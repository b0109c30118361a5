"""Questions to Delta, in SQL so that they work on Connect and need no delta-spark package."""

from __future__ import annotations

import json
import os
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession
from pyspark.sql import types as T

from gce_spark._spark.addresses import Address

# Delta drops userMetadata from the commit that creates a catalog table, so it goes in here.
CREATION_NOTE = "gce_spark.created"
MAPPING = "delta.columnMapping.mode"
_RECENT_COMMITS = 1_000


@dataclass(frozen=True)
class Table:
    location: str
    schema: T.StructType
    partitions: list[str]
    properties: dict[str, str]


def needs_mapping(columns: list[str]) -> bool:
    return any(re.search(r"[ ,;{}()\n\t=]", name) for name in columns)


def is_delta(spark: SparkSession, address: Address) -> bool:
    if not address.is_path:
        described = spark.sql(f"DESCRIBE TABLE EXTENDED {address.sql}").collect()
        return any(row[0] == "Provider" and row[1].lower() == "delta" for row in described)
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
    detail = spark.sql(f"DESCRIBE DETAIL {address.sql}").collect()[0]
    schema = spark.sql(f"SELECT * FROM {address.sql}").schema
    return Table(detail["location"], schema, detail["partitionColumns"], detail["properties"])


def latest_version(spark: SparkSession, address: Address) -> int:
    return int(spark.sql(f"DESCRIBE HISTORY {address.sql} LIMIT 1").collect()[0]["version"])


def find_commit(spark: SparkSession, address: Address, key: str, value: str | None) -> int | None:
    """The latest of the recent versions whose userMetadata holds this entry."""
    history = spark.sql(f"DESCRIBE HISTORY {address.sql} LIMIT {_RECENT_COMMITS}")
    for commit in history.select("version", "userMetadata", "operationParameters").collect():
        note = commit["userMetadata"]
        if commit["version"] == 0 and note is None:
            note = _parsed(commit["operationParameters"].get("properties")).get(CREATION_NOTE)
        if _parsed(note).get(key) == value:
            return int(commit["version"])
    return None


def _parsed(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # Other writers put there what they like.
        return dict(json.loads(text or ""))
    return {}
