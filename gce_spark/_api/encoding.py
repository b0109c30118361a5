"""encode and write."""

from __future__ import annotations

import os
from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING, TypeVar

from typing_extensions import Unpack

from gce_spark._api.cross_fitting import fold_rows
from gce_spark._api.loading import ModelLike, open_model
from gce_spark._features.family import families
from gce_spark._frames.frame import AnyFrame, Frame, frame_of
from gce_spark._frames.rows import is_from
from gce_spark._model import layouts
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForEncode, ForWrite
from gce_spark._options.documenting import lists_options
from gce_spark._options.keywords import EncodeOptions, WriteOptions
from gce_spark._options.resolving import resolve_options
from gce_spark._spark.delta.report import WriteReport
from gce_spark.errors import SettingsError

if TYPE_CHECKING:
    from gce_spark._spark.delta.writing import Write

Settings = TypeVar("Settings", bound=ForEncode)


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
