"""extend."""

from __future__ import annotations

from typing_extensions import Unpack

from gce_spark._api.choosing import choose
from gce_spark._api.counting import counted
from gce_spark._api.grouping import COMPANY_OPTIONS
from gce_spark._api.labelling import check_statistics
from gce_spark._counts.label_sums import LabelSums
from gce_spark._counts.record import CountsRecord
from gce_spark._counts.sums import add_counts
from gce_spark._faces.counts import Counts
from gce_spark._faces.loading import ModelLike, as_model, open_counts, open_model
from gce_spark._faces.model import Model
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._host.messages import warn
from gce_spark._host.progress import stage
from gce_spark._learn.extension import extend_model
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.groups import Folding
from gce_spark._options.keywords import ExtendOptions
from gce_spark._options.resolving import build, own, resolved
from gce_spark._values import names
from gce_spark.errors import InputError, SettingsError


def extend(df: AnyFrame, model: ModelLike, **options: Unpack[ExtendOptions]) -> Model:
    """Place the new values of a DataFrame, or of Counts, in the model's space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space. `min_count`, `max_values` and `max_pairs` are by default the model's.

    The rows' labels are added to the model's statistics, once however often this is repeated.
    With `refresh`, they can replace them or leave them. Feature names and their order stay.
    """
    with resolved(ForExtend, options) as given:
        model = as_model(model)
        base = open_model(model)
        if base.matrices and len(base.columns) < 2 and "group_by" not in base.info["settings"]:
            raise SettingsError("This model's values form no pairs to extend it by. Fit anew.")
        inherited = own(base.info["settings"], Folding)
        inherited |= {key: base.info["settings"].get(key) for key in COMPANY_OPTIONS}
        inherited["bins"] = {v.name: v.edges for v in base.vocabularies if v.edges is not None}
        if not (inherited["group_by"] or base.bags):
            del inherited["max_group_size"]
        settings = build(
            ForExtend,
            inherited | given.of(ForExtend, given_only=True) | {"bins": inherited["bins"]},
        )
        _check_extension(base, given)
        source = open_counts(df) if isinstance(df, Counts) else frame_of(df)
        if base.sums and settings.refresh != "keep" and not _has_labels(source, base.sums):
            lacking = f"There is no label {base.sums.supervision.label!r} in these rows or counts"
            if "refresh" in given.model_fields_set:
                raise InputError(f"{lacking}. Add it, with nulls where it is not known.")
            warn(f"{lacking}, so the statistics stay as they are.")
            settings = settings.model_copy(update={"refresh": "keep"})
        if settings.refresh == "keep" and not base.matrices:
            return model
        if isinstance(source, CountsRecord):
            counts = _fitting_counts(source, base, settings)
        else:
            counts = _counted_like(source, base, settings)
        with stage("Placing new values"):
            extended = extend_model(base, counts, settings)
        return model if extended is base else Model(extended)


def _check_extension(base: ModelRecord, given: ForExtend) -> None:
    for name in given.model_fields_set & {
        "bins",
        "features",
        "fold_by",
        "groups",
        "max_cells",
        "task",
    }:
        warn(f"extend takes {name} from the model, and not from its options.")
    if not base.matrices and given.anchor < 1:
        raise SettingsError("anchor moves vectors, and this model holds statistics alone.")
    if base.sums is None and given.refresh == "replace":
        raise SettingsError("refresh is for statistics, and this model has none.")


def _has_labels(source: CountsRecord | Frame, sums: LabelSums) -> bool:
    if isinstance(source, CountsRecord):
        return source.sums is not None
    return sums.supervision.label.lower() in map(str.lower, source.columns)


def _fitting_counts(counts: CountsRecord, base: ModelRecord, settings: ForExtend) -> CountsRecord:
    if list(map(str.lower, counts.columns)) != list(map(str.lower, base.columns)):
        raise SettingsError(f"Count the model's columns: {names.listing(base.columns)}.")
    for ours, theirs in zip(base.vocabularies, counts.vocabularies, strict=True):
        if ours.edges != theirs.edges:
            raise SettingsError(f"Count {ours.name!r} with the model's bins: {ours.edges}.")
    if base.matrices and not counts.has_pairs:
        raise SettingsError("These counts have no pairs. Count with --features vectors,statistics.")
    return add_counts([counts], settings.limits)


def _counted_like(frame: Frame, base: ModelRecord, settings: ForExtend) -> CountsRecord:
    like = base.sums.supervision if base.sums else None
    if like is None or settings.refresh == "keep":
        settings = settings.model_copy(update={"features": ["vectors"]})
        return counted(frame, choose(frame, base.columns, settings), settings)
    taken = {"label": like.label, "fold_by": list(like.fold_by), "max_cells": like.max_cells}
    taken["features"] = ["statistics"] + ["vectors"] * bool(base.matrices)
    settings = settings.model_copy(update=taken)
    check_statistics(settings)
    return counted(frame, choose(frame, base.columns, settings, fewest=1), settings, like=like)
