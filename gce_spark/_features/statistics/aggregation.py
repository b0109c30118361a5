"""Counting with a label: choose the crosses on a sample, and sum the label over them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._counts.record import changed_between_passes
from gce_spark._features import labels
from gce_spark._features.family import Request
from gce_spark._features.labels import MOST_CHOSEN, NARROW, Search
from gce_spark._features.statistics.job import SumLabels
from gce_spark._features.statistics.kernel import NEW_CLASS, assign_nodes
from gce_spark._features.statistics.rates import smoothing
from gce_spark._features.statistics.sums import LabelSums, TargetSpec, combination_codes
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS, folds_of, key_hashes, mix_hashes, row_hashes
from gce_spark._values.row_ids import content_hashes
from gce_spark._values.vocabulary import Cross, Doubles, Ints, Vocabulary

_SAMPLE_ROWS, _WIDE_SAMPLE_ROWS = 50_000, 20_000
_SUMMED_ROWS = 100_000  # Counts may be added up later, so theirs take the triples of this many.

_MOST_SEARCHED = 40  # columns


def sum_labels(
    request: Request, vocabularies: Sequence[Vocabulary] | None, like: TargetSpec | None
) -> tuple[list[Vocabulary], LabelSums]:
    """`like` gives the crosses and the task."""
    frame, columns, settings = request.frame, request.columns, request.settings
    label, *fold_by = names.resolve([str(settings.label), *settings.fold_by], frame.columns)
    named = (
        labels.named_crosses(settings.groups, columns)
        if like is None
        else like.groups[len(columns) + 1 :]
    )
    wanted, rows = list(dict.fromkeys([*columns, label, *fold_by])), frame.rows
    if named is None and len(columns) > 2:
        size = _SAMPLE_ROWS if len(columns) <= NARROW else _WIDE_SAMPLE_ROWS
        drawn = frame.sample(wanted, size, 0)
    else:
        drawn = frame.head(wanted, labels.HEAD_ROWS)
    (cells,) = pandas_cells(drawn, [label])
    seen = set(cells.present_keys())
    task, known = settings.task, like.classes or () if like else ()
    if like:
        task = "regression" if like.classes is None else "classification"
    classes = labels.classes_of(seen, known, label, task)
    sample = _sample(drawn, columns, fold_by, labels.search_targets(cells, label, classes))
    automatic = named is None if like is None else like.automatic
    if named is None:
        named = choose_crosses(sample, rows if request.is_whole else max(rows, _SUMMED_ROWS))
        labels.announce_crosses(named, columns)
    groups = labels.all_crosses(len(columns), named)
    while True:  # Again if the sample lacked a class.
        classes, exact_folds = (
            labels.classes_of(seen, known, label, task),
            bool(like and like.exact_folds),
        )
        target_spec = TargetSpec(
            label, classes, tuple(fold_by), groups, settings.max_cells, automatic, exact_folds
        )
        expected = sum(sample.entries(g, rows, FOLDS * target_spec.slots) for g in groups[1:])
        reduced = request.with_ids.run(
            SumLabels(columns, target_spec, request.id_columns), expected
        )
        new = {
            str(key) for found in reduced.keys if found.column == NEW_CLASS for key in found.keys
        }
        if not new:
            break
        seen |= new
    found, sums = assign_nodes(reduced, columns, target_spec, settings.limits, vocabularies)
    if {int(sums.groups[0].rows.sum()), int(found[0].counts.sum())} != {rows}:
        raise changed_between_passes()
    return found, replace(sums, numbering=request.numbering)


def _sample(
    drawn: pd.DataFrame, columns: Sequence[str], fold_by: Sequence[str], targets: Doubles
) -> Sample:
    """In an order of its own, so that the choice does not depend on how the rows came."""
    cells = pandas_cells(drawn, columns)
    hashes = row_hashes(pandas_cells(drawn, fold_by) or cells)
    order = np.lexsort([*targets.T, content_hashes(columns, cells), hashes])
    hashes = hashes[order] if fold_by else mix_hashes([np.arange(len(order))])
    nodes = [pd.factorize(key_hashes(c.keys)[c.codes][order])[0].astype(np.int64) for c in cells]
    return Sample(nodes, targets[order], folds_of(hashes))


class Sample:
    """Rows as node numbers, with their labels [rows, outputs] and their folds."""

    def __init__(self, nodes: Sequence[Ints], labels: Doubles, folds: Ints) -> None:
        self.nodes, self.labels, self.folds = nodes, labels, folds
        self.sizes = [int(column.max()) + 1 for column in nodes]

    def cells(self, cross: Cross) -> Ints:
        sizes = [self.sizes[at] for at in cross]
        codes = combination_codes([self.nodes[at] for at in cross], sizes)
        return codes if math.prod(sizes) <= len(codes) // FOLDS else pd.factorize(codes)[0]

    def rates(self, cross: Cross) -> Doubles:
        """Each row's cross-fitted rates less the mean, with the outputs end to end."""
        cells = self.cells(cross)
        slots, size = cells * FOLDS + self.folds, (int(cells.max()) + 1) * FOLDS

        def by_fold(weights: Doubles | None) -> Any:
            return np.bincount(slots, weights, size).reshape(-1, FOLDS)

        n_fold, found = by_fold(None), []
        n = n_fold @ np.ones(FOLDS)
        for y in self.labels.T:
            s_fold, squares = by_fold(y), np.bincount(cells, y * y).astype(float, copy=False)
            s = s_fold @ np.ones(FOLDS)
            m = smoothing(n, s[:, None], squares[:, None], np.zeros(1), (y @ y / len(y))[None])
            found.append(((s[:, None] - s_fold) / (n[:, None] - n_fold + m)).ravel()[slots])
        return np.concatenate(found)

    def entries(self, cross: Cross, rows: int, slots: int) -> int:
        """How many entries all the rows may fill: new combinations come as often as lone ones."""
        counts = np.bincount(self.cells(cross))
        cells = np.count_nonzero(counts) + np.mean(counts[self.cells(cross)] == 1) * (
            rows - len(self.folds)
        )
        return int(min(rows, cells * slots, cells + np.mean(counts[self.cells(cross)] > 1) * rows))


def choose_crosses(sample: Sample, most_cells: int) -> list[Cross]:
    """Pairs, then triples of at most `most_cells` possible combinations."""
    width = len(sample.nodes)
    if width <= NARROW:
        pairs = list(combinations(range(width), 2))
        triples = _small(sample, list(combinations(range(width), 3)), most_cells)
        if len(triples) <= MOST_CHOSEN:
            return [*pairs, *triples]
        search = Search(sample.rates, sample.labels, [*((at,) for at in range(width)), *pairs])
        return [*pairs, *search.best(triples, only_significant=False)]
    strength = [sample.rates((at,)) @ sample.labels.T.ravel() for at in range(width)]
    columns = sorted(np.argsort(strength, kind="stable")[-_MOST_SEARCHED:].tolist())
    search = Search(sample.rates, sample.labels, [(at,) for at in columns])
    chosen = search.best(list(combinations(columns, 2)))
    grown = {tuple(sorted({*pair, at})) for pair in chosen for at in columns if at not in pair}
    return [*chosen, *search.best(_small(sample, sorted(grown), most_cells))]


def _small(sample: Sample, groups: Sequence[Cross], most_cells: int) -> list[Cross]:
    return [cross for cross in groups if math.prod(sample.sizes[at] for at in cross) <= most_cells]
