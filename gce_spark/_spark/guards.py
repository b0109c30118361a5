"""What is checked of an output table before anything is written to it."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._core import names
from gce_spark._settings import Writing
from gce_spark._spark import delta
from gce_spark._spark.encoding import STAMP
from gce_spark._spark.failures import explained
from gce_spark._spark.places import Place, comparable, sources
from gce_spark.errors import DataCheckError, SettingsError, StorageError

_REWRITE = "Rewrite the whole table with --mode overwrite, or write to another."


@dataclass(frozen=True)
class Target:
    place: Place
    table: delta.Table | None  # None while it does not exist


def look_at(df: DataFrame, place: Place) -> Target:
    spark = df.sparkSession
    with explained(f"Opening {place}", StorageError):
        if not place.is_path and not spark.catalog.tableExists(place.text):
            schema = place.text[: place.text.rfind("`.`") + 1]
            if schema and not spark.catalog.databaseExists(schema):
                raise StorageError(
                    f"There is no schema {schema} for table {place}. Create it first, "
                    f"or write ./{place} if a folder is meant."
                )
            return Target(place, None)
        if delta.is_delta(spark, place):
            return Target(place, delta.describe(spark, place))
        if not place.is_path or _holds_other_files(df, place):
            raise StorageError(
                f"{place} exists and is not a Delta table. Choose another output, or remove it."
            )
    _check_writable(place)
    return Target(place, None)


def check_not_input(df: DataFrame, target: Target) -> None:
    place, table = target.place, target.table
    source = sources.get(df, {}).get("input", "")
    clash = source.lower() == str(place).lower() if not place.is_path else False
    if table or place.is_path:
        output = comparable(table.location, is_uri=True) if table else comparable(place.text)
        clash |= "/" in source and output.startswith(comparable(source))
        if table and not clash:
            clash = any(comparable(f, is_uri=True).startswith(output) for f in df.inputFiles())
    if clash:
        raise StorageError(f"The output {place} is the input, or inside it. Choose another.")


def check_mode(target: Target, settings: Writing) -> None:
    if target.table is None:
        return
    if settings.mode in (None, "error") and not settings.replace_where:
        raise StorageError(
            f"The table {target.place} exists. Say what to do with it: --mode append, "
            "--mode overwrite or --replace-where."
        )
    wanted, actual = settings.partition_by, target.table.partitions
    if is_partial(settings) and wanted is not None and _lower(wanted) != _lower(actual):
        raise StorageError(
            f"{target.place} is partitioned by {names.listing(actual) or 'nothing'}, "
            f"not by {names.listing(wanted) or 'nothing'}. Drop --partition-by. {_REWRITE}"
        )


def is_partial(settings: Writing) -> bool:
    """Whether rows that are in the table stay there."""
    return settings.mode == "append" or bool(settings.replace_where)


def check_compatible(encoded: T.StructType, target: Target) -> None:
    """New vectors may join old ones only if they mean the same."""
    assert target.table is not None
    name, ours = next(iter(_stamps(encoded).items()))
    theirs = _stamps(target.table.schema).get(name)
    if theirs is None:
        raise StorageError(
            f"{target.place} has no column {name!r} of gce_spark vectors, so it is not known "
            f"to be compatible with this model. Check --output-column and --layout. {_REWRITE}"
        )
    if theirs["space_id"] != ours["space_id"] or theirs["slices"] != ours["slices"]:
        raise StorageError(
            f"{target.place} holds vectors of space {theirs['space_id'][:12]}, and this model's "
            f"space {ours['space_id'][:12]} is incompatible with it. Use the table's model, or "
            f"one that extends it. {_REWRITE}"
        )
    old, new = _types(target.table.schema), _types(encoded)
    if old != new:  # Delta would fill a column that is left out with nulls.
        only = [
            sorted(f"{n} {t}" for n, t in a.items() - b.items())
            for a, b in ((old, new), (new, old))
        ]
        raise StorageError(
            f"The columns differ from those of {target.place}. Only in the table: "
            f"{names.listing(only[0]) or 'none'}. Only in the new rows: "
            f"{names.listing(only[1]) or 'none'}. Match them with --keep or a cast. {_REWRITE}"
        )


def check_predicate(kept: DataFrame, predicate: str) -> None:
    with explained("--replace-where", SettingsError, "It can only use columns that are kept."):
        _ = kept.select(F.expr(predicate).alias("holds")).where("holds").schema


def check_inside(df: DataFrame, predicate: str) -> None:
    if not df.where(~F.coalesce(F.expr(predicate), F.lit(False))).isEmpty():
        raise DataCheckError(
            f"Some rows lie outside --replace-where ({predicate}), so a rerun would double them. "
            "Give --where the same condition."
        )


def check_rows(
    rows: int, rates: dict[str, dict[str, float]], target: Target, settings: Writing
) -> None:
    if not rows and settings.mode != "append" and target.table and not settings.allow_empty:
        part = f"the rows where {settings.replace_where} in" if settings.replace_where else "all of"
        raise DataCheckError(
            f"The input is empty, and writing it would wipe {part} {target.place}. "
            "Check the input and --where, or pass --allow-empty."
        )
    limit = 1 if settings.max_unseen_rate is None else settings.max_unseen_rate
    over = [
        f"{name} {rate['unseen']:.2%}" for name, rate in rates.items() if rate["unseen"] > limit
    ]
    if over:
        raise DataCheckError(
            f"Too many values are unseen: {names.listing(over)}, against --max-unseen-rate "
            f"{limit:g}. Nothing was written. Check the input, or extend the model."
        )


def _stamps(schema: T.StructType) -> dict[str, dict[str, Any]]:
    """The last stamped column comes first: those before it were carried over from the input."""
    stamped = (field for field in reversed(schema.fields) if STAMP in field.metadata)
    return {field.name.lower(): json.loads(field.metadata[STAMP]) for field in stamped}


def _types(schema: T.StructType) -> dict[str, str]:
    stored = (field for field in schema.fields if not isinstance(field.dataType, T.NullType))
    return {field.name.lower(): field.dataType.simpleString() for field in stored}


def _lower(columns: list[str]) -> list[str]:
    return [name.lower() for name in columns]


def _holds_other_files(df: DataFrame, place: Place) -> bool:
    """Files that a later VACUUM would delete. A first write that died leaves only Delta's own."""
    if place.text.startswith("file:"):
        path = str(place)
        if not os.path.isdir(path):
            return os.path.exists(path)
        entries = os.listdir(path)
        return "_delta_log" not in entries and any(not e.startswith((".", "_")) for e in entries)
    try:
        files = df.sparkSession.read.format("binaryFile").load(place.text).inputFiles()
    except AnalysisException:
        return False
    return any(not file.endswith(".zstd.parquet") for file in files)


def _check_writable(place: Place) -> None:
    if place.text.startswith("file:"):
        nearest = str(place)
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        if not (os.path.isdir(nearest) and os.access(nearest, os.W_OK)):
            raise StorageError(f"Cannot write {place}: {nearest} is no writable folder.")
