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
from gce_spark._counts.info import CountsInfo
from gce_spark._counts.record import CountsRecord, Guard
from gce_spark._features.family import Request, check_counting, families
from gce_spark._features.forms import settle_amounts
from gce_spark._features.labels import task_of
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.extras import require
from gce_spark._host.progress import say
from gce_spark._model.record import ModelRecord
from gce_spark._model.registry import part_types
from gce_spark._options.calls import ForCount, ForRead
from gce_spark._options.documenting import lists_options
from gce_spark._options.groups import Counting, Session
from gce_spark._options.keywords import CountOptions, ReadOptions
from gce_spark._options.resolving import resolve_options
from gce_spark._values import names
from gce_spark._values.row_ids import Numbering, TakeFingerprint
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

    Without `columns`, those that hold categories are chosen. The `features` that the rows are
    counted for are chosen as in `fit`.

    Example:
        gce.count(df, ["sku", "shop"]).save("counts/monday")
    """
    with resolve_options(ForCount, options) as settings:
        check_counting(settings)
        frame = frame_of(df)
        announce_features(settings)
        chosen = choose_columns(frame, columns, settings, fewest=1 + settings.trains_vectors)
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
    like: ModelRecord | None = None,
    is_whole: bool = True,
) -> CountsRecord:
    decimals = settle_amounts(frame, settings, like)
    numbering = _number_rows(frame, columns, settings, like)
    with_ids = frame.with_row_ids(numbering.columns, numbering.total) if numbering else frame
    frame, with_ids = frame.with_decimals(decimals), with_ids.with_decimals(decimals)
    basket_spec = build_basket_spec(frame, columns, settings, like)
    edges = edges_of(frame, settings)
    binned, with_ids = (own.with_bins(edges) if edges else own for own in (frame, with_ids))
    if any(family.counts_plain_rows for family in families(settings.features)):
        settings = settings.model_copy(update={"task": task_of(frame, settings)})
    request = Request(
        binned, columns, settings, basket_spec, guard, like, is_whole, numbering, with_ids
    )
    wanted, found = families(settings.features), None
    if not settings.wants_vectors and any(family.needs_every_value for family in wanted[1:]):
        found = request.count_values()
    for family in wanted:
        found = family.aggregate(request, found)
    found = found or request.count_values()
    if found.totals and not found.totals.units:
        raise InputError("Every row has a weight of 0. Check weight and half_life.")
    recorded = settings.limits._asdict()
    if basket_spec:
        recorded |= {
            key: value for key, value in settings.of(Counting).items() if key in BASKET_OPTIONS
        }
    info: CountsInfo = {"settings": recorded, "source": frame.source, "types": frame.types(columns)}
    if zones := frame.zones(columns):
        info["zones"] = zones
    if decimals:
        info["decimals"] = dict(decimals)
    if basket_spec and basket_spec.time_column:
        info["time_form"] = basket_spec.time_form
    vocabularies = tuple(replace(v, edges=edges.get(v.name)) for v in found.vocabularies)
    return replace(found, vocabularies=vocabularies, info=info)


def _number_rows(
    frame: Frame, columns: Sequence[str], settings: Counting, like: ModelRecord | None
) -> Numbering | None:
    """If their labels are summed by fold, and neither `fold_by` nor the model says how."""
    folded = [name for name, part in part_types().items() if part.cross_fits is True]
    held = [like.parts[name].aggregate for name in folded if name in like.parts] if like else []
    if settings.fold_by or not {*folded} & {*settings.features} or (held and not held[0].numbering):
        return None
    return number_rows(frame, [*columns, str(settings.label)])


def number_rows(frame: Frame, columns: Sequence[str]) -> Numbering:
    own = tuple(names.resolve(columns, frame.columns))
    return Numbering(own, (frame.run(TakeFingerprint(own)).value,))


def announce_features(settings: Counting) -> None:
    if settings.names_features:
        return
    if settings.wants_vectors:
        given = ", ".join(settings.options_of_vectors)
        chosen = f"vectors, since only they take {given}" if settings.label else "vectors"
        say(f"Chose features: {chosen}{'' if settings.label else ', since there is no label'}.")
    elif settings.time_column:
        say("Chose features: temporal, since there is a label and a time.")
    else:
        say("Chose features: statistics of the label, and affinity for any pairs that earn it.")
