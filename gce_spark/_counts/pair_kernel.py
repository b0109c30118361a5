"""Count the pairs in a block of rows that are already numbered."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gce_spark._counts.pairs import Pairs, run_starts
from gce_spark._values.vocabulary import Ints

BLOCK_CELLS = 12_000_000  # Rows are counted in blocks of about this many cells.
_PACK = 256  # A histogram of two packs then stays in the CPU's cache.
_HISTOGRAM_BINS = 1 << 20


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
