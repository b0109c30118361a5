"""Which models wrote a table, and whether another may join them.

Each commit notes the end of its model's line: the fit, and the extensions that added values. Two
models of one space agree if either's line leads to the other's.
"""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from typing import Any

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from gce_spark._model.record import SHORT_ID, ModelRecord
from gce_spark._options.calls import ForWrite
from gce_spark._spark.addresses import Address, address_of
from gce_spark._spark.columns import column, verbatim
from gce_spark._spark.delta import log, tables
from gce_spark._spark.delta.log import Commit, mark_not_undone
from gce_spark._spark.runtime.failures import explain_errors
from gce_spark.errors import StorageError

_NOTED_STEPS = 100


def note_of(model: ModelRecord, settings: ForWrite) -> dict[str, Any]:
    return {
        "model_id": model.whole_id,
        "space_id": model.space_id,
        "line": model.lineage[-_NOTED_STEPS:],
        "allow_sibling": settings.allow_sibling,
        "replace_where": settings.replace_where,
        "is_whole": not settings.is_partial,
        "run_id": settings.run_id,
        "batch_id": settings.batch_id,
        "repeatable": settings.is_repeatable,
    }


def may_have_siblings(model: ModelRecord, settings: ForWrite) -> bool:
    """Whether the rows that stay in the table could be a reason to refuse this model's."""
    is_extended = model.lineage[-1] != model.space_id[:SHORT_ID]
    return is_extended and settings.is_partial and not settings.allow_sibling


def check_lineage(
    spark: SparkSession, address: Address, model: ModelRecord, settings: ForWrite, version: int
) -> bool:
    """Refuse to leave rows of a sibling, as of `version`, beside this model's.

    True if the table has yet to see this lineage, so that a sibling would pass the same check.
    """
    if not may_have_siblings(model, settings):
        return False
    fit, lineage = model.space_id[:SHORT_ID], model.lineage
    history = log.newest_first(spark, address, whole_history=True)
    marked = mark_not_undone(spark, address, (c for c in history if c.version <= version))
    for commit in _skip_replaced((c for c, stands in marked if stands), settings.replace_where):
        if commit.note.get("space_id") != model.space_id:
            continue
        theirs = commit.note.get("line") or [commit.note["model_id"][:SHORT_ID]]
        if "line" in commit.note and lineage[-1] in theirs:
            return False  # It was checked against all before it.
        if theirs[-1] in (fit, *lineage):
            if commit.note.get("allow_sibling") and theirs[-1] != fit:
                break
            continue
        # Format 1 recorded no lines, so of its models too little may be known to tell.
        is_known = "line" in commit.note or bool(model.recorded_lineage)
        has_forked = lineage[0] == fit or bool(set(lineage) & set(theirs))
        if is_known and has_forked and _has_rows(spark, address, commit, settings, version):
            raise StorageError(
                f"Version {commit.version} of {address} was written by model {theirs[-1]}, and "
                f"this one, {lineage[-1]}, is on another line of extensions, so they may place a "
                "new value differently. Extend the table's model, or first replace its rows with "
                "a model that both come from. --allow-sibling writes all the same."
            )
    return True


def writes_of(spark: SparkSession, table: str | os.PathLike[str]) -> list[dict[str, Any]]:
    address = address_of(spark, table)
    with explain_errors(f"Opening {address}", StorageError):
        if not address.is_path and not spark.catalog.tableExists(address.text):
            raise StorageError(
                f"There is no model or counts folder, and no table, named {address}."
            )
        return [
            {key: getattr(commit, key) for key in ("version", "time", "operation", "rows")}
            | {key: commit.note.get(key) for key in ("model_id", "space_id", "source", "run_id")}
            for commit in log.all_commits(spark, address)
        ]


def _skip_replaced(commits: Iterable[Commit], replacing: str | None) -> Iterator[Commit]:
    """Newest first, without those whose rows a later commit has plainly removed."""
    replaced = {replacing}
    for commit in commits:
        where = commit.note.get("replace_where")
        if where and where in replaced:
            continue
        replaced.add(where)
        yield commit
        if commit.note.get("is_whole"):
            return


def _has_rows(
    spark: SparkSession, address: Address, commit: Commit, settings: ForWrite, version: int
) -> bool:
    """Whether its model's rows would outlast this write. Only a model column can deny that."""
    if not settings.model_column:
        return True
    rows = tables.read_version(spark, address, version)
    rows = rows.where(column(settings.model_column) == commit.note["model_id"])
    if settings.replace_where:
        rows = rows.where(
            ~F.coalesce(F.expr(verbatim(spark, settings.replace_where)), F.lit(False))
        )
    return not rows.isEmpty()
