"""A table's recent commits, and the notes that writes leave in them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple

from pyspark.sql import Row, SparkSession

from gce_spark._spark.addresses import Address
from gce_spark._spark.delta.tables import CREATION_NOTE, query

_RECENT_COMMITS = 1_000
_AT_FIRST = 10
_ALL = 2**31 - 1


class Commit(NamedTuple):
    version: int
    operation: str
    mode: str | None
    note: dict[str, Any]
    rows: int | None
    moment: datetime
    restored_version: int | None  # A RESTORE names one of these two.
    restored_time: str | None

    @property
    def time(self) -> str:
        return self.moment.isoformat(timespec="seconds")


def latest_version(spark: SparkSession, address: Address) -> int:
    return _last(spark, address, 1)[0].version


def newest_first(
    spark: SparkSession, address: Address, *, whole_history: bool = False
) -> Iterator[Commit]:
    """Read in steps, since what is sought is nearly always among the first few."""
    below = float("inf")
    for most in (min(_AT_FIRST, _RECENT_COMMITS), _RECENT_COMMITS, *[_ALL] * whole_history):
        found = _last(spark, address, most)
        yield from (commit for commit in found if commit.version < below)
        if len(found) < most:
            return
        below = min(below, found[-1].version)


def all_commits(spark: SparkSession, address: Address) -> list[Commit]:
    """Oldest first, as far back as Delta has kept its log."""
    rows = query(spark, f"DESCRIBE HISTORY {address.sql}").collect()
    return list(map(_commit, reversed(rows)))


def find_write(spark: SparkSession, address: Address, write_id: str) -> Commit | None:
    commits = newest_first(spark, address)
    return next((commit for commit in commits if commit.note.get("write_id") == write_id), None)


def _last(spark: SparkSession, address: Address, most: int) -> list[Commit]:
    history = query(spark, f"DESCRIBE HISTORY {address.sql}{f' LIMIT {most}' * (most < _ALL)}")
    return list(map(_commit, history.collect()))


def _commit(row: Row) -> Commit:
    note, parameters = row["userMetadata"], row["operationParameters"] or {}
    if row["version"] == 0 and note is None:
        note = _parse_note(parameters.get("properties")).get(CREATION_NOTE)
    rows = (row["operationMetrics"] or {}).get("numOutputRows")
    restored = parameters if row["operation"] == "RESTORE" else {}
    return Commit(
        row["version"],
        row["operation"],
        parameters.get("mode"),
        _parse_note(note),
        rows and int(rows),
        row["timestamp"].astimezone(timezone.utc),
        int(restored["version"]) if str(restored.get("version")).isdecimal() else None,
        restored.get("timestamp") or restored.get("datetime"),  # delta-rs has the latter
    )


def _parse_note(text: str | None) -> dict[str, Any]:
    with suppress(ValueError, TypeError):  # Other writers put there what they like.
        return dict(json.loads(text or ""))
    return {}
