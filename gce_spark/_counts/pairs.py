"""Sparse pair counts: counting them in numbered rows, summing, pruning and foreseeing them.

A pair of nodes (i, j) is one int64, `i << 32 | j`, with i < j unless it is mirrored.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gce_spark._values.vocabulary import Ints, Vocabulary

_LOW = 2**32 - 1
_IN_CACHE = 1 << 13  # pairs whose temporary arrays stay in the CPU's cache
_ROOM = 8_000_000  # pairs that may be held however low max_pairs is

BLOCK_CELLS = 12_000_000  # Rows are counted in blocks of about this many cells.
_PACK = 256  # A histogram of two packs then stays in the CPU's cache.
_HISTOGRAM_BINS = 1 << 20


class Pairs(NamedTuple):
    codes: Ints
    counts: Ints

    @classmethod
    def of(cls, first: NDArray[Any], second: NDArray[Any], counts: NDArray[Any]) -> Pairs:
        return cls(first.astype(np.int64) << 32 | second, counts.astype(np.int64, copy=False))

    @property
    def size(self) -> int:
        return len(self.codes)

    @property
    def first(self) -> Ints:
        return self.codes >> 32

    @property
    def second(self) -> Ints:
        return self.codes & _LOW

    def take(self, which: NDArray[Any] | slice) -> Pairs:
        return Pairs(self.codes[which], self.counts[which])

    def flip(self) -> Pairs:
        return Pairs.of(self.second, self.first, self.counts)


NO_PAIRS = Pairs(np.empty(0, np.int64), np.empty(0, np.int64))


def concatenate(parts: Iterable[Pairs]) -> Pairs:
    codes, counts = zip(NO_PAIRS, *parts, strict=True)
    return Pairs(np.concatenate(codes), np.concatenate(counts))


def order_pairs(first: NDArray[Any], second: NDArray[Any], counts: NDArray[Any]) -> Pairs:
    """Pairs with the lower node first."""
    return Pairs.of(np.minimum(first, second), np.maximum(first, second), counts)


def sum_pairs(parts: Iterable[Pairs]) -> Pairs:
    """Each pair once, in order, with the sum of its counts."""
    pairs = _sort(concatenate(parts))
    if (pairs.codes[1:] != pairs.codes[:-1]).all():
        return pairs
    starts = run_starts(pairs.codes)
    return Pairs(pairs.codes[starts], np.add.reduceat(pairs.counts, starts))


class Accumulator:
    """A running sum of pairs, in memory that follows the distinct pairs and not the parts."""

    def __init__(self, slack: int = 2_000_000) -> None:
        self._slack = slack
        self._parts: list[Pairs] = []
        self._room = slack

    def add(self, pairs: Pairs) -> None:
        self._parts.append(pairs)
        self._room -= pairs.size
        if self._room < 0:
            self.total()

    @property
    def size(self) -> int:
        return sum(part.size for part in self._parts)

    def total(self) -> Pairs:
        # Popped one by one, so that the parts are freed before the sort.
        total = sum_pairs(self._parts.pop() for _ in range(len(self._parts)))
        self._parts, self._room = [total], max(self._slack, total.size // 2)
        return total


def run_starts(values: NDArray[Any]) -> NDArray[np.intp]:
    """Where each run of equal values starts."""
    starts = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=starts[1:])
    return np.flatnonzero(starts)


def _sort(pairs: Pairs) -> Pairs:
    """Sort by pair, overwriting the argument."""
    if not pairs.size:
        return pairs
    codes, counts = pairs
    used, count_bits = int(np.bitwise_or.reduce(codes)), int(counts.max()).bit_length()
    second_bits = (used & _LOW).bit_length()
    if (used >> 32).bit_length() + second_bits + count_bits > 63:
        return pairs.take(np.argsort(codes))
    # When all three numbers fit one word, a plain sort does it, several times faster.
    parts = [pairs.take(slice(at, at + _IN_CACHE)) for at in range(0, pairs.size, _IN_CACHE)]
    for part in parts:
        part.codes[:] = (part.first << second_bits | part.second) << count_bits | part.counts
    codes.sort()
    for part in parts:
        part.counts[:] = part.codes & (1 << count_bits) - 1
        both = part.codes >> count_bits
        part.codes[:] = both >> second_bits << 32 | both & (1 << second_bits) - 1
    return pairs


def edges_per_node(
    vocabularies: Sequence[Vocabulary], max_pairs: int, unit: int | None = None
) -> int:
    """The largest k for which every node's k strongest edges are sure to fit in `max_pairs`.

    It depends on value counts alone, so executors can prune without consulting each other.
    `unit` is the most nodes that occur together, if that is not one of each column.
    """
    sizes = np.array([len(vocabulary) for vocabulary in vocabularies])
    degrees, nodes = [], []
    for column, vocabulary in enumerate(vocabularies):
        counts, repeats = np.unique(vocabulary.counts, return_counts=True)
        if unit is None:
            degrees.append(np.minimum.outer(counts, np.delete(sizes, column)).sum(axis=1))
        else:
            degrees.append(np.minimum(counts * unit, sizes.sum()))
        nodes.append(repeats)
    most, weight = np.concatenate(degrees), np.concatenate(nodes)
    low, high = 1, int(most.max())
    while low < high:
        middle = (low + high + 1) // 2
        fits = np.minimum(most, middle) @ weight <= max_pairs
        low, high = (middle, high) if fits else (low, middle - 1)
    return low


def strongest(mirrored: Pairs, k: int) -> Pairs:
    """The k heaviest pairs of each first node, ties to the lower second. Takes sorted pairs."""
    starts = run_starts(mirrored.first)
    ends = np.append(starts[1:], mirrored.size)
    keep = np.ones(mirrored.size, bool)
    crowded = ends - starts > k
    for start, end in zip(starts[crowded], ends[crowded], strict=True):
        weakest = np.argsort(-mirrored.counts[start:end], kind="stable")[k:]
        keep[start + weakest] = False
    return mirrored.take(keep)


def unmirror(kept: Pairs, max_pairs: int) -> Pairs:
    """The pairs that either end kept, once each."""
    pairs = _sort(order_pairs(kept.first, kept.second, kept.counts.copy()))
    pairs = pairs.take(run_starts(pairs.codes))
    if pairs.size > max_pairs:  # Not even one edge a node fits.
        return pairs.take(np.sort(np.argsort(-pairs.counts, kind="stable")[:max_pairs]))
    return pairs


def prune_pairs(
    pairs: Pairs, vocabularies: Sequence[Vocabulary], max_pairs: int, unit: int | None = None
) -> Pairs:
    """All of `pairs` if they fit in `max_pairs`, else each node's strongest."""
    if pairs.size <= max_pairs:
        return pairs
    k = edges_per_node(vocabularies, max_pairs, unit)
    return unmirror(strongest(sum_pairs([pairs, pairs.flip()]), k), max_pairs)


