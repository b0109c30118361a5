"""Tell whether a model has counted some rows, and give those the folds that they were in."""

from __future__ import annotations

from collections.abc import Sequence

from gce_spark._api.recounting import inherit_settings, recount
from gce_spark._features.family import Extension, families, has_column
from gce_spark._frames.frame import Frame
from gce_spark._host.progress import silence
from gce_spark._model.folds import Folds
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForExtend
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.row_ids import Numbering, TakeFingerprint
from gce_spark.errors import SettingsError

_SAMPLE_ROWS = 20_000
_TELLING = 30  # new combinations that must be due, if their absence is to mean anything


def fold_rows(
    model: ModelRecord, frame: Frame, kept: Sequence[str], cross_fit: bool | None
) -> tuple[ModelRecord, Frame, bool | None]:
    """What is to be encoded in place of these, and `cross_fit`, which stays None for new rows."""
    if (folds := model.lookup_for(cross_fit is not False).folds) is None:
        return model, frame, cross_fit
    numbering = folds.numbering
    needed = numbering.columns if numbering else folds.fold_by
    lacking = [name for name in needed if not has_column(frame, name)]
    with silence():
        if numbering and not lacking and not frame.is_stream:
            if (salt := _find_batch(frame, numbering, folds, cross_fit)) is not None:
                model = model if salt in numbering.batches else _as_one_batch(model, frame)
                return model, frame.with_row_ids(numbering.columns, salt, kept), True
        elif numbering and cross_fit:
            raise SettingsError(
                f"Without fold_by, a row's fold follows from {names.listing(needed)} in the whole "
                "table, so cross_fit cannot serve "
                f"{f'rows without {lacking[0]!r}' if lacking else 'a stream'}. Give all that was "
                "counted, or fit with an id of the row in --fold-by."
            )
        if cross_fit is None and _look_counted(model, frame, folds, has_ids=not lacking):
            cross_fit = True
    return model, frame, cross_fit


def _find_batch(frame: Frame, numbering: Numbering, folds: Folds, told: bool | None) -> int | None:
    """The fingerprint of the batch that these rows are, or are `told` to be part of."""
    rows, found = frame.run(TakeFingerprint(numbering.columns))
    if found in (*numbering.batches, numbering.total):
        return found
    if told and (len(numbering.batches) > 1 or 0 < rows < folds.smallest_part):
        raise SettingsError(
            "Without fold_by, these rows cannot be told from equal ones, and their labels would "
            "leak. cross_fit takes all the rows of a count, or of all counts. Encode those and "
            "filter afterwards, or fit with an id of the row in --fold-by."
        )
    return numbering.batches[0] if told else None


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


def _look_counted(model: ModelRecord, frame: Frame, folds: Folds, *, has_ids: bool) -> bool:
    """By Good and Turing's rule, new rows bring a new combination about as often as counted rows
    were alone in theirs. Counted rows bring none. Rows that may be some of each are refused."""
    if (novelty := folds.novelty) is None:
        return False
    if frame.is_stream:
        raise _ask("A stream cannot be compared with the rows that the model has counted")
    if not novelty.is_exact:
        raise _ask("This model has dropped rare values or combinations, and cannot tell its rows")
    if not frame.rows:
        return False
    drawn = frame.with_decimals(model.info.get("decimals", {})).sample(
        names.resolve(model.columns, frame.columns), _SAMPLE_ROWS, 0
    )
    nodes = [v.nodes(*pandas_cells(drawn, [v.name])) for v in model.vocabularies]
    new, due = novelty.count_new(nodes), novelty.share * len(drawn)
    if due >= _TELLING and not new and has_ids and folds.fold_by and not folds.numbering:
        return True
    noise = (due + due**2 / max(novelty.share * novelty.rows, 1)) ** 0.5
    if due >= _TELLING and new < min(0.8 * due, due - 4 * noise):
        raise _ask(
            f"Some of these rows seem to have been counted: {new:,} of {len(drawn):,} hold a new "
            f"combination of values, where about {due:,.0f} would"
        )
    is_as_many = frame.rows == novelty.rows and not (folds.numbering and has_ids)
    if not new and (is_as_many or novelty.exposed * len(drawn) >= _TELLING):
        raise _ask("These rows hold no new combination of values, so they may have been counted")
    return False


def _ask(why: str) -> SettingsError:
    return SettingsError(
        f"{why}. If they were counted, pass cross_fit=True (--cross-fit, or crossFit in "
        "pyspark.ml), or each would see its own label. If none was, pass cross_fit=False "
        "(--no-cross-fit). Encode a mix of both in two calls."
    )
