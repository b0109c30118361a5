"""Fit a pair's block, and choose the pairs whose affinity lowers the out-of-fold error."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gce_spark._features.affinity.blocks import FITS, Affinity, Side
from gce_spark._features.affinity.ridge import centre_labels, fit_weights
from gce_spark._features.affinity.sums import AffinitySums
from gce_spark._features.statistics.rates import by_output, moments
from gce_spark._model.block import Matrix, stem_of
from gce_spark._values.hashing import FOLDS
from gce_spark._values.vocabulary import Cross, Doubles

MOST_PAIRS = 4
_LEAST_GAIN = 0.002  # of the label's variance
_CHANCE = 40  # rows' worth of squared error, which a pair of no use seldom saves
_SCREENED_SHARE = 0.5  # of those two, that a pair must be on course for after one fold
_ENTRIES_AT_ONCE = 1 << 16


class Fitted(NamedTuple):
    block: Affinity
    gain: float  # the share of the label's variance that it explains beyond the two biases


def fit_pair(
    sums: AffinitySums, pair: Cross, vectors: tuple[Matrix, Matrix], columns: Sequence[str]
) -> Fitted:
    products, tables = np.zeros((3, 4)), list[Matrix]()
    for fit in range(FITS):
        weights = fit_weights(sums.pairs[pair], sums, vectors, fit)
        tables = tables or [np.empty((len(w), FITS, *w.shape[1:]), np.float32) for w in weights]
        for table, own in zip(tables, weights, strict=True):
            table[:, fit] = own
        if fit < FOLDS:
            products += _held_out_products(sums, pair, vectors, weights, fit)
    sides = Side(vectors[0], tables[0]), Side(vectors[1], tables[1])
    block = Affinity(f"{stem_of(pair, columns)}_affinity", pair, sides)
    return Fitted(block, _saved_error(products) / _total_error(sums))


def choose_pairs(
    sums: AffinitySums, vectors: Sequence[Matrix], columns: Sequence[str]
) -> list[Fitted]:
    """The named pairs, or else the few best of those that help."""
    pairs = list(sums.pairs)
    if len(pairs) > 1 and not sums.is_named:
        gains = {(a, b): _screen(sums, (a, b), (vectors[a], vectors[b])) for a, b in pairs}
        best = sorted(gains, key=lambda pair: -gains[pair])[:MOST_PAIRS]
        pairs = sorted(pair for pair in best if helps(gains[pair] / _SCREENED_SHARE, sums))
    found = [fit_pair(sums, (a, b), (vectors[a], vectors[b]), columns) for a, b in pairs]
    return [fitted for fitted in found if sums.is_named or helps(fitted.gain, sums)]


def helps(gain: float, sums: AffinitySums) -> bool:
    rows = by_output(sums.groups[0], sums)[0].sum()
    return bool(gain > max(_LEAST_GAIN, _CHANCE / rows))


def _screen(sums: AffinitySums, pair: Cross, vectors: tuple[Matrix, Matrix]) -> float:
    """The gain that the largest fold foretells, at a sixth of the cost."""
    rows = by_output(sums.groups[0], sums)[0][0]
    fold = int(rows.argmax())
    weights = fit_weights(sums.pairs[pair], sums, vectors, fold)
    saved = _saved_error(_held_out_products(sums, pair, vectors, weights, fold))
    return float(saved / _total_error(sums) * rows.sum() / rows[fold])


def _held_out_products(
    sums: AffinitySums,
    pair: Cross,
    vectors: tuple[Matrix, Matrix],
    weights: tuple[Matrix, Matrix],
    fold: int,
) -> Doubles:
    """[XᵀX | Xᵀy] over a fold's rows and all outputs, where X is α, β and u·z + v·z."""
    held, products = sums.pairs[pair].take(sums.pairs[pair].folds == fold), np.zeros((3, 4))
    for start in range(0, len(held.rows), _ENTRIES_AT_ONCE):
        part = held.take(slice(start, start + _ENTRIES_AT_ONCE))
        first, second = vectors[0][part.first], vectors[1][part.second]
        for output, labels in enumerate(centre_labels(part, sums, fold)):
            u, v = weights[0][part.first, output], weights[1][part.second, output]
            both = np.einsum("ed,ed->e", u[:, 1:], second) + np.einsum("ed,ed->e", v[:, 1:], first)
            x = np.stack([u[:, 0], v[:, 0], both]).astype(np.float64)
            products += x @ np.vstack([x * part.rows, labels]).T
    return products


def _saved_error(products: Doubles) -> float:
    """The squared error that affinity saves, beside the best multiples of the two biases."""
    gram, sides = products[:, :3], products[:, 3]
    with_it, without = (np.linalg.pinv(gram[:size, :size]) @ sides[:size] for size in (3, 2))
    return float(with_it @ sides - without @ sides[:2]) if with_it[2] > 0 else 0.0


def _total_error(sums: AffinitySums) -> float:
    return float(by_output(sums.groups[0], sums)[0].sum() * moments(sums)[1].sum())
