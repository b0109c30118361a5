"""read and count: settle what is to be counted, count it, and warn about what was found."""

from __future__ import annotations

import math
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import pyarrow.compute as pc
from typing_extensions import Unpack

from gce_spark._api.column_selection import FEWEST_ROWS_TO_JUDGE, ID_LIKE, Columns, choose_columns
from gce_spark._api.counts import Counts
from gce_spark._counts.baskets import BasketSpec
from gce_spark._counts.fingerprints import fingerprint_values
from gce_spark._counts.record import CountsInfo, CountsRecord, Guard, repeated_columns
from gce_spark._features.family import LOOKALIKES, Request, check_counting, families
from gce_spark._features.fitting import shared_families
from gce_spark._features.forms import settle_amounts, settle_time
from gce_spark._features.labels import task_of
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.environment import require
from gce_spark._host.messages import say, warn
from gce_spark._model.part import part_types
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForCount, ForRead, lists_options, resolve_options
from gce_spark._options.groups import Counting, Session
from gce_spark._options.keywords import CountOptions, ReadOptions
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.keys import find_lookalikes
from gce_spark._values.numbers import Edges, parsed_numbers, quantile_edges
from gce_spark._values.row_ids import Numbering, TakeFingerprint
from gce_spark._values.times import time_form
from gce_spark._values.vocabulary import Vocabulary
from gce_spark._workers.latest import FindLatest
from gce_spark.errors import InputError, SettingsError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession

BASKET_OPTIONS = ("group_by", "max_group_size", "weight", "half_life", "time_column")
_QUANTILE_ROWS = 200_000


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


def build_basket_spec(
    frame: Frame, columns: Sequence[str], settings: Counting, like: ModelRecord | None = None
) -> BasketSpec | None:
    """None if plain rows are the unit."""
    if settings.half_life and not settings.time_column:
        raise SettingsError("half_life and time_column go together. Name each row's time.")
    if settings.time_column and not settings.half_life:  # A config may hold it for evaluate.
        if not settings.is_timed:
            warn("Without half_life, time_column has no say in counting vectors.")
        settings = settings.model_copy(update={"time_column": None})
    arrays = frame.arrays(columns)
    for family in families(settings.features):
        if family.counts_plain_rows:
            shared = ["group_by"] * settings.wants_vectors
            refuse_beyond_rows(family.title.capitalize(), settings, arrays, but=shared)
    if not (arrays or settings.group_by or settings.weight or settings.half_life):
        if "max_group_size" in settings.model_fields_set:
            raise SettingsError("max_group_size is for group_by and for arrays. Drop it.")
        return None
    weight, time = (
        names.resolve([name], frame.columns)[0] if name else None
        for name in (settings.weight, settings.time_column)
    )
    form = _time_form(frame, time, settings, like) if time else None
    now = frame.run(FindLatest(time, form)).days if time else 0.0
    if not math.isfinite(now):
        raise InputError(
            f"The time {time!r} must be finite, and not missing. Filter those rows out."
        )
    # A plain row is never cut short, however many columns it has.
    most = settings.max_group_size if arrays or settings.group_by else max(2, len(columns))
    group_by = tuple(names.resolve(settings.group_by, frame.columns))
    return BasketSpec(group_by, most, weight, time, settings.half_life, now, form)


def _time_form(frame: Frame, time: str, settings: Counting, like: ModelRecord | None) -> str | None:
    """A model that recorded none took every number for a number."""
    if like and "time_form" not in like.info:
        return time_form([], time, settings.day_first)
    form = settle_time(frame, time, settings.day_first, like.info["time_form"] if like else None)
    return None if form == "number" else form


def refuse_beyond_rows(
    what: str, settings: Counting, arrays: Sequence[str], but: Sequence[str] = ()
) -> None:
    for name in ("group_by", "weight", "half_life"):
        if getattr(settings, name) and name not in but:
            meant = (f" Did you mean {own}?" for own, other in LOOKALIKES.items() if other == name)
            raise SettingsError(
                f"{what} cannot use {name}. Drop it, or fit vectors from counts.{next(meant, '')}"
            )
    if arrays:
        raise SettingsError(
            f"{what} cannot use the array column {arrays[0]!r}. Leave it out, or fit vectors."
        )


