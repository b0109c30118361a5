"""read and count."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from gce_spark._api import frames
from gce_spark._api.advice import advise
from gce_spark._api.frames import Columns, Frame
from gce_spark._core.cells import cells_of
from gce_spark._core.counts import Counts, count_cells
from gce_spark._core.extras import require
from gce_spark._core.vocabulary import Limits, Vocabulary
from gce_spark._progress import stage
from gce_spark._settings import Counting, Reading, Session, build

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def read(
    source: str | os.PathLike[str], *, spark: SparkSession | None = None, **options: Any
) -> DataFrame:
    """Open a Delta path, a catalog table, or Parquet, ORC, CSV or JSON Lines files.

    A Delta table is pinned to one version, so every pass over the frame sees the same rows.
    CSV is sniffed and checked row by row, and its cells stay text. Without `spark`, the active
    session is used, or a local one is started.

    Options: format, where, version_as_of; for CSV, delimiter, encoding, escape, header, names,
    skip_rows, null_values.
    """
    with frames.accepting(options, Reading):
        settings = build(Reading, options)
        spark = spark or any_session(source)
        from gce_spark._spark import reading

        return reading.read(spark, source, settings)


def count(df: Frame, columns: Columns = None, **options: Any) -> Counts:
    """Count how often values occur, alone and in pairs, in a Spark or pandas DataFrame.

    Without `columns`, the text, boolean and low-cardinality integer columns are chosen.

    Options: min_count, max_values, max_pairs, count_engine; label and numeric, to leave out.
    """
    with frames.accepting(options, Counting):
        settings = build(Counting, options)
        counts = counted(df, frames.choose(df, columns, settings), settings)
        advise(counts)
        return counts


def any_session(table: str | os.PathLike[str]) -> SparkSession:
    require("pyspark", "local", "This")
    from gce_spark._spark import places, session

    catalog = isinstance(table, str) and places.is_name(table)
    return session.existing_session() or session.start(Session(), catalog=catalog)


def counted(
    df: Frame,
    columns: Sequence[str],
    settings: Counting,
    guard: Callable[[Sequence[Vocabulary], int], None] = lambda vocabularies, pairs: None,
    source: dict[str, Any] | None = None,
) -> Counts:
    """`guard` sees the vocabulary and the expected pairs before Spark collects those."""
    limits = Limits(settings.min_count or 1, settings.max_values, settings.max_pairs)
    if frames.is_spark(df):
        from gce_spark._spark.columns import wire_of
        from gce_spark._spark.count_arrow import count_arrow
        from gce_spark._spark.count_explode import count_explode
        from gce_spark._spark.watching import watched

        engine = count_explode if settings.count_engine == "explode" else count_arrow
        wire = wire_of(df, columns)
        with watched(df.sparkSession, "Counting"):
            vocabularies, pairs = engine(df, wire, limits, guard)
    else:
        with stage("Counting"):
            vocabularies, pairs = count_cells(columns, cells_of(df, columns), limits)
    info = {"settings": limits._asdict(), "source": source or frames.source_of(df)}
    return Counts(vocabularies, pairs, info)
