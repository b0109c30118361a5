"""What the families that sum a label share: its task, its classes and the crosses to sum it by."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gce_spark._frames.frame import Frame
from gce_spark._host.messages import warn
from gce_spark._host.progress import say
from gce_spark._learn.labels import is_regression
from gce_spark._options.groups import Counting
from gce_spark._values import names
from gce_spark._values.cells import Cells
from gce_spark._values.classes import MOST_CLASSES, find_classes, list_classes
from gce_spark._values.numbers import finite_labels, parsed_numbers
from gce_spark._values.vocabulary import Cross, Doubles
from gce_spark.errors import InputError

HEAD_ROWS = 10_000  # that give a first guess at the classes
_SEARCHED_CLASSES = 3


def task_of(frame: Frame, settings: Counting) -> str:
    """The codes of a label that is declared categorical are classes, however many there are."""
    is_declared = (
        settings.task == "auto" and settings.label and frame.is_categorical(settings.label)
    )
    return "classification" if is_declared else settings.task


def classes_of(
    values: Iterable[str], known: Sequence[str], label: str, task: str
) -> tuple[str, ...] | None:
    classes = list_classes(values, known)
    if is_regression(classes, task):
        return None
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"The label {label!r} has over {MOST_CLASSES} classes, which is the limit for "
            "rates. If it is a quantity, set task to 'regression'."
        )
    return classes


def named_crosses(
    groups: Sequence[Sequence[str]] | None, columns: Sequence[str]
) -> Sequence[Cross] | None:
    if groups is None:
        return None
    found = {tuple(sorted({names.position(name, columns) for name in cross})) for cross in groups}
    return [cross for cross in found if len(cross) > 1]


def announce_crosses(crosses: Sequence[Cross], columns: Sequence[str]) -> None:
    shown = ["*".join(columns[at] for at in cross) for cross in crosses]
    say(f"Chose groups: each column{', and ' * bool(crosses)}{','.join(shown)}")


def warn_of_lost_crosses() -> None:
    warn(
        "The counts have different groups, and only those that all have are kept. "
        "Name the same --groups when counting each part."
    )


def all_crosses(width: int, named: Iterable[Cross]) -> tuple[Cross, ...]:
    """First the empty one, whose only combination is the whole table, and then each column."""
    return ((), *((at,) for at in range(width)), *sorted(named, key=lambda g: (len(g), g)))


def search_targets(labels: Cells, label: str, classes: tuple[str, ...] | None) -> Doubles:
    """The label for a search: centred, with 0 where it is missing, [rows, outputs]."""
    if classes is None:
        values = finite_labels(parsed_numbers(labels, label), label)[:, None]
    else:
        named = np.array([*classes, None], object)[find_classes(labels.keys, classes)]
        keys = pd.Series(named, dtype=object).take(labels.codes)
        common = keys.value_counts().sort_index().nlargest(_SEARCHED_CLASSES).index
        chosen = list(common if len(classes) > 2 else classes[-1:]) or [None]
        values = np.column_stack([np.where(keys.isna(), np.nan, keys == key) for key in chosen])
    known = ~np.isnan(values)
    centred = np.where(known, values - np.nansum(values, axis=0) / known.sum(axis=0).clip(1), 0)
    return centred / (centred.std() or 1)
