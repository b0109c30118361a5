"""extend."""

from __future__ import annotations

from typing_extensions import Unpack

from gce_spark._api.loading import ModelLike, as_model, open_model
from gce_spark._api.model import Model
from gce_spark._api.recounting import add_parts, counts_among, has_labels, inherit_settings, recount
from gce_spark._counts.record import CountsRecord
from gce_spark._frames.frame import AnyFrame, frame_of
from gce_spark._host.messages import warn
from gce_spark._host.progress import stage
from gce_spark._learn.extension import extend_model
from gce_spark._learn.repeated_rows import recognize
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import ExtendOptions
from gce_spark._options.resolving import resolve_options
from gce_spark.errors import InputError, SettingsError


@lists_options(ForExtend)
def extend(df: AnyFrame, model: ModelLike, **options: Unpack[ExtendOptions]) -> Model:
    """Place the new values of a DataFrame, or of Counts, in the model's space.

    Every old vector stays the same bit for bit, so the result may write into the model's tables.
    With `anchor` below 1, old values move toward what the new rows say, and the result starts a
    new space. `min_count`, `max_values` and `max_pairs` are by default the model's.

    The rows are added to the model's counts and statistics, once however often this is repeated,
    so a value may reach `min_count` over several extensions. Feature names and their order stay.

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
        if base.sums and settings.refresh != "keep" and not has_labels(rows, base.sums):
            lacking = f"There is no label {base.sums.target_spec.label!r} in these rows or counts"
            if "refresh" in given.model_fields_set:
                raise InputError(f"{lacking}. Add it, with nulls where it is not known.")
            warn(f"{lacking}, so the statistics stay as they are.")
            settings = settings.model_copy(update={"refresh": "keep"})
        if settings.refresh == "keep" and not base.matrices:
            return model
        counts = recount(rows, base, settings, with_labels=settings.refresh != "keep")
        with stage("Placing new values"):
            extended = extend_model(base, counts, settings, parts if len(parts) > 1 else ())
        return model if extended is base else Model(extended)


def _without_repeats(
    parts: list[CountsRecord], base: ModelRecord, settings: ForExtend
) -> list[CountsRecord]:
    """If all are repeats, one stands for them. To replace the statistics, all are needed."""
    if len(parts) < 2 or settings.refresh == "replace":
        return parts

    def is_new(part: CountsRecord) -> bool:
        repeat = recognize(base, recount(part, base, settings, with_labels=False))
        adds_labels = repeat.labels and settings.refresh == "add"
        return not (repeat.has_labels if adds_labels else repeat.has_values)

    return list(filter(is_new, parts)) or (parts[:1] if settings.anchor == 1 else parts)


def _check_extension(base: ModelRecord, given: ForExtend) -> None:
    if base.whole_id != base.id:
        raise SettingsError("This is a selection of columns. Extend the whole model, and select.")
    if base.matrices and len(base.columns) < 2 and "group_by" not in base.info["settings"]:
        raise SettingsError("This model's values form no pairs to extend it by. Fit anew.")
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
