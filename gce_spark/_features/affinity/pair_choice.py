"""Fit a pair's block, and choose the pairs whose affinity lowers the out-of-fold error."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gce_spark._counts.pairs import run_starts
from gce_spark._features.affinity.blocks import FITS, Affinity, Side
from gce_spark._features.affinity.ridge import PENALTY, centre_labels, fit_weights
from gce_spark._features.affinity.sums import AffinitySums, PairSums
from gce_spark._features.statistics.rates import by_output, moments
from gce_spark._model.block import Matrix, stem_of
from gce_spark._model.record import ModelRecord
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross, Doubles

_MOST_PAIRS = 4
_LEAST_GAIN = 0.002  # of the label's variance
_CHANCE = 40  # rows' worth of squared error, which a pair of no use seldom saves
_SHARE_OF_BEST = 0.5  # Weaker pairs mostly repeat the best one.
_ENTRIES_AT_ONCE = 1 << 16


class Fitted(NamedTuple):
    block: Affinity
    gain: float  # the share of the label's variance that only its affinity explains


@dataclass(frozen=True)
class PairFit:
    """What it takes to fit one pair of a model, and to judge it."""

    model: ModelRecord
    sums: AffinitySums
    pair: Cross
    vectors: tuple[Matrix, Matrix]

    def fit(self) -> Fitted:
        products, tables = np.zeros((4, 5)), list[Matrix]()
        for fit in range(FITS):
            weights = fit_weights(self.sums.pairs[self.pair], self.sums, self.vectors, fit)
            tables = tables or [np.empty((len(w), FITS, *w.shape[1:]), "f4") for w in weights]
            for table, own in zip(tables, weights, strict=True):
                table[:, fit] = own
            if fit < FOLDS:
                products += self._held_out_products(weights, fit)
        sides = Side(self.vectors[0], tables[0]), Side(self.vectors[1], tables[1])
        block = Affinity(f"{stem_of(self.pair, self.model.columns)}_affinity", self.pair, sides)
        return Fitted(block, _saved_error(products) / _total_error(self.sums))

    def screen(self) -> float:
        """The gain that the largest fold foretells, at under a sixth of the cost."""
        rows = by_output(self.sums.groups[0], self.sums)[0][0]
        fold, entries = int(rows.argmax()), self.sums.pairs[self.pair]
        held = entries.take(entries.folds == fold)
        weights = fit_weights(entries, self.sums, self.vectors, fold, (held.first, held.second))
        saved = _saved_error(self._held_out_products(weights, fold))
        return float(saved / _total_error(self.sums) * rows.sum() / rows[fold])

    def _held_out_products(self, weights: tuple[Matrix, Matrix], fold: int) -> Doubles:
        """[XᵀX | Xᵀy] over a fold's rows and all outputs.

        X is α, β, the combination's own effect if statistics give it anyway, and u·z + v·z.
        """
        entries, products = self.sums.pairs[self.pair], np.zeros((4, 5))
        statistics = self.model.parts.get("statistics")
        has_rate = statistics and self.pair in statistics.aggregate.target_spec.groups
        held = np.flatnonzero(entries.folds == fold)
        for output, labels in enumerate(centre_labels(entries, self.sums, fold)):
            n, s = _sum_other_folds(entries, labels, fold) if has_rate else np.zeros((2, len(held)))
            for start in range(0, len(held), _ENTRIES_AT_ONCE):
                part = slice(start, start + _ENTRIES_AT_ONCE)
                a, b = entries.first[held[part]], entries.second[held[part]]
                u, v = weights[0][a, output], weights[1][b, output]
                own = (s[part] - n[part] * (u[:, 0] + v[:, 0])) / (n[part] + PENALTY)
                both = np.einsum("ed,ed->e", u[:, 1:], self.vectors[1][b])
                both += np.einsum("ed,ed->e", v[:, 1:], self.vectors[0][a])
                x = np.stack([u[:, 0], v[:, 0], own, both])
                products += x @ np.vstack([x * entries.rows[held[part]], labels[held[part]]]).T
        return products


def choose_pairs(model: ModelRecord, sums: AffinitySums, vectors: Sequence[Matrix]) -> list[Fitted]:
    """The named pairs, or else the few best of those that help."""
    fits = [PairFit(model, sums, (a, b), (vectors[a], vectors[b])) for a, b in sums.pairs]
    if len(fits) > 1 and not sums.is_named:
        gains = np.array([fit.screen() for fit in fits])
        bar = _SHARE_OF_BEST * max(gains.max(), least_gain(sums))
        best = np.argsort(-gains, kind="stable")[:_MOST_PAIRS]
        fits = [fits[at] for at in sorted(best) if gains[at] > bar]
    found = (fit.fit() for fit in fits)
    return [fitted for fitted in found if sums.is_named or fitted.gain > least_gain(sums)]


def least_gain(sums: AffinitySums) -> float:
    """Of a pair that helps."""
    return max(_LEAST_GAIN, _CHANCE / float(by_output(sums.groups[0], sums)[0].sum()))


def _sum_other_folds(entries: PairSums, labels: Doubles, fold: int) -> Doubles:
    """For each entry of a fold, its combination's rows and labels in the other folds."""
    starts = run_starts(entries.first.astype(np.int64) << 32 | entries.second)
    places = starts.searchsorted(np.flatnonzero(entries.folds == fold), side="right") - 1
    is_read = (entries.folds != fold) & (entries.folds < FOLDS)
    return np.stack([np.add.reduceat(x * is_read, starts)[places] for x in (entries.rows, labels)])


def _saved_error(products: Doubles) -> float:
    """The squared error that affinity saves, beside the best multiples of the other three."""
    gram, sides = products[:, :4], products[:, 4]
    with_it, without = (np.linalg.pinv(gram[:size, :size]) @ sides[:size] for size in (4, 3))
    return float(with_it @ sides - without @ sides[:3]) if with_it[3] > 0 else 0.0


def _total_error(sums: AffinitySums) -> float:
    return float(by_output(sums.groups[0], sums)[0].sum() * moments(sums)[1].sum())
