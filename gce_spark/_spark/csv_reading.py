"""Read CSV with Spark once every row is known to be well formed. All cells are text."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

from pyspark.sql import DataFrame, Row
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._progress import say, warn
from gce_spark._settings import Reading
from gce_spark._spark.columns import column
from gce_spark._spark.csv_converting import TooLargeError, convert, layout_of
from gce_spark._spark.csv_dialect import BLANKS, Record
from gce_spark._spark.csv_sniffing import Layout, malformed
from gce_spark._spark.files import Files
from gce_spark.errors import InputError

_CORRUPT = "_gce_spark_corrupt"
_MULTILINE = {
    "multiLine": True,
    "columnPruning": False,  # Or rows with too many cells would pass.
    "unescapedQuoteHandling": "RAISE_ERROR",
    "maxCharsPerColumn": 1 << 20,
}


def read_csv(files: Files, settings: Reading) -> DataFrame:
    first, layout = layout_of(files, settings)
    say(f"CSV: {layout}")
    for doubt in layout.doubts:
        warn(f"In {files.place}, {doubt}. It is read as data; remove it if it is not.")
    plain = layout.encoding == "utf-8" and not layout.skipped and files.spark_can_open(first)
    df = _read_plain(files, layout, settings) if plain else convert(files, settings)
    markers = ["", *settings.null_values]
    cells = (F.when(~column(name).isin(markers), column(name)).alias(name) for name in df.columns)
    return df.select(*cells)


def _read_plain(files: Files, layout: Layout, settings: Reading) -> DataFrame:
    odd = _odd_file(files, layout)
    if odd is None:
        return _parsed(files, layout, multiline=False)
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
        raise malformed(odd["file"], Record(0, odd["bad"], None), "has a quote that is not closed")
    return _parsed(files, layout, multiline=True)


def _odd_file(files: Files, layout: Layout) -> Row | None:
    """The worst file in which not every line is one good row, if there is any."""
    dialect, line = layout.dialect, F.col("value")
    row = dialect.row_pattern(len(layout.names), layout.trailing)
    good = line.rlike(rf"\A(?:{row}|{dialect.blank_pattern})\z")
    # Bytes that are not UTF-8 do not survive the way through a Java string.
    garbled = line.rlike("\ufffd") & (F.regexp_replace(line, r"\A", "") != line)
    quotes = F.regexp_count("bad", F.lit(r'(?<!\\)"' if dialect.backslash else '"'))
    return (
        files.spark.read.text(files.pattern)
        .select(line, F.when(~good, line).alias("bad"), F.col("_metadata.file_path").alias("file"))
        .where(F.trim(line) != "")
        .groupBy("file")
        .agg(
            F.sum((line == F.lit(layout.header)).cast("long")).alias("headers"),
            F.min(F.substring("bad", 1, 200)).alias("bad"),
            F.max(garbled).alias("garbled"),
            F.sum(quotes).alias("quotes"),
        )
        .where("bad IS NOT NULL OR garbled OR headers != 1")
        .orderBy(F.desc("garbled"), F.expr("headers = 1"), F.expr("quotes % 2 = 0"))
        .first()
    )


def _parsed(files: Files, layout: Layout, *, multiline: bool) -> DataFrame:
    """Line breaks in cells need `multiline`, under which one task reads a whole file."""
    names, partitions = list(layout.names), files.partition_columns
    fields = [
        *names,
        *[f"{_CORRUPT}_spare"] * layout.trailing,
        *[_CORRUPT] * multiline,
        *partitions,
    ]
    options: dict[str, Any] = {
        "sep": layout.dialect.delimiter,
        "escape": "\\" if layout.dialect.backslash else '"',
        "header": layout.header is not None,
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
        record = Record(0, bad[_CORRUPT].rstrip(), None)
        raise malformed(str(files.place), record, f"does not have {len(names)} cells")
    return df.select(*cells, *map(column, partitions)).toDF(*names, *partitions)
