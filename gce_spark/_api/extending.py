"""extend and drift, which both count new rows as a model's own were counted."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace

import pandas as pd
from typing_extensions import Unpack

from gce_spark._api import logs
from gce_spark._api.counting import fixed_options, inherit_settings, recount, settings_like
from gce_spark._api.counts import Counts
from gce_spark._api.folding import split_by_status
from gce_spark._api.inspecting import warn_of_unused_labels, write_page
from gce_spark._api.loading import CountsLike, ModelLike, as_model, open_counts, open_model
from gce_spark._api.model import Model
from gce_spark._api.settled import differing_options
from gce_spark._counts.record import CountsRecord
from gce_spark._counts.values import with_vocabularies
from gce_spark._features import repeats
from gce_spark._features.family import Extension, Family, counted_for, families, has_column
from gce_spark._features.fitting import add_counts, add_to_model, extend_model
from gce_spark._features.forms import settle_amounts
from gce_spark._features.labels import all_crosses
from gce_spark._features.planning import plan_like
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.messages import say, silence, stage, warn
from gce_spark._inspect.drift import measure_drift
from gce_spark._inspect.page import render_drift
from gce_spark._inspect.reading_labels import Labels, read_labels
from gce_spark._model.record import Log, ModelRecord
from gce_spark._options.calls import ForCount, ForDrift, ForExtend, lists_options, resolve_options
from gce_spark._options.keywords import DriftOptions, ExtendOptions
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.engine import Engine, InProcess
from gce_spark._sums.ledger import LEDGER, Status, spec_of
from gce_spark._sums.spec import Spec
from gce_spark._values import names
from gce_spark._values.vocabulary import MAX_NODES, Limits
from gce_spark.errors import InputError, SettingsError


@lists_options(ForExtend)
def extend(df: AnyFrame, model: ModelLike, **options: Unpack[ExtendOptions]) -> Model:
    """Add the rows of a DataFrame, or Counts, to a model, and place their new values in its space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space. `min_count`, `max_values` and `max_pairs` are by default the model's, and a value
    may reach `min_count` over several extensions. Feature names and their order stay.

    A model with `id_column` counts each row once, however the batches overlap, and adds the label
    of a row that lacked one. Without ids, a whole batch or period that comes again is skipped, and
    a period that comes with other rows needs `on_overlap`.

    Example:
        gce.extend(today, "models/sales").save("models/sales", overwrite=True)
    """
    with resolve_options(ForExtend, options) as given:
        model = as_model(model)
        extended = extend_record(df, base := open_model(model), given)
        return model if extended is base else Model(extended)


def extend_record(
    df: AnyFrame, base: ModelRecord, given: ForExtend, folder: str | None = None
) -> ModelRecord:
    """Sums that are too large for the driver go into the `folder`, or else into the model's own."""
    _check_extension(base, given)
    folder = folder or (base.origin and base.origin.path)
    if not (base.logs or given.logs):
        return _extend_own(df, base, given, folder)
    if counts_among(df):
        raise SettingsError("Counts hold no logs or profiles. Extend with the rows and the logs.")
    frames = logs.logs_of(base, rows := frame_of(df), given) | {logs.OWN_TABLE: rows}
    found, settings = [], ForExtend(on_overlap=given.on_overlap)
    for name, record in base.logs:
        with logs.in_log(name):
            is_empty = not frames[name].rows  # A night without events is ordinary.
            found.append(
                Log(
                    name,
                    record if is_empty else _extend_own(frames[name], record, settings, folder),
                )
            )
    model = _extend_own(df, base, given, folder) if base.parts else base
    return logs.with_extended(base, model, found, base.info["last_period"])


def _extend_own(
    df: AnyFrame, base: ModelRecord, given: ForExtend, folder: str | None
) -> ModelRecord:
    settings = inherit_settings(given, base)
    if parts := counts_among(df):
        return _add_counts(base, [_conform(part, base, settings) for part in parts], settings)
    frame = frame_of(df)
    wanted, engine = _families_for(base, frame), frame.engine(folder)
    if not wanted:
        return base
    is_replacing = given.on_overlap == "replace" and not base.folded and not base.uses_pairs
    if is_replacing or repeats.ledger_of(base.aggregates) is None:
        return _add(base, recount(frame, base, settings, wanted, folder), settings, engine)
    rows = sort_out(base, frame, settings)
    refuse_changed(base, rows)
    return add_rows(base, frame, rows, settings, folder)


