"""encode and write, and how both tell the rows that a model has counted from new ones."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from typing_extensions import Unpack

from gce_spark._api.extending import inherit_settings, recount
from gce_spark._api.loading import ModelLike, open_model
from gce_spark._features.family import Extension, families, has_column
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._frames.rows import is_from
from gce_spark._host.messages import silence
from gce_spark._learn.training_io import nodes_of
from gce_spark._model import layouts
from gce_spark._model.lookup import Folds
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForEncode, ForExtend, ForWrite, lists_options, resolve_options
from gce_spark._options.keywords import EncodeOptions, WriteOptions
from gce_spark._spark.delta.report import WriteReport
from gce_spark._values import names
from gce_spark._values.row_ids import Numbering, TakeFingerprint
from gce_spark.errors import SettingsError

if TYPE_CHECKING:
    from gce_spark._spark.delta.writing import Write

Settings = TypeVar("Settings", bound=ForEncode)

_SAMPLE_ROWS = 20_000
_TELLING = 30  # new combinations that must be due, if their absence is to mean anything


@lists_options(ForEncode)
def encode(
    df: AnyFrame, model: ModelLike, *, events: AnyFrame = None, **options: Unpack[EncodeOptions]
) -> AnyFrame:
    """The same kind of frame, with an `embedding` column. On Spark it is lazy, and may stream.

    Rows that a model has counted get out-of-fold statistics, and others the full ones. The rows
    are read once to tell which they are, and refused if that is unclear. `cross_fit` spares that.

    Temporal features come from the model's state, for rows that are later than all it has counted.
    With `events`, a frame of the log, any rows get theirs from the events before their own period.

    Example:
        features = gce.encode(df, model, layout="flat", keep=["id"])
    """
    with resolve_options(ForEncode, options) as settings:
        record, frame = open_model(model), frame_of(df, streaming=True)
        kept = layouts.kept_columns(frame.columns, settings.keep)
        record, frame, settings = prepare_rows(record, frame, kept, settings, events)
        return frame.encode(record, kept, settings)


@lists_options(ForWrite)
def write(
    df: AnyFrame,
    model: ModelLike,
    table: str | os.PathLike[str],
    *,
    events: AnyFrame = None,
    **options: Unpack[WriteOptions],
) -> WriteReport:
    """Check, encode and commit a Spark frame to a Delta path or catalog table, atomically.

    It refuses to mix vectors of two spaces, to write over its input, and to wipe rows with an
    empty frame. A commit that loses a race is tried again. Inside `foreachBatch`, an append
    of a batch that has been written is skipped. `events` is as in `encode`.

    Example:
        gce.write(today, model, "shop.features", replace_where="day = 7")
    """
    with resolve_options(ForWrite, options) as settings:
        record = open_model(model)
        return write_prepared(prepare_write(df, table, settings), record, events)


def write_prepared(
    prepared: Write,
    model: ModelRecord,
    events: AnyFrame = None,
    before_commit: Callable[[], None] = lambda: None,
) -> WriteReport:
    from gce_spark._spark.delta.writing import check_apart, execute_write
    from gce_spark._spark.runtime.failures import explain_errors

    with explain_errors(f"Writing {prepared.plan.address}"):
        if prepared.plan.written_as is None:  # A write that is skipped refuses no row.
            if is_from("pyspark.sql", events):
                check_apart(prepared, events)
            model, frame, settings = prepare_rows(
                model, frame_of(prepared.df), prepared.kept, prepared.settings, events
            )
            prepared = replace(prepared, df=frame.for_writing(), settings=settings)
        return execute_write(prepared, model, before_commit)


def prepare_write(df: AnyFrame, table: str | os.PathLike[str], settings: ForWrite) -> Write:
    """Refuse now what `write` would, as far as that can be told without a model."""
    rows = frame_of(df).for_writing()
    from gce_spark._spark.addresses import output_address
    from gce_spark._spark.delta.writing import prepare

    return prepare(rows, output_address(rows.sparkSession, table), settings)


def prepare_rows(
    model: ModelRecord, frame: Frame, kept: list[str], settings: Settings, events: AnyFrame
) -> tuple[ModelRecord, Frame, Settings]:
    if events is not None and not takes_events(model):
        raise SettingsError("events is for temporal features, and this model has none. Drop it.")
    source, (model, frame, cross_fit) = (
        frame.source,
        fold_rows(model, frame, kept, settings.cross_fit),
    )
    model.check_encoding(cross_fit, source)
    layouts.check_shape(settings.shape, model.lookup, kept, bool(cross_fit and model.cross_fits))
    log = None if events is None else frame_of(events)
    fold_by = folds.fold_by if (folds := model.lookup_for(cross_fit).folds) else ()
    needed = layouts.kept_columns(frame.columns, kept, [*model.columns, *fold_by])
    for family in families(model.parts):
        model, frame = family.prepare_rows(model, frame, needed, log)
    return model, frame, settings.model_copy(update={"cross_fit": cross_fit})


def takes_events(model: ModelRecord) -> bool:
    return any(family.takes_events for family in families(model.parts))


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
    nodes = list(nodes_of(drawn, model.vocabularies).T)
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