def sum_and_prune(
    parts: Callable[[], Iterable[Pairs]],
    vocabularies: Sequence[Vocabulary],
    max_pairs: int,
    unit: int | None = None,
) -> Pairs:
    """`prune_pairs(summed(parts()))`, in memory that follows `max_pairs`.

    If there are too many to hold, the parts are made again for each band of nodes.
    """
    most, total = max(max_pairs, _ROOM), Accumulator(_ROOM)
    for pairs in parts():
        total.add(pairs)
        if total.size > 2 * most and total.total().size > most:
            break
    else:
        return prune_pairs(total.total(), vocabularies, max_pairs, unit)
    k, kept, low, size = (
        edges_per_node(vocabularies, max_pairs, unit),
        [],
        0,
        sum(map(len, vocabularies)),
    )
    while low < size:
        high, total = size, Accumulator(2 * most)
        for pairs in parts():
            total.add(pairs.take(_between(pairs.first, low, high)))
            total.add(pairs.take(_between(pairs.second, low, high)).flip())
            if total.size > 2 * most and (held := total.total()).size > most:
                high = max(low + 1, int(held.codes[most] >> 32))
                total = Accumulator(2 * most)
                total.add(held.take(held.codes < high << 32))
        kept.append(strongest(total.total(), k))
        low = high
    return unmirror(concatenate(kept), max_pairs)


def _between(nodes: Ints, low: int, high: int) -> NDArray[np.intp]:
    return np.flatnonzero((nodes >= low) & (nodes < high))