def sort_out(base: ModelRecord, frame: Frame, settings: ForExtend) -> dict[int, Frame]:
    """The rows by what the model's ledger says of them."""
    own = settings_like(frame, base, settings, families(base.parts))
    with silence():
        decimals = settle_amounts(frame, own, base)
    spec = plan_like(frame, base, own)[LEDGER]
    names.resolve([*base.columns, *spec_of(base.aggregates[LEDGER]).ids], frame.columns)
    return split_by_status(base, frame, spec if own.label else replace(spec, label=None), decimals)


def refuse_changed(base: ModelRecord, rows: Mapping[int, Frame]) -> None:
    shown = spec_of(base.aggregates[LEDGER]).shown
    for status, what in (
        (Status.OTHER_VALUES, "other values"),
        (Status.OTHER_LABEL, "another label"),
    ):
        if status in rows:
            raise InputError(
                f"{rows[status].rows:,} of these rows were counted with {what}, going by {shown}, "
                "and extend cannot take a row back. If they are corrections, use update. If they "
                "are new rows, fit with an id_column that tells them apart."
            )


def add_rows(
    base: ModelRecord,
    frame: Frame,
    rows: Mapping[int, Frame],
    settings: ForExtend,
    folder: str | None,
) -> ModelRecord:
    """Those that are new, and the labels of those that lacked one."""
    wanted, engine = families(base.parts), frame.engine(folder)
    if known := frame.rows - (rows[Status.NEW].rows if Status.NEW in rows else 0):
        late = rows[Status.LACKED_LABEL].rows if Status.LACKED_LABEL in rows else 0
        brought = f", and {late:,} of them bring their labels" * bool(late)
        say(f"{known:,} rows were counted before{brought}.")
    labelled: Mapping[str, Aggregate] = {}
    if Status.LACKED_LABEL in rows:
        keyed = [family for family in wanted if not family.uses_pairs]
        counts = recount(rows[Status.LACKED_LABEL], base, settings, keyed, folder, labels_only=True)
        labelled = counts.aggregates
    if Status.NEW in rows or not (labelled or known):
        counts = recount(rows.get(Status.NEW, frame), base, settings, wanted, folder)
        return _add(base, counts, settings, engine, labelled=labelled)
    if settings.anchor < 1:
        counts = recount(frame, base, settings, [f for f in wanted if f.uses_pairs], folder)
    elif not labelled:
        return base
    extension = Extension(base, counts, settings, engine, is_new=False)
    return extend_model(extension, add_to_model(base.aggregates, labelled, engine))


def _add(
    base: ModelRecord,
    counts: CountsRecord,
    settings: ForExtend,
    engine: Engine,
    parts: Sequence[CountsRecord] = (),
    labelled: Mapping[str, Aggregate] | None = None,
) -> ModelRecord:
    """Unless a ledger has vouched for the rows, batches and periods that come again are skipped."""
    held, new, is_new = base.aggregates, counts.aggregates, True
    is_vouched = repeats.ledger_of(held) and repeats.knows_every_row(held) and LEDGER in new
    is_replacing = settings.on_overlap == "replace" and not base.folded
    if is_replacing and not (is_vouched and base.uses_pairs):
        is_vouched = False
    elif not is_vouched and repeats.is_repeat(base, counts):
        new, is_new = {}, False
    if new and not is_vouched:
        held, new = repeats.settle_periods(held, new, settings.on_overlap, engine)
        is_new = new is counts.aggregates
    with stage("Placing new values"):
        for more in (new, labelled or {}):
            held = add_to_model(held, more, engine)
        return extend_model(Extension(base, counts, settings, engine, is_new), held, parts)


def _add_counts(base: ModelRecord, parts: list[CountsRecord], settings: ForExtend) -> ModelRecord:
    """Several may make up one period that is to be replaced, and then all are needed."""
    if lacking := [name for name in base.parts if any(name not in counted_for(p) for p in parts)]:
        raise SettingsError(
            f"These counts were not made for {lacking[0]}. Count with --features "
            f"{','.join(base.parts)}."
        )
    engine = InProcess()
    if settings.on_overlap == "replace" and not (base.folded or base.uses_pairs):
        return _add(base, add_parts(parts), settings, engine, parts)
    new = [p for p in parts if not repeats.holds_rows(base.aggregates, p.aggregates)]
    new = [
        p for p in new if repeats.knows_every_row(p.aggregates) or not repeats.is_repeat(base, p)
    ]
    if new:
        return _add(base, add_parts(new), settings, engine, new)
    extension = Extension(base, add_parts(parts), settings, engine, is_new=False)
    return extend_model(extension, base.aggregates) if base.uses_pairs else base


