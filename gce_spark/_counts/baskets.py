"""Count pairs where a row is not the unit: within groups of rows, in arrays, and with weights.

A unit is a group, or else a row, and it is a set of nodes: a value counts once in it. A value's
weight there is the largest of its rows', and a pair's is the smaller of its two values'.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gce_spark._counts.pairs import Pairs, run_starts, sum_pairs
from gce_spark._values.cells import Cells
from gce_spark._values.hashing import Hashes, key_hashes, mix_hashes
from gce_spark._values.numbers import parsed_numbers
from gce_spark._values.times import days_of
from gce_spark._values.vocabulary import Ints, Vocabulary, offsets_of
from gce_spark.errors import InputError

# Weights are summed as integers, which is exact in any order. This many make a weight of 1.
WEIGHT_SCALE = 2**24
_HEAVIEST = 2**62 / WEIGHT_SCALE
_PAIRS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class BasketSpec:
    """What makes values occur together, and how much that counts. Stored as "company"."""

    group_by: tuple[str, ...]
    max_group_size: int
    weight: str | None
    time_column: str | None
    half_life: float | None
    now: float = 0.0  # the latest time, at which a row has its full weight
    time_form: str | None = None

    @property
    def columns(self) -> list[str]:
        """Those that are read beside the categorical ones, in this order."""
        return [*self.group_by, *self.numbers]

    @property
    def numbers(self) -> list[str]:
        """Those of them whose cells come raw."""
        return list(filter(None, (self.weight, self.time_column)))

    @property
    def scale(self) -> int:
        return WEIGHT_SCALE if self.weight or self.half_life else 1


class Totals(NamedTuple):
    """Weighted counts of units, which are to baskets' pairs what rows are to plain ones."""

    nodes: Ints
    units: int
    pairs: float  # before pruning


class Members(NamedTuple):
    """Of some units: each node once in each, in order of unit."""

    units: Ints
    nodes: Ints
    weights: Ints

    def take(self, which: Ints | slice) -> Members:
        return Members(*(part[which] for part in self))


def weights_of(basket_spec: BasketSpec, others: Sequence[Cells], rows: int) -> Ints:
    """`others` are the cells of `basket_spec.columns`."""
    weights, rest = np.ones(rows), list(others[len(basket_spec.group_by) :])
    if basket_spec.weight:
        weights = parsed_numbers(rest.pop(0), basket_spec.weight)
        if len(bad := weights[~((weights >= 0) & (weights < np.inf))]):
            raise InputError(
                f"The weight {basket_spec.weight!r} must be finite and not negative, and holds "
                f"{'a missing cell' if np.isnan(bad[0]) else bad[0]}. Fix or filter those rows."
            )
    if basket_spec.time_column and basket_spec.half_life:
        ages = basket_spec.now - days_of(
            rest.pop(0), basket_spec.time_column, basket_spec.time_form
        )
        if not np.isfinite(ages).all():
            raise InputError(
                f"The time {basket_spec.time_column!r} is missing in some rows. Filter them out."
            )
        weights = weights * 0.5 ** (ages / basket_spec.half_life)
    check_weight(weights.sum() * basket_spec.scale)
    return np.rint(weights * basket_spec.scale).astype(np.int64)


def check_weight(scaled: float) -> None:
    if not 0 <= scaled < 2**62:
        raise InputError(
            f"The weights add up to over the limit of {_HEAVIEST:.0e}. Scale them down."
        )


def members_of(
    vocabularies: Sequence[Vocabulary], columns: Sequence[Cells], units: Ints, weights: Ints
) -> Members:
    """`units` and `weights` are each row's."""
    parts = []
    for vocabulary, start, cells in zip(
        vocabularies, offsets_of(vocabularies), columns, strict=False
    ):
        nodes = vocabulary.nodes(cells, vocabulary.rare).astype(np.int64)
        rows = (
            np.arange(cells.rows)
            if cells.starts is None
            else np.repeat(np.arange(cells.rows), np.diff(cells.starts))
        )
        known = nodes < len(vocabulary)  # Or the input has changed, which the driver finds out.
        parts.append(Members(units[rows[known]], start + nodes[known], weights[rows[known]]))
    return distinct(parts)


