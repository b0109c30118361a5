"""Columns that folder names such as zip=01234 give."""

from __future__ import annotations

import re
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import types as T

from gce_spark._spark.read.files import Files

_INTEGER = re.compile(r"0|-?[1-9]\d*")
_FRACTION = re.compile(r"-?(0|[1-9]\d*)(\.\d+(E-?\d+)?)?|NaN|-?Infinity")


def partition_types(files: Files) -> dict[str, T.DataType]:
    """As Spark infers them, but text where a number would lose a folder's spelling."""
    types = {name: files.listing.schema[name].dataType for name in files.partition_columns}
    folders = list(map(_folders, files.paths)) if types else []
    for name, kind in types.items():
        if isinstance(kind, T.NumericType):
            spelled = {text for found in folders if (text := found.get(name)) is not None}
            if not _are_numbers(spelled):
                types[name] = T.StringType()
    return types


def retype(schema: T.StructType, types: dict[str, T.DataType]) -> T.StructType:
    return T.StructType(
        [T.StructField(f.name, types[f.name]) if f.name in types else f for f in schema.fields]
    )


def with_partitions(table: pa.Table, path: str, columns: list[str]) -> pa.Table:
    """For a file that the driver has read. The new columns are text."""
    folders = _folders(path)
    for name in columns:
        value = pa.repeat(pa.scalar(folders.get(name), pa.string()), len(table))
        table = table.drop_columns([name] * (name in table.column_names)).append_column(name, value)
    return table


def _are_numbers(spelled: set[str]) -> bool:
    if all(map(_INTEGER.fullmatch, spelled)):
        return True
    return all(map(_FRACTION.fullmatch, spelled)) and len(set(map(float, spelled))) == len(spelled)


def _folders(path: str) -> dict[str, str | None]:
    named = (map(unquote, part.split("=", 1)) for part in path.split("/")[:-1] if "=" in part)
    return {name: None if text == "__HIVE_DEFAULT_PARTITION__" else text for name, text in named}
