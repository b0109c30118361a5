"""Parse on the driver the CSV files that Spark cannot read as they are."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from urllib.parse import unquote

import pyarrow as pa
from pyspark.sql import DataFrame

from gce_spark._host.progress import say
from gce_spark._options.groups import Reading
from gce_spark._spark.read.csv.dialect import below, line_of
from gce_spark._spark.read.csv.sniffing import Form, malformed, sniff
from gce_spark._spark.read.csv.text import decoded, encoding_of, show_guess
from gce_spark._spark.read.files import HEAD_BYTES, Files, shown
from gce_spark._spark.runtime.transfer import to_spark
from gce_spark._values import names
from gce_spark.errors import InputError

MOST_BYTES = 256 << 20
_BATCH_ROWS = 50_000


class TooLargeError(InputError):
    """The files are over what the driver converts."""


def form_of(files: Files, settings: Reading) -> tuple[str, Form]:
    """The first file that is not empty, and how it was saved."""
    heads = ((path, files.head(path)) for path in files.paths)
    path, head = next((found for found in heads if found[1].strip()), (files.paths[0], b""))
    encoding = settings.encoding or encoding_of(head)
    return path, _sniff(decoded(head, encoding, shown(path), whole=False), encoding, settings, path)


def convert(files: Files, settings: Reading) -> DataFrame:
    """Each file may be saved in its own way, and order its columns in its own way."""
    room = MOST_BYTES
    first: Form | None = None
    tables: list[pa.Table] = []
    for path in files.paths:
        data = files.content(path, room + 1)
        room -= len(data)
        if room < 0:
            raise TooLargeError(
                f"Spark cannot read {files.address} as it is, and it is over the "
                f"{MOST_BYTES >> 20} MB that are converted on the driver. Save it as UTF-8 with "
                "no rows above the header, plain or as .gz."
            )
        if not data.strip():
            continue
        encoding = settings.encoding or encoding_of(data)
        text = decoded(data, encoding, shown(path), whole=True)
        if encoding == "cp1252" and not settings.encoding:
            show_guess(text, shown(path))
        form = _sniff(text, encoding, settings, path)
        if first is None:
            first = form
            settings = settings.model_copy(update={"header": form.header is not None})
        elif sorted(map(str.lower, form.names)) != sorted(map(str.lower, first.names)):
            raise InputError(
                f"{shown(path)} has other columns than the files before it: "
                f"{names.listing(form.names)}. Read only files with the same columns."
            )
        form = replace(form, names=tuple(names.resolve(form.names, first.names)))
        table = _table(_rows(text, form, shown(path)), form).select(list(first.names))
        tables.append(_with_partitions(table, path, files.partition_columns))
    say(f"CSV: converted on the driver, as {first}")
    return to_spark(files.spark, pa.concat_tables(tables))


def _sniff(text: str, encoding: str, settings: Reading, path: str) -> Form:
    head = text[: HEAD_BYTES // 4]
    if len(head) < len(text):
        head = head[: head.rfind("\n") + 1] or text
    return sniff(head, encoding, settings, shown(path))


def _rows(text: str, form: Form, file: str) -> Iterator[list[str]]:
    records = form.dialect.records(below(text, form.skipped), form.skipped + 1)
    header = next(records).cells if form.header is not None else None
    width = len(form.names)
    for line, cells in records:
        if cells is None:
            fault = "has a stray quote, or one that is not closed"
        elif len(cells) != width and not (form.trailing and cells[width:] == [""]):
            fault = f"has {len(cells)} cell(s) where {width} are expected"
        elif cells == header:
            fault = "repeats the header"
        else:
            yield cells
            continue
        raise malformed(file, line, line_of(text, line), fault)


def _table(rows: Iterator[list[str]], form: Form) -> pa.Table:
    schema = pa.schema(dict.fromkeys(form.names, pa.string()))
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