def distinct(parts: Sequence[Members]) -> Members:
    units, nodes, weights = map(np.concatenate, zip(*parts, strict=True))
    codes = units << 32 | nodes
    order = np.argsort(codes)
    starts = run_starts(codes[order])
    first = order[starts]
    return Members(units[first], nodes[first], np.maximum.reduceat(weights[order], starts))


def count_units(members: Members, basket_spec: BasketSpec, size: int) -> Iterator[Pairs]:
    yield count_unit_totals(members, size)
    yield from count_unit_pairs(members, basket_spec)


def count_unit_totals(members: Members, size: int) -> Pairs:
    """As pairs whose first node is past the graph's `size` nodes."""
    starts = run_starts(members.units)
    heaviest = np.maximum.reduceat(members.weights, starts)
    nodes = Pairs.of(size + members.nodes, np.zeros(len(members.nodes), int), members.weights)
    return sum_pairs(
        [nodes, Pairs.of(np.array([2 * size]), np.zeros(1, int), heaviest.sum(keepdims=True))]
    )


def count_unit_pairs(members: Members, basket_spec: BasketSpec) -> Iterator[Pairs]:
    members = _cap_units(members.take(np.flatnonzero(members.weights)), basket_spec.max_group_size)
    starts = run_starts(members.units)
    sizes = np.diff(starts, append=len(members.units))
    for width in np.unique(sizes[sizes > 1]).tolist():
        left, right = np.triu_indices(width, 1)
        same, step = starts[sizes == width], max(1, _PAIRS_AT_ONCE // len(left))
        for at in range(0, len(same), step):
            places = same[at : at + step, None] + np.arange(width)
            nodes_in, weights = members.nodes[places], members.weights[places]
            codes = ((nodes_in << 32)[:, left] | nodes_in[:, right]).ravel()
            if basket_spec.scale == 1:
                yield Pairs(codes, np.ones(len(codes), np.int64))
            else:
                yield Pairs(codes, np.minimum(weights[:, left], weights[:, right]).ravel())


def apart(pairs: Pairs, size: int) -> tuple[Pairs, Pairs]:
    """Sorted pairs as the real ones, and the totals."""
    cut = int(np.searchsorted(pairs.codes, size << 32))
    return pairs.take(slice(cut)), pairs.take(slice(cut, None))


def totals_of(found: Pairs, size: int, pairs: float) -> Totals:
    totals = np.zeros(size + 1, np.int64)
    totals[found.first - size] = found.counts
    if totals.min() < 0 or totals.max() > totals[-1]:  # They have wrapped around.
        check_weight(-1)
    return Totals(totals[:-1], int(totals[-1]), pairs)


def _cap_units(members: Members, most: int) -> Members:
    """A unit that is too large keeps the nodes that hash lowest with its own content."""
    starts = run_starts(members.units)
    sizes = np.diff(starts, append=len(members.units))
    kept = np.ones(len(members.units), bool)
    for start, size in zip(starts[sizes > most], sizes[sizes > most], strict=True):
        nodes = members.nodes[start : start + size]
        hashes: Hashes = mix_hashes([mix_hashes([nodes]).sum(keepdims=True), nodes])
        kept[start + np.argsort(hashes)[most:]] = False
    return members.take(np.flatnonzero(kept))


def group_hashes(group_by: Sequence[Cells]) -> Hashes:
    return mix_hashes(key_hashes(cells.keys)[cells.codes] for cells in group_by)


def unit_numbers(group_by: Sequence[Cells], rows: int) -> Ints:
    """From 0, in order of first appearance. A row without a group is a unit by itself."""
    if not group_by:
        return np.arange(rows)
    hashes, alone = group_hashes(group_by), np.zeros(rows, bool)
    for cells in group_by:
        alone |= np.array([key is None for key in cells.keys])[cells.codes]
    numbers = pd.factorize(hashes)[0].astype(np.int64)
    return np.where(alone, len(hashes) + np.arange(len(hashes)), numbers)
