"""Counting with a label: settle what is to be summed, and sum it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from gce_spark._counts.label_kernel import NEW_CLASS, assign_nodes
from gce_spark._counts.label_sums import MOST_CLASSES, Cross, Doubles, LabelSums, TargetSpec
from gce_spark._counts.record import changed_between_passes
from gce_spark._frames.frame import Frame
from gce_spark._host.progress import say
from gce_spark._learn.labels import is_regression
from gce_spark._learn.statistics.crosses import NARROW, Sample, choose_crosses
from gce_spark._options.groups import Counting
from gce_spark._values import names
from gce_spark._values.cells import Cells, pandas_cells
from gce_spark._values.classes import find_classes, list_classes
from gce_spark._values.hashing import FOLDS, folds_of, key_hashes, row_hashes
from gce_spark._values.numbers import finite_labels, parsed_numbers
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import InputError, SettingsError

_SAMPLE_ROWS, _WIDE_SAMPLE_ROWS, _HEAD_ROWS = 50_000, 20_000, 10_000
_SEARCHED_CLASSES = 3
_SUMMED_ROWS = 100_000  # Counts may be added up later, so theirs take the triples of this many.


def check_statistics(settings: Counting) -> None:
    if not settings.wants_statistics:
        for name in settings.model_fields_set & {"fold_by", "groups", "max_cells"}:
            raise SettingsError(f"{name} is for label statistics. Add --features statistics.")
    elif not settings.label:
        raise SettingsError("Statistics are of a label. Name the column to predict in --label.")
    elif settings.count_engine == "explode":
        raise SettingsError("The explode engine counts no label statistics. Drop --count-engine.")
    elif settings.label.lower() in map(str.lower, settings.fold_by):
        raise SettingsError("The label must not decide the folds. Take it out of --fold-by.")


def task_of(frame: Frame, settings: Counting) -> str:
    """The codes of a label that is declared categorical are classes, however many there are."""
    is_declared = (
        settings.task == "auto" and settings.label and frame.is_categorical(settings.label)
    )
    return "classification" if is_declared else settings.task


def label_sums(
    frame: Frame,
    columns: Sequence[str],
    settings: Counting,
    vocabularies: Sequence[Vocabulary] | None,
    *,
    like: TargetSpec | None = None,
    is_whole: bool = True,
) -> tuple[list[Vocabulary], LabelSums]:
    """`like` gives the crosses and the task. Counts that are not `is_whole` may be summed later."""
    label, *fold_by = names.resolve([str(settings.label), *settings.fold_by], frame.columns)
    named = _named(settings.groups, columns) if like is None else like.groups[len(columns) + 1 :]
    wanted, rows = list(dict.fromkeys([*columns, label, *fold_by])), frame.rows
    if named is None and len(columns) > 2:
        size = _SAMPLE_ROWS if len(columns) <= NARROW else _WIDE_SAMPLE_ROWS
        drawn = frame.sample(wanted, size, 0)
    else:
        drawn = frame.head(wanted, _HEAD_ROWS)
    (labels,) = pandas_cells(drawn, [label])
    seen = {key for code in np.unique(labels.codes) if (key := labels.keys[code]) is not None}
    task, known = settings.task, like.classes or () if like else ()
    if like:
        task = "regression" if like.classes is None else "classification"
    classes = _classes(seen, known, label, task)
    sample = _sample(drawn, columns, fold_by, _outputs(labels, label, classes))
    automatic = named is None if like is None else like.automatic
    if named is None:
        named = choose_crosses(sample, rows if is_whole else max(rows, _SUMMED_ROWS))
        shown = ["*".join(columns[at] for at in cross) for cross in named]
        say(f"Chose groups: each column{', and ' * bool(named)}{','.join(shown)}")
    groups = ((), *((at,) for at in range(len(columns))), *sorted(named, key=lambda g: (len(g), g)))
    while True:  # Again if the sample lacked a class.
        classes, exact_folds = _classes(seen, known, label, task), bool(like and like.exact_folds)
        target_spec = TargetSpec(
            label, classes, tuple(fold_by), groups, settings.max_cells, automatic, exact_folds
        )
        expected = sum(sample.entries(g, rows, FOLDS * target_spec.slots) for g in groups[1:])
        reduced = frame.sum_labels(columns, target_spec, expected)
        new = {
            str(key) for found in reduced.keys if found.column == NEW_CLASS for key in found.keys
        }
        if not new:
            break
        seen |= new
    found, sums = assign_nodes(reduced, columns, target_spec, settings.limits, vocabularies)
    if {int(sums.groups[0].rows.sum()), int(found[0].counts.sum())} != {rows}:
        raise changed_between_passes()
    return found, sums


def _classes(
    values: Iterable[str], known: Sequence[str], label: str, task: str
) -> tuple[str, ...] | None:
    classes = list_classes(values, known)
    if is_regression(classes, task):
        return None
    if len(classes) > MOST_CLASSES:
        raise InputError(
            f"The label {label!r} has over {MOST_CLASSES} classes, which is the limit for "
            "statistics. If it is a quantity, set task to 'regression'."
        )
    return classes


def _named(
    groups: Sequence[Sequence[str]] | None, columns: Sequence[str]
) -> Sequence[Cross] | None:
    if groups is None:
        return None
    found = {tuple(sorted({names.position(name, columns) for name in cross})) for cross in groups}
    return [cross for cross in found if len(cross) > 1]


def _outputs(labels: Cells, label: str, classes: tuple[str, ...] | None) -> Doubles:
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


def _sample(
    drawn: pd.DataFrame, columns: Sequence[str], fold_by: Sequence[str], labels: Doubles
) -> Sample:
    """In an order of its own, so that the choice does not depend on how the rows came."""
    cells = pandas_cells(drawn, columns)
    hashes = row_hashes(pandas_cells(drawn, fold_by) or cells)
    order = np.lexsort([*labels.T, row_hashes(cells), hashes])
    nodes = [pd.factorize(key_hashes(c.keys)[c.codes][order])[0].astype(np.int64) for c in cells]
    return Sample(nodes, labels[order], folds_of(hashes[order]))
