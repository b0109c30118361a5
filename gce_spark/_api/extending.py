"""extend and drift, which both count new rows as a model's own were counted."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

import pandas as pd
from typing_extensions import Unpack

from gce_spark._api.column_selection import choose_columns
from gce_spark._api.counting import BASKET_OPTIONS, count_frame, warn_of_duplicate_counts
from gce_spark._api.counts import Counts
from gce_spark._api.inspecting import warn_of_unused_labels, write_page
from gce_spark._api.loading import CountsLike, ModelLike, as_model, open_counts, open_model
from gce_spark._api.model import Model
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import Family, NewRows, check_families, families
from gce_spark._features.fitting import add_counts, extend_model
from gce_spark._features.repeats import recognize_values
from gce_spark._frames.frame import AnyFrame, frame_of
from gce_spark._host.messages import say, stage, warn
from gce_spark._inspect.drift import measure_drift
from gce_spark._inspect.page import render_drift
from gce_spark._inspect.reading_labels import Labels, read_labels
from gce_spark._model.part import FAMILIES
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import (
    ForCount,
    ForDrift,
    ForExtend,
    build,
    lists_options,
    own,
    resolve_options,
)
from gce_spark._options.groups import FrequencyLimits
from gce_spark._options.keywords import DriftOptions, ExtendOptions
from gce_spark._values import names
from gce_spark._values.vocabulary import MAX_NODES, Limits
from gce_spark.errors import SettingsError

Settings = TypeVar("Settings", bound=ForCount)


@lists_options(ForExtend)
def extend(df: AnyFrame, model: ModelLike, **options: Unpack[ExtendOptions]) -> Model:
    """Place the new values of a DataFrame, or of Counts, in the model's space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space. `min_count`, `max_values` and `max_pairs` are by default the model's.

    The rows are added to the model's counts and statistics, once however often this is repeated,
    so a value may reach `min_count` over several extensions. Feature names and their order stay.

    Temporal features gain the rows' periods. A period that comes again with other rows needs
    `on_overlap`.

    Example:
        gce.extend(today, "models/sales").save("models/sales", overwrite=True)
    """
    with resolve_options(ForExtend, options) as given:
        model = as_model(model)
        base = open_model(model)
        _check_extension(base, given)
        settings = inherit_settings(given, base)
        parts = _without_repeats(counts_among(df), base, settings)
        rows = add_parts(parts) if parts else frame_of(df)
        wanted = [family for family in families(base.parts) if family.takes(base, rows, given)]
        if not wanted:
            return model
        counts = recount(rows, base, settings, wanted)
        with stage("Placing new values"):
            extended = extend_model(base, counts, settings, parts if len(parts) > 1 else ())
        return model if extended is base else Model(extended)


def _without_repeats(
    parts: list[CountsRecord], base: ModelRecord, settings: ForExtend
) -> list[CountsRecord]:
    """If all are repeats, one stands for them."""
    if len(parts) < 2:
        return parts

    def is_new(part: CountsRecord) -> bool:
        counts = recount(part, base, settings, ())
        answers = {family.has_counted(base, counts, settings) for family in families(base.parts)}
        return False in answers or not (True in answers or recognize_values(base, counts)[1])

    return list(filter(is_new, parts)) or (parts[:1] if settings.anchor == 1 else parts)


def _check_extension(base: ModelRecord, given: ForExtend) -> None:
    if base.whole_id != base.id:
        raise SettingsError("This is a selection of columns. Extend the whole model, and select.")
    fixed = {key for family in families(FAMILIES) for key in (*family.options, *family.fixed)}
    held: dict[str, Any] = {"features": list(base.parts), "max_gap": given.max_gap}
    for family in families(base.parts):
        held |= family.settings_of(base)
    for name in sorted(given.model_fields_set & {"bins", "features", *fixed}):
        if getattr(given, name) != held.get(name):  # The fit's config may serve here too.
            warn(f"extend takes {name} from the model, and not from its options.")
    served = {family.asked_to_extend(given) for family in families(base.parts)}
    for family in families(FAMILIES.keys() - base.parts.keys()):
        if (option := family.asked_to_extend(given)) and option not in served:
            raise SettingsError(f"{option} is for {family.name}, and this model has none.")


@lists_options(ForDrift)
def drift(
    df: AnyFrame,
    model: ModelLike,
    *,
    html: str | os.PathLike[str] | None = None,
    labels: Labels | None = None,
    **options: Unpack[DriftOptions],
) -> pd.DataFrame:
    """Compare new rows, or Counts, with a model's: a row for each column.

    `unseen` is the share of cells that the model does not know, and `distance` the Jensen-Shannon
    distance between the frequencies then and now. `shift`, `pairs` and `label_shift` allow for
    chance, and decide the column's `verdict`: keep, extend or refit. The worst of those is printed,
    and stands in `attrs["verdict"]`. A label shift under five standard errors decides nothing, and
    has `label_shift_uncertain` set. With `html`, a page shows the values behind each verdict, and
    `labels` gives them their names, as for `inspect`.

    Example:
        verdict = gce.drift(this_week, "models/sales").attrs["verdict"]
    """
    with resolve_options(ForDrift, options) as limits:
        record, rows = open_model(model), new_rows(df)
        warn_of_unused_labels(labels, html)
        wanted = [f for f in families(record.parts) if f.can_count(record, rows)]
        counts = recount(rows, record, inherit_settings(ForCount(), record), wanted)
        value_names = read_labels(labels, [*record.vocabularies, *counts.vocabularies])
        found = measure_drift(record, counts, limits)
        if html is not None:
            write_page(html, render_drift(found, record, counts, value_names))
        say(found.sentence)
        found.table.attrs.update(verdict=found.verdict, reasons=found.reasons)
        return found.table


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
    warn_of_duplicate_counts(parts)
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
