"""Read CSV with Spark once every row is known to be well formed. All cells are text."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pyspark.sql import Column, DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._host.messages import warn
from gce_spark._host.progress import say
from gce_spark._options.groups import Reading
from gce_spark._spark.columns import column, is_garbled
from gce_spark._spark.read.csv.dialect import BLANKS, Dialect
from gce_spark._spark.read.csv.on_driver import TooLargeError, convert, form_of
from gce_spark._spark.read.csv.sniffing import Form, malformed_row_error
from gce_spark._spark.read.files import MOST_LINE_BYTES, Files, too_long
from gce_spark.errors import InputError

_UTF8 = ("ascii", "utf-8", "utf-8-sig")
_CORRUPT = "_gce_spark_corrupt"
_MULTILINE = {
    "multiLine": True,
    "columnPruning": False,  # Or rows with too many cells would pass.
    "unescapedQuoteHandling": "RAISE_ERROR",
    "maxCharsPerColumn": MOST_LINE_BYTES,
}


def read_csv(files: Files, settings: Reading) -> DataFrame:
    first, form = form_of(files, settings)
    say(f"CSV: {form}")
    for doubt in form.doubts:
        warn(f"In {files.address}, {doubt}.")
    plain = form.encoding in _UTF8 and not form.skipped and not form.dialect.aligned
    plain = plain and files.spark_can_open(first)
    df = _read_plain(files, form, settings) if plain else convert(files, settings)
    markers = ["", *settings.null_values]
    cells = (F.when(~column(name).isin(markers), column(name)).alias(name) for name in df.columns)
    return df.select(*cells)


def _read_plain(files: Files, form: Form, settings: Reading) -> DataFrame:
    odd = _odd_file(files, form)
    if odd is None:
        return _parse(files, form, multiline=False)
    if odd["longest"] > MOST_LINE_BYTES:
        raise too_long(odd["file"])
    with suppress(TooLargeError):  # The driver copes with more, and can name the faulty line.
        return convert(files, settings)
    if odd["garbled"]:
        raise InputError(f"{odd['file']} is not all UTF-8. Save it as UTF-8.")
    if odd["headers"] not in (None, 1):
        raise InputError(
            f"{odd['file']} holds the header {odd['headers']} times. "
            "Each file needs the same header, once."
        )
    if odd["quotes"] % 2:  # Spark would take the rest of the file for one cell.
        raise malformed_row_error(odd["file"], None, odd["bad"], "has a quote that is not closed")
    return _parse(files, form, multiline=True)


def _odd_file(files: Files, form: Form) -> Row | None:
    """The worst file in which not every line is one good row, if there is any."""
    dialect, line = form.dialect, F.col("value")
    # Spark's own strict mode lets an unclosed quote pass, and swallow the cells after it.
    short = F.replace(line, F.lit(dialect.delimiter), F.lit(dialect.character))
    bare, separator = _without_quoted(short, dialect), dialect.separator
    cell = rf'(?![ \t]*+")[^{separator}]*+'
    spare = f"(?:{separator} *+)?" if form.trailing else ""
    row = f"{cell}(?:{separator}{cell}){{{len(form.names) - 1}}}+{spare}"
    good = bare.rlike(rf"\A(?:{row}|[ \t{separator}]*+)\z")
    quotes = F.regexp_count("bad", F.lit(r'(?<!\\)"' if dialect.backslash else '"'))
    if dialect.escapes_separator:  # Spark's reader knows no such thing.
        good &= ~bare.contains("\\" + dialect.character)
    return (
        files.spark.read.text(files.pattern)
        .select(line, F.when(~good, line).alias("bad"), F.col("_metadata.file_path").alias("file"))
        .where(F.trim(line) != "")
        .groupBy("file")
        .agg(
            F.sum((line == F.lit(form.header)).cast("long")).alias("headers"),
            F.min(F.substring("bad", 1, 200)).alias("bad"),
            F.max(is_garbled(line)).alias("garbled"),
            F.max(F.octet_length(line)).alias("longest"),
            F.sum(quotes).alias("quotes"),
        )
        .where(f"bad IS NOT NULL OR garbled OR headers != 1 OR longest > {MOST_LINE_BYTES}")
        .orderBy(F.desc("garbled"), F.expr("headers = 1"), F.expr("quotes % 2 = 0"))
        .first()
    )


def _without_quoted(line: Column, dialect: Dialect) -> Column:
    """A letter in place of each quoted cell, and nothing in place of an empty one."""
    empty = rf'(?<![^{dialect.separator}])""(?![^{dialect.separator}])'
    return F.regexp_replace(F.regexp_replace(line, empty, ""), dialect.quoted_cell("*+"), "x")


def _parse(files: Files, form: Form, *, multiline: bool) -> DataFrame:
    """Line breaks in cells need `multiline`, under which one task reads a whole file."""
    names, partitions = list(form.names), files.partition_columns
    fields = [
        *names,
        *[f"{_CORRUPT}_spare"] * form.trailing,
        *[_CORRUPT] * multiline,
        *partitions,
    ]
    options: dict[str, Any] = {
        "sep": form.dialect.delimiter,
        "escape": "\\" if form.dialect.backslash else '"',
        "header": form.header is not None,
        "ignoreLeadingWhiteSpace": True,
        "ignoreTrailingWhiteSpace": True,
        "columnNameOfCorruptRecord": _CORRUPT,
        "maxColumns": max(20_480, len(fields)),
        **(_MULTILINE if multiline else {}),
    }
    schema = T.StructType([T.StructField(name, T.StringType()) for name in fields])
    df = files.spark.read.options(**options).csv(files.pattern, schema)
    cells = [F.btrim(column(name), F.lit(BLANKS)) for name in names]
    df = df.where(F.concat_ws("", *cells) != "")  # Spreadsheets save empty rows as separators.
    if multiline and (bad := df.where(F.col(_CORRUPT).isNotNull()).first()):
        raise malformed_row_error(
            str(files.address), None, bad[_CORRUPT].rstrip(), f"does not have {len(names)} cells"
        )
    return df.select(*cells, *map(column, partitions)).toDF(*names, *partitions)
