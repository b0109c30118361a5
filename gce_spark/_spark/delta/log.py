"""A table's commits, the notes that writes leave in them, and which a RESTORE has undone."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import datetime, timezone
from typing import Any, NamedTuple

import pandas as pd
from pyspark.sql import Row, SparkSession

from gce_spark._spark.addresses import Address
from gce_spark._spark.delta import tables
from gce_spark._spark.delta.tables import CREATION_NOTE, query
from gce_spark._spark.runtime.failures import from_spark
from gce_spark.errors import StorageError

_RECENT_COMMITS = 1_000
_AT_FIRST = 10
_ALL = 2**31 - 1

_MOST_CANDIDATES = 200
_EXPIRED = re.compile("Cannot time travel|DELTA_VERSION_NOT_FOUND|DELTA_UNSUPPORTED_TIME_TRAVEL")
_ZONES = pd.timedelta_range("-12h", "14h", freq="15min")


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


class EarlierRun(NamedTuple):
    version: int | None  # that holds the run's rows, or None if they are to be written
    attempt: int  # above that of every append of the run that a RESTORE has undone


def mark_not_undone(
    spark: SparkSession, address: Address, commits: Iterable[Commit]
) -> Iterator[tuple[Commit, bool]]:
    """Takes commits newest first. One does not stand if a RESTORE has gone back past it."""
    newest = float("inf")
    for commit in commits:
        stands = commit.version <= newest
        yield commit, stands
        if stands and commit.operation == "RESTORE":
            newest = _restored_version(spark, address, commit)


def find_run(
    spark: SparkSession,
    address: Address,
    commits: Iterable[Commit],
    run_id: str,
    batch_id: int | None,
) -> EarlierRun:
    attempt = 0
    for commit, stands in mark_not_undone(spark, address, commits):
        # The first release noted an overwrite's run id just as it did an append's.
        is_append = commit.note.get("repeatable", commit.mode != "Overwrite")
        if not is_append or commit.note.get("run_id") != run_id:
            continue
        if not stands:
            attempt = max(attempt, commit.version + 1)
        elif batch_id is not None and (commit.note.get("batch_id") or 0) < batch_id:
            return EarlierRun(None, max(attempt, commit.note.get("attempt", 0)))
        else:
            return EarlierRun(commit.version, attempt)
    return EarlierRun(None, attempt)


def _restored_version(spark: SparkSession, address: Address, restore: Commit) -> int:
    """A RESTORE to a time logs that time alone, in an unnamed zone. The files settle it."""
    if restore.restored_version is not None:
        return restore.restored_version
    earlier = [commit for commit in all_commits(spark, address) if commit.version < restore.version]
    files = _files(spark, address, restore.version)
    for version in _candidates(earlier, restore.restored_time)[:_MOST_CANDIDATES]:
        if files is not None and _files(spark, address, version) == files:
            return version
    if earlier and earlier[0].version == 0 and files is not None:
        raise StorageError(
            f"Version {restore.version} of {address} is a RESTORE, and it is not known to which "
            "version. Restore the table again with VERSION AS OF."
        )
    return -1  # It went back past all that the log still tells of.


def _candidates(earlier: list[Commit], time: str | None) -> list[int]:
    """The versions that the time names in some zone, and then the others."""
    versions = pd.Series([commit.version for commit in earlier], dtype="int64")
    likely: list[int] = []
    with suppress(ValueError, IndexError):
        moments = pd.to_datetime(str(time), utc=True) - _ZONES
        times = pd.DatetimeIndex(pd.to_datetime([c.moment for c in earlier], utc=True))
        places = times.searchsorted(moments, side="right") - 1
        likely = versions.take(places[places >= 0]).value_counts().index[::-1].tolist()
    return list(dict.fromkeys([*likely, *versions[::-1].tolist()]))


def _files(spark: SparkSession, address: Address, version: int) -> set[str] | None:
    try:
        return set(tables.read_version(spark, address, version).inputFiles())
    except Exception as error:
        if from_spark(error) and _EXPIRED.search(str(error)):
            return None
        raise
