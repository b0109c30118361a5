"""extend."""

from __future__ import annotations

from typing import Any

from typing_extensions import Unpack

from gce_spark._api.loading import ModelLike, as_model, open_model
from gce_spark._api.model import Model
from gce_spark._api.recounting import add_parts, counts_among, inherit_settings, recount
from gce_spark._counts.record import CountsRecord
from gce_spark._features.extension import extend_model
from gce_spark._features.family import families
from gce_spark._features.repeats import recognize_values
from gce_spark._frames.frame import AnyFrame, frame_of
from gce_spark._host.messages import warn
from gce_spark._host.progress import stage
from gce_spark._model.record import ModelRecord
from gce_spark._model.registry import FAMILIES
from gce_spark._options.calls import ForExtend
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import ExtendOptions
from gce_spark._options.resolving import resolve_options
from gce_spark.errors import SettingsError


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
