"""Count new rows as a model's own were counted, for `extend` and `drift`."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from gce_spark._api.baskets import BASKET_OPTIONS
from gce_spark._api.column_selection import choose_columns
from gce_spark._api.counting import count_frame
from gce_spark._api.counts import Counts
from gce_spark._api.data_warnings import warn_of_twins
from gce_spark._api.loading import CountsLike, open_counts
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Family, NewRows, check_families
from gce_spark._features.merging import add_counts
from gce_spark._frames.frame import AnyFrame, frame_of
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForCount
from gce_spark._options.groups import FrequencyLimits
from gce_spark._options.resolving import build, own
from gce_spark._values import names
from gce_spark._values.vocabulary import MAX_NODES, Limits
from gce_spark.errors import SettingsError

Settings = TypeVar("Settings", bound=ForCount)


def new_rows(df: AnyFrame | Counts | Sequence[CountsLike]) -> NewRows:
    """A list of counts, or of their folders, is summed."""
    parts = counts_among(df)
    return add_parts(parts) if parts else frame_of(df)


def counts_among(df: AnyFrame | Counts | Sequence[CountsLike]) -> list[CountsRecord]:
    """None, if it is a frame."""
    if isinstance(df, Counts):
        return [open_counts(df)]
    if isinstance(df, list | tuple) and df and isinstance(df[0], Counts | str | os.PathLike):
        return list(map(open_counts, df))
    return []


def add_parts(parts: Sequence[CountsRecord]) -> CountsRecord:
    if len(parts) == 1:
        return parts[0]
    warn_of_twins(parts)
    total = add_counts(parts, Limits(1, MAX_NODES, sum(part.pairs.size for part in parts)))
    return replace(total, info=total.info | {"source": [part.info["source"] for part in parts]})


def inherit_settings(given: Settings, model: ModelRecord) -> Settings:
    """The model's own settings, for whatever was not given."""
    theirs, call = model.info["settings"], type(given)
    inherited = own(theirs, FrequencyLimits) | {key: theirs.get(key) for key in BASKET_OPTIONS}
    if not (inherited["group_by"] or model.bags):
        del inherited["max_group_size"]
    bins = {v.name: v.edges for v in model.vocabularies if v.edges is not None}
    return build(call, inherited | given.of(call, given_only=True) | {"bins": bins})


def recount(
    rows: NewRows, model: ModelRecord, settings: ForCount, wanted: Sequence[Family]
) -> CountsRecord:
    """In the model's order of columns. `min_count` buckets nothing: it is for the running total."""
    if isinstance(rows, CountsRecord):
        return _check_counts_match(rows, model, settings)
    taken: dict[str, Any] = {"min_count": 1, "features": [family.name for family in wanted]}
    for family in wanted:
        taken |= family.settings_of(model)
    settings = settings.model_copy(update=taken)
    check_families(settings)
    columns = choose_columns(rows, model.columns, settings, fewest=1)
    return count_frame(rows, columns, settings, like=model)


def _check_counts_match(
    counts: CountsRecord, model: ModelRecord, settings: ForCount
) -> CountsRecord:
    if list(map(str.lower, counts.columns)) != list(map(str.lower, model.columns)):
        raise SettingsError(f"Count the model's columns: {names.listing(model.columns)}.")
    for ours, theirs in zip(model.vocabularies, counts.vocabularies, strict=True):
        if ours.edges != theirs.edges:
            raise SettingsError(f"Count {ours.name!r} with the model's bins: {ours.edges}.")
    if model.uses_pairs and not counts.has_pairs:
        raise SettingsError("These counts have no pairs. Count with --features vectors,statistics.")
    limits, most = (
        settings.limits._replace(min_count=1),
        max(len(v.values) for v in counts.vocabularies),
    )
    within = most <= limits.max_values and counts.pairs.size <= limits.max_pairs
    return counts if within else add_counts([counts], limits)
