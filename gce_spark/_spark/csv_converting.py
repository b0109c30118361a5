"""Parse on the driver the CSV files that Spark cannot read as they are."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame

from gce_spark._core import names
from gce_spark._progress import say
from gce_spark._settings import Reading
from gce_spark._spark.csv_sniffing import Layout, below, detect_encoding, malformed, sniff
from gce_spark._spark.files import HEAD_BYTES, Files, shown
from gce_spark._spark.transfer import to_spark
from gce_spark.errors import InputError

MOST_BYTES = 256 << 20
_BATCH_ROWS = 50_000


class TooLargeError(InputError):
    """The files are over what the driver converts."""


def layout_of(files: Files, settings: Reading) -> tuple[str, Layout]:
    """The first file that is not empty, and how it was saved."""
    heads = ((path, files.head(path)) for path in files.paths)
    path, head = next((found for found in heads if found[1].strip()), (files.paths[0], b""))
    encoding = settings.encoding or detect_encoding(head, shown(path))
    return path, _sniff(
        _decoded(head, encoding, shown(path), whole=False), encoding, settings, path
    )


def convert(files: Files, settings: Reading) -> DataFrame:
    """Each file may be saved in its own way, and order its columns in its own way."""
    room = MOST_BYTES
    first: Layout | None = None
    tables: list[pa.Table] = []
    for path in files.paths:
        data = files.content(path, room + 1)
        room -= len(data)
        if room < 0:
            raise TooLargeError(
                f"Spark cannot read {files.place} as it is, and it is over the {MOST_BYTES >> 20} "
                "MB that are converted on the driver. Save it as UTF-8 with no rows above the "
                "header, plain or as .gz."
            )
        if not data.strip():
            continue
        encoding = settings.encoding or detect_encoding(data, shown(path))
        text = _decoded(data, encoding, shown(path), whole=True)
        layout = _sniff(text, encoding, settings, path)
        if first is None:
            first = layout
            settings = settings.model_copy(update={"header": layout.header is not None})
        elif sorted(map(str.lower, layout.names)) != sorted(map(str.lower, first.names)):
            raise InputError(
                f"{shown(path)} has other columns than the files before it: "
                f"{names.listing(layout.names)}. Read only files with the same columns."
            )
        layout = replace(layout, names=tuple(names.resolve(layout.names, first.names)))
        table = _table(_rows(text, layout, shown(path)), layout).select(list(first.names))
        tables.append(_with_partitions(table, path, files.partition_columns))
    say(f"CSV: converted on the driver, as {first}")
    return to_spark(files.spark, pa.concat_tables(tables))


def _sniff(text: str, encoding: str, settings: Reading, path: str) -> Layout:
    head = text[: HEAD_BYTES // 4]
    if len(head) < len(text):
        head = head[: max(head.rfind("\n"), head.rfind("\r")) + 1] or text
    return sniff(head, encoding, settings, shown(path))


def _decoded(data: bytes, encoding: str, file: str, *, whole: bool) -> str:
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {encoding} text ({error}). Name its encoding with --encoding."
        ) from error
    return text.removeprefix("\ufeff")


def _rows(text: str, layout: Layout, file: str) -> Iterator[list[str]]:
    records = layout.dialect.records(below(text, layout.skipped), layout.skipped + 1)
    width = len(layout.names)
    for record in islice(records, layout.header is not None, None):
        cells = record.cells
        if cells is None:
            raise malformed(file, record, "has a stray quote, or one that is not closed")
        if len(cells) != width and not (layout.trailing and cells[width:] == [""]):
            raise malformed(file, record, f"has {len(cells)} cell(s) where {width} are expected")
        if record.text == layout.header:
            raise malformed(file, record, "repeats the header")
        yield cells


def _table(rows: Iterator[list[str]], layout: Layout) -> pa.Table:
    schema = pa.schema(dict.fromkeys(layout.names, pa.string()))
    batches = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        columns = list(zip(*batch, strict=False))[: len(schema)]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)


def _with_partitions(table: pa.Table, path: str, columns: list[str]) -> pa.Table:
    folders = dict(unquote(part).split("=", 1) for part in path.split("/")[:-1] if "=" in part)
    for name in columns:
        value = None if folders[name] == "__HIVE_DEFAULT_PARTITION__" else folders[name]
        table = table.append_column(name, pa.repeat(pa.scalar(value, pa.string()), len(table)))
    return table
