"""Which of a frame's columns are meant."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import pandas as pd
import pyarrow as pa

from gce_spark._frames.frame import Frame
from gce_spark._host.progress import say
from gce_spark._options.groups import Counting, Training
from gce_spark._options.kinds import split
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.vocabulary import MAX_COLUMNS
from gce_spark.errors import InputError, SettingsError

Columns = Iterable[str] | str | None

ID_LIKE = 0.9  # distinct values for each filled row
FEWEST_ROWS_TO_JUDGE = 50
_HEAD_ROWS = 100_000
_FEW_INTEGERS = 100
_INTEGER = re.compile(r"-?(0|[1-9]\d*)")
_DECIMAL = re.compile(r"[-+]?((0|[1-9]\d*)([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")
_NOT_A_NUMBER = {"na", "n/a", "nan", "null", "none", "?", "-", "inf", "infinity"}


def sample(frame: Frame, columns: Sequence[str], settings: Training) -> pd.DataFrame:
    columns = list(dict.fromkeys(names.resolve(columns, frame.columns)))
    return frame.sample(columns, settings.sample_rows, settings.seed)


def choose_columns(
    frame: Frame, columns: Columns, settings: Counting, *, fewest: int = 2
) -> list[str]:
    """The named columns in the table's own spelling, or else a choice that is printed."""
    available = frame.columns
    label = [settings.label] if settings.label else []
    reserved = names.resolve([*label, *settings.numeric], available)
    binned = names.resolve(settings.bins, available)
    if columns is None:
        timing = [settings.weight, settings.is_timed and settings.time_column, *settings.aggregate]
        aside = [*settings.fold_by, *settings.group_by, *binned, *map(str, filter(None, timing))]
        chosen, note = _automatic(frame, [*reserved, *names.resolve(aside, available)])
    else:
        chosen, note = names.resolve(map(str, split(columns)), available), ""
    chosen += [name for name in binned if name not in chosen]
    if settings.group_by or frame.arrays(chosen):  # Values of one column then form pairs.
        fewest = 1
    if twice := names.repeated([*chosen, *reserved]):
        raise SettingsError(
            f"Column {twice!r} is named twice among the columns, the label and the numeric columns."
        )
    if len(chosen) < fewest:
        needed = "two columns are needed to form pairs" if fewest == 2 else "one column is needed"
        raise InputError(
            f"At least {needed}, and there is only: {names.listing(chosen) or 'none'}. "
            f"{note}Name more in --columns."
        )
    if len(chosen) > MAX_COLUMNS:
        raise InputError(
            f"{len(chosen):,} columns are over the limit of {MAX_COLUMNS:,}. Name fewer."
        )
    return chosen


def _automatic(frame: Frame, reserved: Sequence[str]) -> tuple[list[str], str]:
    kinds = {name: kind for name, kind in frame.kinds().items() if name not in reserved}
    candidates = [name for name, kind in kinds.items() if kind in ("text", "integer")]
    head = frame.head(candidates, _HEAD_ROWS) if candidates else None
    source = frame.source or {}
    from_csv = source.get("format") == "csv" and not source.get("derived")  # It may be cast since.
    skipped: dict[str, list[str]] = {}
    chosen: list[str] = []
    for name, kind in kinds.items():
        reason = "not text, boolean or integer"
        if head is not None and name in candidates:
            reason = _reason_to_skip(head, name, "untyped" if from_csv else kind)
        (skipped.setdefault(reason, []) if reason else chosen).append(name)
    note = "".join(f"Skipped as {why}: {names.listing(which)}. " for why, which in skipped.items())
    say(f"Chose columns: {', '.join(chosen) or 'none'}. {note}".strip())
    return chosen, note


def _reason_to_skip(head: pd.DataFrame, name: str, kind: str) -> str:
    (cells,) = pandas_cells(head, [name])
    present = pa.array(cells.keys, pa.large_string()).take(cells.codes).drop_null()
    keys = present.unique().to_pylist()
    if not keys:
        return "empty"
    if kind == "untyped":  # Every CSV cell is text, so look at what it spells.
        numbers = [key for key in keys if key.lower() not in _NOT_A_NUMBER]
        if numbers and all(map(_INTEGER.fullmatch, numbers)):
            kind = "integer"
        elif sum(map(bool, map(_DECIMAL.fullmatch, numbers))) > 0.9 * len(numbers) > 0:
            return "numeric"
    if len(present) >= FEWEST_ROWS_TO_JUDGE and len(keys) > ID_LIKE * len(present):
        return "id-like"
    return (
        f"over {_FEW_INTEGERS} integers" if kind == "integer" and len(keys) > _FEW_INTEGERS else ""
    )
