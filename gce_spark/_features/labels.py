"""What the families that sum a label share: its task, its classes and the crosses to sum it by."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._frames.frame import Frame
from gce_spark._host.messages import say
from gce_spark._learn.labels import is_regression
from gce_spark._options.groups import Counting
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.spec import Label, Spec
from gce_spark._values import names
from gce_spark._values.cells import Cells
from gce_spark._values.classes import MOST_CLASSES, describe_label, find_classes, list_classes
from gce_spark._values.hashing import FOLDS
from gce_spark._values.numbers import check_precision, finite_labels, parsed_numbers
from gce_spark._values.vocabulary import Cross, Doubles
from gce_spark.errors import InputError

_SEARCHED_CLASSES = 3
_ROWS_FOR_ALL_FOLDS = 100  # So many distinct ids leave a fold empty once in a billion times.

MOST_CHOSEN = 20  # in one search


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


def all_crosses(width: int, named: Iterable[Cross]) -> tuple[Cross, ...]:
    """First each column by itself."""
    return (*((at,) for at in range(width)), *sorted(named, key=lambda g: (len(g), g)))


def label_of(aggregate: Aggregate) -> Label:
    assert aggregate.spec.label is not None
    return aggregate.spec.label


def check_usable(aggregate: Aggregate) -> None:
    spec = aggregate.spec
    for name, cells in zip(
        spec.numbers, aggregate.totals.sum(axis=0)[spec.first_number :: 2], strict=False
    ):
        if not cells:
            raise InputError(f"Column {name!r} is missing in every row. Take it out of aggregate.")
    if (label := spec.label) is None:
        return
    labelled = label.split(aggregate.totals)[0]
    if not labelled.any():
        raise InputError(
            f"The label {label.name!r} is missing in every row. Check the column's name."
        )
    mean, variance = aggregate.moments()
    if label.classes is None:
        check_precision(label.name, mean[0], variance[0] ** 0.5)
    if label.classes is not None and not variance.any():
        raise InputError(f"The label {label.name!r} is constant. Check the column and the filter.")
    if spec.folding and (by := ", ".join(spec.folding.fold_by)):
        is_few = len(labelled) < FOLDS and aggregate.rows >= _ROWS_FOR_ALL_FOLDS
        if is_few or np.count_nonzero(labelled) < 2:
            raise InputError(
                f"fold_by ({by}) has too few values to make {FOLDS} folds of the labelled rows. "
                "Name a column with many, such as an id of the row."
            )


def new_class_error(held: Spec, new: Spec) -> InputError:
    assert held.label is not None
    assert new.label is not None
    known = held.label.classes or ()
    added = [repr(name[:60]) for name in new.label.classes or () if name not in known]
    return InputError(
        f"The label {held.label.name!r} has a class that the model lacks ({names.listing(added)}), "
        "so the features would change. Fit anew, or make those labels null."
    )


def describe_target(aggregate: Aggregate) -> dict[str, Any]:
    """What `info` says of a label that is summed by fold."""
    label, folding = label_of(aggregate), aggregate.spec.folding
    assert folding is not None
    by_default = "the values and the label" if folding.numbered_by else "the categories"
    return {
        "label": label.name,
        "classes": None if label.classes is None else list(label.classes),
        "fold_by": list(folding.fold_by),
        "folded_by": ", ".join(folding.fold_by) or by_default,
    }


def label_fact(info: Mapping[str, Any]) -> dict[str, str]:
    by = info.get("folded_by") or ", ".join(info["fold_by"]) or "the categories"
    return {"label": f"{describe_label(info['label'], info['classes'])}, folded by {by}"}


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


class Search:
    """Greedy forward least squares: next comes the cross that explains most of what is left."""

    def __init__(
        self, rates: Callable[[Cross], Doubles], labels: Doubles, given: list[Cross]
    ) -> None:
        """`labels` are centred [rows, outputs], and `rates` gives a cross's, outputs end to end."""
        self._rates, self._labels, self._taken = rates, labels, given

    def best(self, candidates: Sequence[Cross], *, only_significant: bool = True) -> list[Cross]:
        known = len(self._taken)
        groups = [*self._taken, *candidates]
        features = np.empty((len(groups) + 1, self._labels.size), np.float32)
        for at, cross in enumerate(groups):
            features[at] = self._rates(cross)
        features[-1] = self._labels.T.ravel()
        gram = (features @ features.T).astype(np.float64)
        least = 1e-4 * gram.diagonal() + 1e-12  # What is left below this is rounding.

        def explain(at: int) -> None:
            if gram[at, at] > least[at]:
                gram[...] -= np.outer(gram[at], gram[at] / gram[at, at])

        for at in range(known):
            explain(at)
        chosen: list[int] = []
        while len(chosen) < min(MOST_CHOSEN, len(candidates)):
            # A rate that only helps with its sign turned is an artefact of the folds.
            gains = gram[-1].clip(0) ** 2 / gram.diagonal().clip(least) * (gram.diagonal() > least)
            gains[[*range(known), *chosen, -1]] = -1
            at = int(gains.argmax())
            chance = 2 * math.log(len(candidates) + 1) * gram[-1, -1] / features.shape[1]
            if only_significant and gains[at] <= chance:
                break
            chosen.append(at)
            explain(at)
        found = sorted(groups[at] for at in chosen)
        self._taken = [*self._taken, *found]
        return found
