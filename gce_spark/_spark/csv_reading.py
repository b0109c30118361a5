"""Read CSV with Spark once every row is known to be well formed. All cells are text."""

from __future__ import annotations

from collections.abc import Callable

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from gce_spark._progress import say, warn
from gce_spark._settings import Reading
from gce_spark._spark.columns import column
from gce_spark._spark.csv_converting import MOST_BYTES, TooLargeError, convert, layout_of
from gce_spark._spark.csv_dialect import BLANKS, Record
from gce_spark._spark.csv_sniffing import Layout, malformed
from gce_spark._spark.files import Files
from gce_spark.errors import InputError

_CORRUPT = "_gce_spark_corrupt"


def read_csv(files: Files, settings: Reading) -> DataFrame:
    first, layout = layout_of(files, settings)
    say(f"CSV: {layout}")
    for doubt in layout.doubts:
        warn(f"In {files.place}, {doubt}. It is read as data; remove it if it is not.")
    if (
        layout.encoding not in ("utf-8", "ascii")
        or layout.skipped
        or not files.spark_can_open(first)
    ):
        df = _converted(files, settings, None)
    elif (fallback := _irregularity(files, layout)) is not None:
        df = _converted(files, settings, fallback)
    else:
        df = _parsed(files, layout, multiline=False)
    markers = ["", *settings.null_values]
    cells = (F.when(~column(name).isin(markers), column(name)).alias(name) for name in df.columns)
    return df.select(*cells)


def _converted(
    files: Files, settings: Reading, if_too_large: Callable[[], DataFrame] | None
) -> DataFrame:
    try:
        return convert(files, settings)
    except TooLargeError:
        if if_too_large is None:
            raise InputError(
                f"Spark cannot read {files.place} as it is, and it is over the {MOST_BYTES >> 20} "
                "MB that are converted on the driver. Save it as UTF-8 with no rows above the "
                "header, plain or as .gz."
            ) from None
    return if_too_large()


def _irregularity(files: Files, layout: Layout) -> Callable[[], DataFrame] | None:
    """None if each line is one good row. Else what to do if the driver cannot take the files."""
    dialect, line = layout.dialect, F.col("value")
    row = dialect.row_pattern(len(layout.names), layout.trailing)
    good = line.rlike(rf"\A(?:{row}|{dialect.blank_pattern})\z")
    # Bytes that are not UTF-8 do not survive the way through a Java string.
    garbled = line.rlike("\ufffd") & (F.regexp_replace(line, r"\A", "") != line)
    summary = (
        files.spark.read.text(files.pattern)
        .select(line, F.col("_metadata.file_path").alias("file"))
        .where(F.trim(line) != "")
        .groupBy("file")
        .agg(
            F.sum((line == F.lit(layout.header)).cast("long")).alias("headers"),
            F.min(F.when(~good, F.substring(line, 1, 1000))).alias("bad"),
            F.max(garbled).alias("garbled"),
        )
        .where(F.col("bad").isNotNull() | F.col("garbled") | (F.col("headers") != 1))
        .first()
    )
    if summary is None:
        return None

    def on_spark() -> DataFrame:
        if summary["garbled"]:
            raise InputError(f"{summary['file']} is not all UTF-8. Save it as UTF-8.")
        if summary["headers"] not in (None, 1):
            raise InputError(
                f"{summary['file']} holds the header {summary['headers']} times. "
                "Each file needs the same header, once."
            )
        return _parsed(files, layout, multiline=True)

    return on_spark


def _parsed(files: Files, layout: Layout, *, multiline: bool) -> DataFrame:
    """Line breaks in cells need `multiline`, under which one task reads a whole file."""
    names, partitions = list(layout.names), files.partition_columns
    fields = [
        *names,
        *[f"{_CORRUPT}_spare"] * layout.trailing,
        *[_CORRUPT] * multiline,
        *partitions,
    ]
    df = files.spark.read.options(
        sep=layout.dialect.delimiter,
        escape="\\" if layout.dialect.backslash else '"',
        header=layout.header is not None,
        multiLine=multiline,
        ignoreLeadingWhiteSpace=True,
        ignoreTrailingWhiteSpace=True,
        columnPruning=not multiline,
        columnNameOfCorruptRecord=_CORRUPT,
        maxColumns=max(20_480, len(fields)),
        **(
            {"unescapedQuoteHandling": "RAISE_ERROR", "maxCharsPerColumn": 1 << 20}
            if multiline
            else {}
        ),
    ).csv(files.pattern, T.StructType([T.StructField(name, T.StringType()) for name in fields]))
    cells = [F.btrim(column(name), F.lit(BLANKS)) for name in names]
    df = df.where(F.concat_ws("", *cells) != "")  # Spreadsheets save empty rows as separators.
    if multiline and (bad := df.where(F.col(_CORRUPT).isNotNull()).first()):
        text = bad[_CORRUPT].rstrip()
        raise malformed(
            str(files.place), Record(0, text, None), f"does not have {len(names)} cells"
        )
    return df.select(*cells, *map(column, partitions)).toDF(*names, *partitions)
