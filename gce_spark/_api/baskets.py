"""Counting beyond plain rows: groups, arrays, weights and bins."""

from __future__ import annotations

import math
from collections.abc import Sequence

from gce_spark._counts.baskets import BasketSpec
from gce_spark._features.family import LOOKALIKES, families
from gce_spark._features.forms import settle_time
from gce_spark._frames.frame import Frame
from gce_spark._host.messages import warn
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Counting
from gce_spark._values import names
from gce_spark._values.bins import Edges, quantile_edges
from gce_spark._values.cells import pandas_cells
from gce_spark._values.numbers import parsed_numbers
from gce_spark._values.times import time_form
from gce_spark._workers.latest import FindLatest
from gce_spark.errors import InputError, SettingsError

BASKET_OPTIONS = ("group_by", "max_group_size", "weight", "half_life", "time_column")
_QUANTILE_ROWS = 200_000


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
