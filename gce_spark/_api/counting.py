"""read and count."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from typing_extensions import Unpack

from gce_spark._api.baskets import BASKET_OPTIONS, build_basket_spec, edges_of
from gce_spark._api.column_selection import Columns, choose_columns
from gce_spark._api.counts import Counts
from gce_spark._api.data_warnings import warn_about_counts
from gce_spark._api.target_aggregation import check_statistics, label_sums, task_of
from gce_spark._counts.label_sums import TargetSpec
from gce_spark._counts.pairs import NO_PAIRS
from gce_spark._counts.record import Counted, CountsRecord, Guard
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.extras import require
from gce_spark._options.calls import ForCount, ForRead
from gce_spark._options.documenting import lists_options
from gce_spark._options.groups import Counting, Session
from gce_spark._options.keywords import CountOptions, ReadOptions
from gce_spark._options.resolving import resolve_options
from gce_spark.errors import InputError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


@lists_options(ForRead)
def read(
    source: str | os.PathLike[str],
    *,
    spark: SparkSession | None = None,
    **options: Unpack[ReadOptions],
) -> DataFrame:
    """Open a Delta path, a catalog table, or Parquet, ORC, CSV or JSON Lines files.

    A Delta table is pinned to one version, so every pass over the frame sees the same rows.
    CSV is sniffed and checked row by row, and its cells stay text. Without `spark`, the active
    session is used, or a local one is started.

    Example:
        df = gce.read("sales.csv", where="day = 1", null_values=["NA"])
    """
    with resolve_options(ForRead, options) as settings:
        spark = spark or any_session(source)
        from gce_spark._spark.read import opening

        return opening.read(spark, source, settings)


@lists_options(ForCount)
def count(df: AnyFrame, columns: Columns = None, **options: Unpack[CountOptions]) -> Counts:
    """Count how often values occur, alone and in pairs, in a Spark, pandas, polars or Arrow frame.

    Without `columns`, the text, boolean and low-cardinality integer columns are chosen. With
    "statistics" among the `features`, the `label` is summed as well.

    Example:
        gce.count(df, ["sku", "shop"]).save("counts/monday")
    """
    with resolve_options(ForCount, options) as settings:
        check_statistics(settings)
        frame = frame_of(df)
        chosen = choose_columns(frame, columns, settings, fewest=1 + settings.wants_vectors)
        counts = count_frame(frame, chosen, settings, is_whole=False)
        warn_about_counts(counts)
        return Counts(counts)


def any_session(table: str | os.PathLike[str]) -> SparkSession:
    require("pyspark", "local", "This")
    from gce_spark._spark.addresses import is_name
    from gce_spark._spark.runtime import session

    catalog = isinstance(table, str) and is_name(table)
    return session.existing_session() or session.start(Session(), catalog=catalog)


def count_frame(
    frame: Frame,
    columns: Sequence[str],
    settings: Counting,
    guard: Guard = lambda *_: None,
    *,
    like: TargetSpec | None = None,
    is_whole: bool = True,
) -> CountsRecord:
    basket_spec, edges = build_basket_spec(frame, columns, settings), edges_of(frame, settings)
    given, found, sums = frame, None, None
    if settings.wants_statistics:
        settings = settings.model_copy(update={"task": task_of(frame, settings)})
    frame = frame.with_bins(edges) if edges else frame
    if settings.wants_vectors:
        found = frame.count(columns, settings, guard, basket_spec)
    if settings.wants_statistics:
        known = found.vocabularies if found else None
        made, sums = label_sums(frame, columns, settings, known, like=like, is_whole=is_whole)
        found = found or Counted(made, NO_PAIRS, frame.rows)
    assert found is not None
    if found.totals and not found.totals.units:
        raise InputError("Every row has a weight of 0. Check weight and half_life.")
    recorded = settings.limits._asdict()
    if basket_spec:
        recorded |= {
            key: value for key, value in settings.of(Counting).items() if key in BASKET_OPTIONS
        }
    info = {"settings": recorded, "source": frame.source, "types": given.types(columns)}
    if zones := frame.zones(columns):
        info["zones"] = zones
    vocabularies = tuple(replace(v, edges=edges.get(v.name)) for v in found.vocabularies)
    return CountsRecord(
        vocabularies,
        found.pairs,
        found.rows,
        info,
        sums,
        settings.wants_vectors,
        basket_spec,
        found.totals,
    )
