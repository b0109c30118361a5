"""encode and write."""

from __future__ import annotations

import os
from typing import TYPE_CHECKING, Any

import pandas as pd

from gce_spark._api import frames
from gce_spark._api.frames import Frame
from gce_spark._core import layouts, names
from gce_spark._core.loading import ModelLike, as_model
from gce_spark._core.model import Model
from gce_spark._core.reports import WriteReport
from gce_spark._settings import Encoding, Writing, build
from gce_spark.errors import InputError, SettingsError

if TYPE_CHECKING:
    from gce_spark._spark.places import Place


def encode(df: Frame, model: ModelLike, **options: Any) -> Frame:
    """The same kind of frame, with an `embedding` column added. On Spark it is lazy.

    Options: output_column, layout (array, columns, flat or vector), keep, encode_engine.
    """
    with frames.accepting(options, Encoding):
        model, settings = as_model(model), build(Encoding, options)
        on_spark = frames.is_spark(df)
        kept = layouts.kept_columns(list(df.columns), settings.keep)
        if not on_spark:
            return _encode_pandas(df, model, kept, settings)
        from gce_spark._spark import encoding, failures

        with failures.explained("Encoding"):
            return encoding.encode(df, model, kept, settings)


def write(
    df: Frame, model: ModelLike, table: str | os.PathLike[str], **options: Any
) -> WriteReport:
    """Check, encode and commit a Spark frame to a Delta path or catalog table, atomically.

    It refuses to mix vectors of two spaces, to write over its input, and to wipe rows with an
    empty frame. A commit that loses a race is tried again.

    Options: those of `encode`; mode, replace_where, partition_by, run_id, max_unseen_rate,
    allow_empty, retries.
    """
    with frames.accepting(options, Encoding, Writing):
        shape, settings = build(Encoding, options), build(Writing, options)
        model, place = as_model(model), _output(df, table)
        from gce_spark._spark import failures, writing

        with failures.explained(f"Writing {place}"):
            return writing.write(df, model, place, shape, settings)


def check_write(df: Frame, model: Model | None, table: str, **options: Any) -> None:
    """Refuse now what `write` would, as far as that can be told without a pass over the rows."""
    from gce_spark._spark import encoding, writing

    shape, settings = build(Encoding, options), build(Writing, options)
    target, kept = writing.check(df, _output(df, table), shape, settings)
    if model is not None and not settings.run_id:
        writing.check_table(encoding.encode(df, model, kept, shape), target, settings)


def _output(df: Frame, table: str | os.PathLike[str]) -> Place:
    if not frames.is_spark(df):
        raise InputError("write needs a Spark DataFrame. Use spark.createDataFrame, or encode.")
    from gce_spark._spark.places import output_place

    return output_place(df.sparkSession, table)


def _encode_pandas(
    df: pd.DataFrame, model: Model, kept: list[str], settings: Encoding
) -> pd.DataFrame:
    if settings.layout == "vector":
        raise SettingsError("Layout 'vector' is Spark ML's. For pandas, use 'array' or 'flat'.")
    parts = layouts.output_parts(model, settings.layout, settings.output_column)
    layouts.check_clash(kept, list(parts))
    matrix = model.lookup(df)
    if settings.layout == "flat":
        added = pd.DataFrame(matrix, df.index, list(parts))
    else:
        lists = {name: list(matrix[:, part]) for name, part in parts.items()}
        added = pd.DataFrame(lists, df.index, dtype=object)
    carried = df.iloc[:, [names.position(name, list(df.columns)) for name in kept]]
    return pd.concat([carried, added], axis=1)
