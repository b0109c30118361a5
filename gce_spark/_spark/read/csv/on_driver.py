"""Parse on the driver the CSV files that Spark cannot read as they are."""

from __future__ import annotations

import codecs
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import chardet
import pyarrow as pa
from pyspark.sql import DataFrame

from gce_spark._host.messages import warn
from gce_spark._host.progress import say
from gce_spark._options.groups import Reading
from gce_spark._spark.read.csv.dialect import below, line_of
from gce_spark._spark.read.csv.sniffing import Form, malformed_row_error, sniff
from gce_spark._spark.read.files import HEAD_BYTES, MOST_LINE_BYTES, Files, shown, too_long
from gce_spark._spark.read.partitions import with_partitions
from gce_spark._spark.runtime.transfer import to_spark
from gce_spark._values import names
from gce_spark.errors import InputError

MOST_BYTES = 256 << 20
_BATCH_ROWS = 50_000
_FEWEST_LINES = 8
_NO_EVIDENCE = 0.03  # A few accented letters give chardet this confidence in any code page.


class TooLargeError(InputError):
    """The files are over what the driver converts."""


def form_of(files: Files, settings: Reading) -> tuple[str, Form]:
    """The first file that is not empty, and how it was saved."""
    heads = ((path, files.head(path)) for path in files.paths)
    path, head = next((found for found in heads if found[1].strip()), (files.paths[0], b""))
    if len(head) == HEAD_BYTES and head.count(b"\n") < _FEWEST_LINES and b"\r" not in head:
        head = files.head(path, 2 * MOST_LINE_BYTES)
    lines = head[: head.rfind(b"\n") + 1] if len(head) >= HEAD_BYTES else head
    return path, _sniff(*_decode(lines or head, settings, path, whole=False), settings, path)


def convert(files: Files, settings: Reading) -> DataFrame:
    """Each file may be saved in its own way, and order its columns in its own way."""
    room = MOST_BYTES
    first: Form | None = None
    tables: list[pa.Table] = []
    guesses: dict[str, str] = {}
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
        text, encoding = _decode(data, settings, path, whole=True)
        if not settings.encoding and not encoding.startswith(("ascii", "utf")):
            guesses.setdefault(encoding, shown(path))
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
        tables.append(with_partitions(table, path, files.partition_columns))
    for encoding, file in guesses.items():
        warn(
            f"{file} is not Unicode, and {encoding} is a guess. Name its encoding with --encoding."
        )
    say(f"CSV: converted on the driver, as {first}")
    return to_spark(files.spark, pa.concat_tables(tables))


def _decode(data: bytes, settings: Reading, path: str, *, whole: bool) -> tuple[str, str]:
    """The text, with \\n for every line ending, and its encoding. A head may end mid-character."""
    codec = codecs.lookup(settings.encoding or _detect(data, path))
    try:
        text = codec.incrementaldecoder().decode(data, final=whole)
    except UnicodeError as error:
        raise InputError(
            f"{shown(path)} is not {codec.name} text ({error}). Name its encoding with --encoding."
        ) from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n"), codec.name


def _detect(data: bytes, path: str) -> str:
    era, whole = chardet.EncodingEra.MODERN_WEB, len(data) + 1
    found = chardet.detect(data, encoding_era=era, max_bytes=whole)
    if found["encoding"] is None:
        return "utf-8"
    name = codecs.lookup(found["encoding"]).name if found["confidence"] > _NO_EVIDENCE else "cp1252"
    is_unsure = found["confidence"] <= chardet.MINIMUM_THRESHOLD
    if is_unsure and data.decode(name, "replace") != data.decode("cp1252", "replace"):
        raise InputError(
            f"{shown(path)} is not Unicode, and does not settle its encoding. It looks most like "
            f"{name}. If so, pass --encoding {name}. For Western European text, pass cp1252."
        )
    return name


def _sniff(text: str, encoding: str, settings: Reading, path: str) -> Form:
    """From whole lines at the start: some tens of kilobytes of them, or a few if they are long."""
    few = len(text) - len(below(text, _FEWEST_LINES))
    if any(len(line) > MOST_LINE_BYTES for line in text[:few].split("\n")):
        raise too_long(shown(path))
    end = max(few, HEAD_BYTES // 4)
    head = text if end >= len(text) else text[: text.rfind("\n", 0, end) + 1]
    return sniff(head, encoding, settings, shown(path))


def _rows(text: str, form: Form, file: str) -> Iterator[list[str]]:
    records = form.dialect.records(below(text, form.skipped), form.skipped + 1)
    header = next(records).cells if form.header is not None else None
    width = len(form.names)
    for line, cells in records:
        if cells and sum(map(len, cells)) > MOST_LINE_BYTES:
            raise too_long(file)
        if cells is None:
            fault = "has a stray quote, or one that is not closed"
        elif len(cells) != width and not (form.trailing and cells[width:] == [""]):
            fault = f"has {len(cells)} cell(s) where {width} are expected"
        elif cells == header:
            fault = "repeats the header"
        else:
            yield cells
            continue
        raise malformed_row_error(file, line, line_of(text, line), fault)


def _table(rows: Iterator[list[str]], form: Form) -> pa.Table:
    schema = pa.schema(dict.fromkeys(form.names, pa.string()))
    batches = []
    while batch := list(islice(rows, _BATCH_ROWS)):
        columns = list(zip(*batch, strict=False))[: len(schema)]
        batches.append(pa.RecordBatch.from_arrays(columns, schema=schema))
    return pa.Table.from_batches(batches, schema)
