"""A table's recent commits, and the notes that writes leave in them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import timezone
from typing import Any, NamedTuple

from pyspark.sql import Row, SparkSession

from gce_spark._spark.addresses import Address
from gce_spark._spark.delta.tables import CREATION_NOTE, query

_RECENT_COMMITS = 1_000
_AT_FIRST = 10


class Commit(NamedTuple):
    version: int
    operation: str
    mode: str | None
    note: dict[str, Any]
    rows: int | None
    time: str
    restored: int | None  # the version that it went back to


def latest_version(spark: SparkSession, address: Address) -> int:
    return _last(spark, address, 1)[0].version


def recent_commits(spark: SparkSession, address: Address) -> Iterator[Commit]:
    """Newest first. What is sought is nearly always among the first few."""
    first = _last(spark, address, min(_AT_FIRST, _RECENT_COMMITS))
    yield from first
    if len(first) == _AT_FIRST:
        rest = _last(spark, address, _RECENT_COMMITS)
        yield from (commit for commit in rest if commit.version < first[-1].version)


def all_commits(spark: SparkSession, address: Address) -> list[Commit]:
    """Oldest first, as far back as Delta has kept its log."""
    rows = query(spark, f"DESCRIBE HISTORY {address.sql}").collect()
    return list(map(_commit, reversed(rows)))


def find_write(spark: SparkSession, address: Address, write_id: str) -> Commit | None:
    commits = recent_commits(spark, address)
    return next((commit for commit in commits if commit.note.get("write_id") == write_id), None)


def find_run(
    spark: SparkSession, address: Address, run_id: str, batch_id: int | None
) -> tuple[Commit | None, bool]:
    """The latest append of this run or batch, and whether the commit after it took it back."""
    undone = False
    for commit in recent_commits(spark, address):
        # The first release noted an overwrite's run id just as it did an append's.
        is_append = commit.note.get("repeatable", commit.mode != "Overwrite")
        if is_append and commit.note.get("run_id") == run_id:
            is_behind = batch_id is not None and (commit.note.get("batch_id") or 0) < batch_id
            return (None, False) if is_behind else (commit, undone)
        undone = commit.operation == "RESTORE"
    return None, False


def _last(spark: SparkSession, address: Address, most: int) -> list[Commit]:
    history = query(spark, f"DESCRIBE HISTORY {address.sql} LIMIT {most}")
    return list(map(_commit, history.collect()))


def _commit(row: Row) -> Commit:
    note, parameters = row["userMetadata"], row["operationParameters"] or {}
    if row["version"] == 0 and note is None:
        note = _parsed(parameters.get("properties")).get(CREATION_NOTE)
    rows = (row["operationMetrics"] or {}).get("numOutputRows")
    restored = parameters.get("version") if row["operation"] == "RESTORE" else None
    return Commit(
        row["version"],
        row["operation"],
        parameters.get("mode"),
        _parsed(note),
        rows and int(rows),
        row["timestamp"].astimezone(timezone.utc).isoformat(timespec="seconds"),
        int(restored) if restored else None,
    )


def _parsed(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # Other writers put there what they like.
        return dict(json.loads(text or ""))
    return {}
