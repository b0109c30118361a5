"""Choose, on a sample of rows, the crosses whose past predicts their later rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from itertools import combinations

import numpy as np

from gce_spark._features import labels
from gce_spark._features.cross_search import MOST_CHOSEN, NARROW, Search
from gce_spark._features.family import Request
from gce_spark._features.temporal.events import Events, combination_hashes, hash_values, timeline_of
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._values.cells import pandas_cells, raw_cells
from gce_spark._values.vocabulary import Cross, Doubles

_SAMPLE_ROWS = 200_000
_FEW = 3  # Up to this many columns, every pair is kept.
_MOST_SEARCHED = 12  # columns


def choose_crosses(request: Request, spec: TemporalSpec) -> Sequence[Cross]:
    """Without a label, or among counts that may be added up, nothing tells pairs apart."""
    width = len(spec.columns)
    pairs = list(combinations(range(width), 2))
    unjudged = pairs if width <= NARROW else []
    if width <= _FEW or spec.label is None or not request.is_whole:
        return unjudged
    wanted = list(dict.fromkeys([*spec.columns, spec.clock.column, spec.label]))
    drawn = request.frame.sample(wanted, _SAMPLE_ROWS, 0)
    periods = spec.clock.known_periods(raw_cells(drawn[spec.clock.column], spec.clock.column))
    if np.ptp(periods) <= spec.delay:
        return unjudged
    values = hash_values(spec.columns, pandas_cells(drawn, spec.columns))
    targets = labels.search_targets(pandas_cells(drawn, [spec.label])[0], spec.label, spec.classes)
    order = np.lexsort([*targets.T, *values, periods])  # The choice must not depend on the rows'.
    values, periods, targets = values[:, order], periods[order], targets[order]
    centred = replace(spec, classes=None, numbers=(), priors=(0.0,))

    @cache
    def rates(cross: Cross) -> Doubles:
        """The mean of a row's rates. Like all its features, they come from earlier rows alone."""
        hashes, ones, found = combination_hashes(values, cross), np.ones(len(periods)), []
        for target in targets.T:
            events = Events(values, periods, np.array([ones, ones, target]))
            timeline = timeline_of(centred, events, cross)
            found.append(
                timeline.features(hashes, periods)[:, : 1 + len(spec.half_lives)].mean(axis=1)
            )
        return np.concatenate(found)

    strength = [rates((at,)) @ targets.T.ravel() for at in range(width)]
    columns = sorted(np.argsort(strength, kind="stable")[-_MOST_SEARCHED:].tolist())
    search = Search(rates, targets, [(at,) for at in columns])
    chosen = search.best(list(combinations(columns, 2)))
    grown = [tuple(sorted({*pair, at})) for pair in chosen for at in columns if at not in pair]
    return [*chosen, *search.best(sorted(set(grown))[: 2 * MOST_CHOSEN])]
