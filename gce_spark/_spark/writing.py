"""Check, encode and commit: one Delta version for each run, or none."""

from __future__ import annotations

import json
import re
import uuid
from typing import Any

from pyspark.sql import DataFrame
from tenacity import Retrying, retry_if_exception, stop_after_attempt, wait_random_exponential

from gce_spark._core import layouts, names
from gce_spark._core.model import Model
from gce_spark._core.reports import WriteReport
from gce_spark._progress import say
from gce_spark._settings import Encoding, Writing
from gce_spark._spark import delta, encoding, guards
from gce_spark._spark.columns import column
from gce_spark._spark.failures import explain, from_spark
from gce_spark._spark.guards import Target
from gce_spark._spark.places import Place, sources
from gce_spark._spark.watching import watched
from gce_spark.errors import StorageError, WriteError

_MAPPING = "delta.columnMapping.mode"
_NEEDS_MAPPING = re.compile(r"[ ,;{}()\n\t=]")
_CONFLICT = re.compile(
    r"Concurrent\w+Exception|(Metadata|Protocol)ChangedException|DELTA_CONCURRENT"
)
_CREATED_MEANWHILE = re.compile(r"DELTA_PATH_EXISTS|ALREADY_EXISTS|NON_EMPTY_LOCATION")
_RECENT_COMMITS = 1_000


def check(
    df: DataFrame, place: Place, shape: Encoding, settings: Writing
) -> tuple[Target, list[str]]:
    """All that can be refused without a model. Returns the target and the columns to keep."""
    target = guards.look_at(df, place)
    guards.check_not_input(df, target)
    if not _is_repeatable(settings):
        guards.check_mode(target, settings)
    kept = layouts.kept_columns(df.columns, shape.keep, _partitions(target, settings))
    if shape.layout in ("array", "vector"):
        layouts.check_clash(kept, [shape.output_column])
    if settings.replace_where:
        guards.check_predicate(df.select(*map(column, kept)), settings.replace_where)
    return target, kept


def write(
    df: DataFrame, model: Model, place: Place, shape: Encoding, settings: Writing
) -> WriteReport:
    spark = df.sparkSession
    target, kept = check(df, place, shape, settings)
    if _is_repeatable(settings) and target.table:
        version = delta.find_commit(spark, place, "run_id", str(settings.run_id), _RECENT_COMMITS)
        if version is not None:
            return _skipped(place, version, model, settings)
    encoded = encoding.encode(df, model, kept, shape)
    check_table(encoded, target, settings)
    with watched(spark, "Checking values"):
        if settings.replace_where:
            guards.check_inside(df, settings.replace_where)
        rows, rates = encoding.coverage(df, model)
    guards.check_rows(rows, rates, target, settings)
    note = {
        "model_id": model.id,
        "space_id": model.space_id,
        "run_id": settings.run_id,
        "write_id": uuid.uuid4().hex,
        "source": sources.get(df),
    }
    with watched(spark, "Writing"):
        _commit_with_retries(encoded, place, settings, note)
        version = delta.find_commit(
            spark, place, "write_id", str(note["write_id"]), _RECENT_COMMITS
        )
    if version is None and rows and _is_repeatable(settings):  # Delta remembers past its history.
        return _skipped(place, None, model, settings)
    return WriteReport(str(place), version, rows, False, model.id, rates)


def commit(df: DataFrame, target: Target, settings: Writing, note: dict[str, Any]) -> None:
    place, table = target.place, target.table
    options = {"compression": "zstd", "userMetadata": json.dumps(note)}
    if _is_repeatable(settings):
        # An application for each run: Delta skips any version at or below an application's last.
        options |= {"txnAppId": f"gce_spark:{settings.run_id}", "txnVersion": "0"}
    partitions = names.resolve(_partitions(target, settings), df.columns)
    needs_mapping = any(map(_NEEDS_MAPPING.search, df.columns))
    if table is None:
        _create(df, place, partitions, options, {_MAPPING: "name"} if needs_mapping else {})
        return
    if needs_mapping and table.properties.get(_MAPPING, "none") == "none":
        raise StorageError(
            f"A column name needs column mapping, which {place} lacks. Run ALTER TABLE "
            f"{place.sql} SET TBLPROPERTIES ('{_MAPPING}' = 'name')."
        )
    # A session's dynamic mode would leave other partitions with the old model's vectors.
    writer = df.write.format("delta").options(partitionOverwriteMode="static", **options)
    if settings.mode == "append":
        writer = writer.mode("append")
    elif settings.replace_where:
        writer = writer.mode("overwrite").option("replaceWhere", settings.replace_where)
    else:
        writer = writer.mode("overwrite").option("overwriteSchema", True).partitionBy(partitions)
    if place.is_path:
        writer.save(place.text)
    else:
        writer.saveAsTable(place.text)


def _create(
    df: DataFrame,
    place: Place,
    partitions: list[str],
    options: dict[str, str],
    properties: dict[str, str],
) -> None:
    """Fails if the table was created meanwhile, where an append would skip its checks."""
    if place.is_path:
        df.write.save(place.text, "delta", "error", partitions, **options, **properties)
        return
    writer = df.writeTo(place.text).using("delta").options(**options)
    for key, value in {**properties, delta.CREATION_NOTE: options["userMetadata"]}.items():
        writer = writer.tableProperty(key, value)
    if partitions:
        writer = writer.partitionedBy(*map(column, partitions))
    writer.create()


def _commit_with_retries(
    encoded: DataFrame, place: Place, settings: Writing, note: dict[str, Any]
) -> None:
    """A commit that lost a race has changed nothing, so trying again doubles no row."""

    def attempt() -> None:
        target = guards.look_at(encoded, place)  # The winner may have changed the table's space.
        check_table(encoded, target, settings)
        commit(encoded, target, settings, note)

    retrying = Retrying(
        retry=retry_if_exception(_is_conflict),
        stop=stop_after_attempt(settings.retries + 1),
        wait=wait_random_exponential(multiplier=0.5, max=30),
        before_sleep=lambda _: say("Another writer committed first. Trying again."),
        reraise=True,
    )
    try:
        retrying(attempt)
    except Exception as error:
        if _is_conflict(error):
            raise WriteError(
                f"Other writers to {place} won {settings.retries + 1} time(s) in a row. Nothing "
                "was written. Raise --retries, or partition the table by the replaced column."
            ) from error
        if from_spark(error):
            raise explain(error, f"Writing {place}", WriteError) from error
        raise


def check_table(encoded: DataFrame, target: Target, settings: Writing) -> None:
    guards.check_mode(target, settings)
    if target.table and guards.is_partial(settings):
        guards.check_compatible(encoded.schema, target)


def _is_conflict(error: BaseException) -> bool:
    text = f"{type(error).__name__} {error}"
    return from_spark(error) and bool(_CONFLICT.search(text) or _CREATED_MEANWHILE.search(text))


def _is_repeatable(settings: Writing) -> bool:
    """Overwrites need no run id: doing one twice does no harm, and may be meant."""
    return bool(settings.run_id) and settings.mode != "overwrite" and not settings.replace_where


def _partitions(target: Target, settings: Writing) -> list[str]:
    if settings.partition_by is not None:
        return settings.partition_by
    return target.table.partitions if target.table else []


def _skipped(place: Place, version: int | None, model: Model, settings: Writing) -> WriteReport:
    say(f"Skipped: run {settings.run_id!r} has been written to {place} already.")
    return WriteReport(str(place), version, 0, True, model.id)