def _families_for(base: ModelRecord, frame: Frame) -> list[Family]:
    """A ledger can add a label later. Without one, rows that lack it are left to vectors."""
    wanted, label = families(base.parts), fixed_options(base).get("label")
    if not label or has_column(frame, label):
        return wanted
    if repeats.ledger_of(base.aggregates):
        warn(f"There is no label {label!r} in these rows, so they count without one.")
        return wanted
    if any(family.by_period for family in wanted):
        names.resolve([label], frame.columns)
    warn(f"There is no label {label!r} in these rows, so the statistics stay as they are.")
    return [family for family in wanted if family.uses_pairs]


def _check_extension(base: ModelRecord, given: ForExtend) -> None:
    if base.whole_id != base.id:
        raise SettingsError("This is a selection of columns. Extend the whole model, and select.")
    for name in differing_options(base, given):  # The fit's config may serve here too.
        warn(f"extend takes {name} from the model, and not from its options.")
    if given.anchor < 1 and not base.uses_pairs:
        raise SettingsError("anchor is for vectors, and this model has none.")
    if "on_overlap" in given.model_fields_set and not base.lookup.timed:
        raise SettingsError("on_overlap is for temporal features, and this model has none.")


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
        record, settings = open_model(model).described, ForCount()
        if not record.parts:
            raise SettingsError("drift does not compare logs, and this model has nothing else.")
        warn_of_unused_labels(labels, html)
        if parts := counts_among(df):
            counts = _conform(add_parts(parts), record, inherit_settings(settings, record))
        else:
            counts = _count_for_drift(frame_of(df), record, settings)
        counts = with_vocabularies(counts)
        value_names = read_labels(labels, [*record.vocabularies, *counts.vocabularies])
        found = measure_drift(record, counts, limits)
        if html is not None:
            write_page(html, render_drift(found, record, counts, value_names))
        say(found.sentence)
        found.table.attrs.update(verdict=found.verdict, reasons=found.reasons)
        return found.table


def _count_for_drift(frame: Frame, model: ModelRecord, settings: ForCount) -> CountsRecord:
    """Each column by itself, with the label if it is summed by fold and these rows have it."""
    lead = next(iter(model.folded), None)
    has_label = lead and lead.spec.label and has_column(frame, lead.spec.label.name)
    spec = Spec(
        tuple(model.columns),
        all_crosses(len(model.columns), ()),
        lead.spec.label if lead and has_label else None,
    )
    name = next((name for name, own in model.aggregates.items() if own is lead and has_label), "")
    wanted = [f for f in families(model.parts) if f.uses_pairs or f.name == name]
    like = replace(model, aggregates={name: Aggregate(spec, {})} if name or not wanted else {})
    return recount(frame, like, settings, wanted)


def counts_among(df: AnyFrame | Counts | Sequence[CountsLike]) -> list[CountsRecord]:
    """None, if it is a frame."""
    if isinstance(df, Counts):
        return [open_counts(df)]
    if isinstance(df, list | tuple) and df and isinstance(df[0], Counts | str | os.PathLike):
        return list(map(open_counts, df))
    return []


def add_parts(parts: Sequence[CountsRecord], limits: Limits | None = None) -> CountsRecord:
    """Those whose rows others have are skipped, if a ledger shows that."""
    if len(parts) == 1 and not limits:
        return parts[0]
    parts = repeats.once_each(parts)
    widest = Limits(1, MAX_NODES // 4, sum(part.pairs.size for part in parts))
    total = add_counts(parts, limits or widest, InProcess())
    sources = [part.info["source"] for part in parts]
    return replace(total, info=total.info | {"source": sources if len(parts) > 1 else sources[0]})


def _conform(counts: CountsRecord, model: ModelRecord, settings: ForCount) -> CountsRecord:
    if list(map(str.lower, counts.columns)) != list(map(str.lower, model.columns)):
        raise SettingsError(f"Count the model's columns: {names.listing(model.columns)}.")
    for ours, theirs in zip(model.vocabularies, counts.vocabularies, strict=True):
        if ours.edges != theirs.edges:
            raise SettingsError(f"Count {ours.name!r} with the model's bins: {ours.edges}.")
    if model.uses_pairs and not counts.has_pairs:
        raise SettingsError("These counts have no pairs. Count with --features vectors,statistics.")
    limits = settings.limits._replace(min_count=1)
    most = max(len(v.values) for v in counts.vocabularies)
    is_within = most <= limits.max_values and counts.pairs.size <= limits.max_pairs
    return (
        counts if is_within or not model.uses_pairs else add_counts([counts], limits, InProcess())
    )
