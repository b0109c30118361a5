"""Give rows that had no ids the folds that they were counted in."""

from __future__ import annotations

from collections.abc import Sequence

from gce_spark._api.recounting import inherit_settings, recount
from gce_spark._features.family import Extension, families, has_column
from gce_spark._frames.frame import Frame
from gce_spark._host.progress import silence
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._values import names
from gce_spark._values.row_ids import TakeFingerprint
from gce_spark.errors import SettingsError

_FIX = "Encode those and filter afterwards, or fit with an id of the row in --fold-by."


def fold_rows(
    model: ModelRecord, frame: Frame, kept: Sequence[str], cross_fit: bool | None
) -> tuple[ModelRecord, Frame, bool | None]:
    """What is to be encoded in place of these. The very rows of a count need no `cross_fit`."""
    folds = model.lookup_for(cross_fit is not False).folds
    if not (folds and (numbering := folds.numbering)):
        return model, frame, cross_fit
    lacking = [name for name in numbering.columns if not has_column(frame, name)]
    if lacking or frame.is_stream:
        if cross_fit:
            raise SettingsError(
                f"Without fold_by, a row's fold follows from {names.listing(numbering.columns)} in "
                f"the whole table, so cross_fit cannot serve "
                f"{'a stream' if frame.is_stream else f'rows without {lacking[0]!r}'}. Give all "
                "that was counted, or fit with an id of the row in --fold-by."
            )
        return model, frame, None
    with silence():
        rows, salt = frame.run(TakeFingerprint(numbering.columns))
        if salt == numbering.total and salt not in numbering.batches:
            model = _as_one_batch(model, frame)
        elif salt not in numbering.batches:
            if not cross_fit:
                return model, frame, None
            if len(numbering.batches) > 1 or 0 < rows < folds.smallest_part:
                raise SettingsError(
                    "Without fold_by, these rows cannot be told from equal ones, and their labels "
                    f"would leak. cross_fit takes all the rows of a count, or of all counts. {_FIX}"
                )
            (salt,) = numbering.batches
    return model, frame.with_row_ids(numbering.columns, salt, kept), True


def _as_one_batch(model: ModelRecord, frame: Frame) -> ModelRecord:
    """The same sums, in the folds that its rows get when they are numbered together."""
    own = families([name for name, part in model.parts.items() if part.cross_fits])
    settings, found = inherit_settings(ForExtend(refresh="replace"), model), model
    counts = recount(frame, model, settings, own)
    extension = Extension(model, counts, [counts], settings, [], may_overlap=True, is_new=False)
    for family in own:
        found = family.extend(extension).apply(found)
    vars(found)["id"] = model.id
    return found
