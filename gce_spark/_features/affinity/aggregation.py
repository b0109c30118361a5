"""Counting for affinity: settle the label and the candidate pairs, and sum the label over them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations

import numpy as np

from gce_spark._counts.record import changed_between_passes
from gce_spark._features import labels
from gce_spark._features.affinity.job import SumPairs, assign_pair_nodes
from gce_spark._features.affinity.sums import AffinitySums, join_sums
from gce_spark._features.family import Request
from gce_spark._features.statistics.job import SumLabels
from gce_spark._features.statistics.kernel import NEW_CLASS, assign_nodes
from gce_spark._features.statistics.sums import TargetSpec
from gce_spark._host.progress import say
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross, Vocabulary
from gce_spark.errors import SettingsError

_MOST_PAIRED = 9  # columns
_SAMPLE_ROWS = 20_000
_AFFORDABLE_SUMS = 4_000_000
_NO_BUDGET = 10**12  # of combinations, so that no value's sums are dropped


def sum_pairs_of_rows(
    request: Request,
    pairs: Sequence[Cross],
    vocabularies: Sequence[Vocabulary] | None,
    like: AffinitySums | None,
) -> tuple[list[Vocabulary], AffinitySums]:
    """`like` gives the task."""
    frame, columns, settings = request.frame, request.columns, request.settings
    label, *fold_by = names.resolve([str(settings.label), *settings.fold_by], frame.columns)
    task, known = settings.task, (like.target_spec.classes or ()) if like else ()
    if like:
        task = "regression" if like.target_spec.classes is None else "classification"
    (cells,) = pandas_cells(frame.head([label], labels.HEAD_ROWS), [label])
    seen, groups = set(cells.present_keys()), labels.all_crosses(len(columns), pairs)
    while True:  # Again if the first rows lacked a class.
        classes = labels.classes_of(seen, known, label, task)
        spec = TargetSpec(label, classes, tuple(fold_by), groups, _NO_BUDGET)
        job = SumPairs(SumLabels(columns, spec, request.id_columns), settings.max_affinity_sums)
        found = request.with_ids.run(job, min(frame.rows * max(len(pairs), 1), job.max_sums))
        new = {str(k) for keys in found.values.keys if keys.column == NEW_CLASS for k in keys.keys}
        if not new:
            break
        seen |= new
    of_values = replace(spec, groups=groups[: len(columns) + 1])
    counted, sums = assign_nodes(found.values, columns, of_values, settings.limits, vocabularies)
    if {found.rows, int(counted[0].counts.sum())} != {frame.rows}:
        raise changed_between_passes()
    entries = assign_pair_nodes(found.entries, spec, counted)
    sums = replace(sums, numbering=request.numbering)
    is_named, is_optional = bool(settings.affinity_pairs), not settings.names_features
    return counted, join_sums(sums, entries, is_named, job.max_sums, is_optional and not is_named)


def list_candidates(request: Request, vocabularies: Sequence[Vocabulary] | None) -> list[Cross]:
    """The named pairs, or else all pairs of the columns that have most values."""
    columns, named = request.columns, request.settings.affinity_pairs
    if named:
        found = {tuple(sorted({names.position(name, columns) for name in pair})) for pair in named}
        if any(len(pair) != 2 for pair in found):
            raise SettingsError("Each of affinity_pairs is two different columns, as user*item.")
        return sorted(found)
    if vocabularies and not request.settings.names_features:
        return _affordable_pairs(request, list(map(len, vocabularies)))
    paired = list(range(len(columns)))
    if len(columns) > _MOST_PAIRED:
        drawn = pandas_cells(request.frame.sample(columns, _SAMPLE_ROWS, 0), columns)
        sizes = np.array([len(np.unique(cells.codes)) for cells in drawn])
        paired = sorted(np.argsort(-sizes, kind="stable")[:_MOST_PAIRED].tolist())
        shown = ", ".join(columns[at] for at in paired)
        say(f"Affinity tries the pairs of the columns with most values: {shown}")
    return list(combinations(paired, 2))


def _affordable_pairs(request: Request, sizes: Sequence[int]) -> list[Cross]:
    """Affinity that nobody asked for must be cheap. The pairs with most combinations come first."""
    frame, label = request.frame, str(request.settings.label)
    (cells,) = pandas_cells(frame.sample([label], _SAMPLE_ROWS, 0), [label])
    classes = labels.classes_of(cells.present_keys(), (), label, request.settings.task) or ()
    outputs = len(classes) if len(classes) > 2 else 1
    paired = sorted(np.argsort(np.negative(sizes), kind="stable")[:_MOST_PAIRED].tolist())
    pairs = sorted(combinations(paired, 2), key=lambda pair: -sizes[pair[0]] * sizes[pair[1]])
    slots = FOLDS * max(len(classes), 1)
    costs = np.cumsum([min(frame.rows, slots * sizes[a] * sizes[b]) * outputs for a, b in pairs])
    budget = min(_AFFORDABLE_SUMS, request.settings.max_affinity_sums)
    found = pairs[: costs.searchsorted(budget, side="right")]
    if pairs and not found:
        say("Affinity is not tried on so large a table. For that, ask for it in features.")
    return sorted(found)