def expected_pairs(vocabularies: Sequence[Vocabulary], rows: int) -> int:
    """How many distinct pairs independent columns would give. Related ones give fewer."""
    bands = 4 * rows.bit_length()  # Nodes of about the same count are taken together.
    nodes, totals = np.zeros((len(vocabularies), bands)), np.zeros(bands)
    for column, vocabulary in enumerate(vocabularies):
        band = (4 * np.log2(vocabulary.counts)).astype(np.intp)
        nodes[column] = np.bincount(band, minlength=bands)
        totals += np.bincount(band, vocabulary.counts, bands)
    everywhere = nodes.sum(axis=0)
    typical = totals / np.maximum(everywhere, 1)
    meet = -np.expm1(-np.outer(typical, typical) / rows)
    return int((everywhere @ meet @ everywhere - ((nodes @ meet) * nodes).sum()) / 2)


class _Pack(NamedTuple):
    """Small columns as one mixed-radix code, or a large column on its own."""

    codes: NDArray[Any]
    size: int
    nodes: Ints
    members: NDArray[np.float64] | None  # [code, node]: 1 where the code holds the node


def count_pairs(columns: Sequence[NDArray[np.int32]], offsets: Ints) -> Iterator[Pairs]:
    """Yield every pair once, with its count. Column c's node n is `offsets[c] + n`."""
    packs = [_pack(columns, offsets, group) for group in _groups(np.diff(offsets))]
    for pack in packs:
        if pack.members is not None:
            weighted = pack.members.T * np.bincount(pack.codes, minlength=pack.size)
            yield _nonzero(np.triu(weighted @ pack.members, 1), pack, pack)
    for left, right in combinations(packs, 2):
        bins = left.size * right.size
        joint: NDArray[Any] = left.codes.astype(np.uint32 if bins < 2**32 else np.int64)
        joint *= right.size
        np.add(joint, right.codes, out=joint, casting="unsafe")
        packed = left.members is not None or right.members is not None
        if packed or bins <= min(_HISTOGRAM_BINS, 4 * len(joint)):
            yield _by_histogram(joint, left, right)
        else:
            yield _by_sorting(joint, left, right)


def _groups(sizes: Ints) -> list[list[int]]:
    """Neighbouring columns whose sizes multiply to at most `_PACK`, so that i < j holds."""
    # A pack meets every other column in a histogram, which a large column would blow up.
    limit = min(_PACK, _HISTOGRAM_BINS // int(sizes.max()))
    groups: list[list[int]] = []
    product = limit + 1
    for column, size in enumerate(sizes.tolist()):
        if product * size > limit:
            groups.append([])
            product = 1
        groups[-1].append(column)
        product *= size
    return groups


def _pack(columns: Sequence[NDArray[np.int32]], offsets: Ints, group: list[int]) -> _Pack:
    nodes = np.arange(offsets[group[0]], offsets[group[-1] + 1])
    codes, size = columns[group[0]], int(offsets[group[0] + 1] - offsets[group[0]])
    if len(group) == 1:
        return _Pack(codes, size, nodes, None)
    members = np.eye(size)
    for column in group[1:]:
        radix = int(offsets[column + 1] - offsets[column])
        codes = codes * radix + columns[column]
        members = np.hstack([members.repeat(radix, axis=0), np.tile(np.eye(radix), (size, 1))])
        size *= radix
    return _Pack(codes.astype(np.uint8), size, nodes, members)


def _by_histogram(joint: NDArray[Any], left: _Pack, right: _Pack) -> Pairs:
    table: NDArray[Any] = np.bincount(joint, minlength=left.size * right.size)
    table = table.reshape(left.size, right.size)
    # Marginalise. float64 holds these counts exactly, and lets BLAS do the sums.
    if left.members is not None:
        table = left.members.T @ table
    if right.members is not None:
        table = table @ right.members
    return _nonzero(table, left, right)


def _nonzero(table: NDArray[Any], left: _Pack, right: _Pack) -> Pairs:
    found = np.flatnonzero(table != 0)
    first, second = np.divmod(found, table.shape[1])
    return Pairs.of(left.nodes[first], right.nodes[second], table.ravel()[found])


def _by_sorting(joint: NDArray[Any], left: _Pack, right: _Pack) -> Pairs:
    joint.sort()
    starts = run_starts(joint)
    first, second = np.divmod(joint[starts], right.size)
    return Pairs.of(left.nodes[first], right.nodes[second], np.diff(starts, append=len(joint)))
