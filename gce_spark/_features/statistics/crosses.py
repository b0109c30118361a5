"""Choose the crosses whose cross-fitted rates tell most of the label, on a sample."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._features.family import NARROW, Request
from gce_spark._features.labels import MOST_CHOSEN, Search, search_targets
from gce_spark._features.statistics.serving import smoothing, spread
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS, folds_of, key_hashes, mix_hashes, row_hashes
from gce_spark._values.row_ids import content_hashes
from gce_spark._values.vocabulary import Cross, Doubles, Ints

_MOST_SEARCHED = 40  # columns


def sample_of(request: Request) -> Sample:
    """In an order of its own, so that the choice does not depend on how the rows came."""
    assert request.label is not None
    assert request.folding is not None
    drawn, columns, fold_by = request.sample, request.columns, request.folding.fold_by
    targets = search_targets(pandas_cells(drawn, [request.label.name])[0], *request.label)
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
        codes = np.ravel_multi_index([self.nodes[at] for at in cross], sizes)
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
            between = spread(n[:, None], s[:, None], squares[:, None], np.zeros(1))
            m = smoothing(between, (y @ y / len(y))[None])
            found.append(((s[:, None] - s_fold) / (n[:, None] - n_fold + m)).ravel()[slots])
        return np.concatenate(found)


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