def edges_of(frame: Frame, settings: Counting) -> dict[str, Edges]:
    """Quantiles are those of a sample, if the table is large."""
    given = dict(
        zip(names.resolve(settings.bins, frame.columns), settings.bins.values(), strict=True)
    )
    others = [*settings.fold_by, *settings.group_by, settings.weight, settings.time_column]
    others += settings.aggregate
    for name in given.keys() & set(names.resolve(filter(None, others), frame.columns)):
        raise SettingsError(
            f"Column {name!r} is binned, and has another role too. Bin a copy of it."
        )
    wanted = [name for name, bins in given.items() if isinstance(bins, int)]
    drawn = frame.sample(wanted, _QUANTILE_ROWS, 0) if wanted else None
    edges = {
        name: quantile_edges(parsed_numbers(pandas_cells(drawn, [name])[0], name), bins)
        if isinstance(bins, int)
        else tuple(sorted(set(bins)))
        for name, bins in given.items()
    }
    for name in wanted:
        if not edges[name]:
            warn(f"Column {name!r} has at most one number, so its rows all share a bin.")
    return edges


def warn_about_counts(counts: CountsRecord) -> None:
    for vocabulary in counts.vocabularies:
        name = vocabulary.name
        if len(vocabulary) == 1 and vocabulary.has_missing:
            warn(f"Column {name!r} is empty: every cell is missing. Later values will be unseen.")
        elif _is_id_like(vocabulary):
            warn(
                f"Column {name!r} is id-like: nearly every row has a value of its own, and such "
                "values teach little. Leave it out, or bucket them as rare with min_count 2."
            )
        elif alike := find_lookalikes(vocabulary.values):
            warn(
                f"Column {name!r} has values that differ only in case, spacing or a final period, "
                f"such as {alike[0][:60]!r} and {alike[1][:60]!r}. Each gets its own vector."
            )
        elif pc.all(pc.match_substring_regex(vocabulary.values, r"^-?\d+\.0+$")).as_py():
            warn(
                f"Column {name!r} is text such as {vocabulary.values[0].as_py()!r}, which does not "
                "match the same number without its point. Save it as integers."
            )
    for a, b in repeated_columns(counts):
        warn(
            f"Column {counts.columns[b]!r} merely repeats {counts.columns[a]!r}: their values "
            "match one to one. Their pairs with each other are left out of the graph."
        )
    for family in families(counts.families):
        family.warn_about(counts)
    if counts.dropped_share:
        warn(
            f"Pruning to max_pairs kept {counts.pairs.size:,} pairs and dropped "
            f"{counts.dropped_share:.1%} of the count. Raise max_pairs to keep more."
        )


def warn_of_duplicate_counts(parts: Sequence[CountsRecord]) -> None:
    """Among counts that are about to be added up."""
    if len(parts) < 2:
        return
    with_pairs, shared = all(part.has_pairs for part in parts), shared_families(parts)
    fingerprints = {
        (fingerprint_values(part, with_pairs=with_pairs), *(f.fingerprint(part) for f in shared))
        for part in parts
    }
    if len(fingerprints) < len(parts):
        warn("Two of the counts are identical. If one was named twice, its rows count double.")
        return
    for family in shared:
        family.warn_of_overlap(parts)


def _is_id_like(vocabulary: Vocabulary) -> bool:
    kept = vocabulary.counts[: len(vocabulary.values)]
    rare = int(vocabulary.counts[vocabulary.rare :].sum())
    # No folded value is more frequent than the last that was kept.
    folded = max(len(vocabulary.folded), rare / kept[-1] if len(kept) else rare)
    filled = kept.sum() + rare
    return bool(filled >= FEWEST_ROWS_TO_JUDGE and len(kept) + folded > ID_LIKE * filled)
