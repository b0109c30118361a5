"""What executors run to count: functions from Arrow batches to Arrow batches."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.kernel import BLOCK_CELLS, count_pairs
from gce_spark._counts.pairs import Accumulator, Pairs, concatenated, strongest, summed
from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key
from gce_spark._values.vocabulary import Ints, Vocabulary, check_lengths, offsets_of, text_array
from gce_spark._values.wire import Wire, bytes_of
from gce_spark._workers.blobs import BLOB_RECORDS, cut, shards_of

Batches = Iterable[pa.RecordBatch]

# The first pass's rows. `kind` is a column's position for a value, or else one of these.
SURVEY_SCHEMA = "kind int, a int, key string, b int, other string, n long"
ROWS, PAIR, PAIRS_SKIPPED = -1, -2, -3
# Pairs ride along with the first pass for as long as there can be no more than this many.
FEW_PAIRS = 200_000
_SURVEY_KEYS = 400_000

BLOB_SCHEMA = "shard int, pairs binary"
# A reducer's last row says how many pairs it saw, and what their counts add up to.
SUMMARY = -1
_EMIT_PAIRS = 1_000_000
_NARROW = np.dtype([("code", "<i8"), ("count", "<i4")])  # A block has under 2**31 rows.
_WIDE = np.dtype([("code", "<i8"), ("count", "<i8")])


def survey(batches: Batches, wire: Wire) -> Iterator[pa.RecordBatch]:
    """The first pass: count values by key, and pairs too while the vocabulary stays small."""
    tally = _Tally(wire.columns)
    for cells in wire.split_all(batches):
        tally.add(cells)
        if tally.sizes.sum() > _SURVEY_KEYS:
            yield from tally.rows()
            tally = _Tally(wire.columns)
    yield from tally.rows()


class _Tally:
    """Counts over a vocabulary that grows as keys are met."""

    def __init__(self, columns: Sequence[str]) -> None:
        self.columns = columns
        self.ids: list[dict[Key, int]] = [defaultdict(count().__next__) for _ in columns]
        self.counts = [np.zeros(0, np.int64) for _ in columns]
        self.block: list[NDArray[np.int32]] = []
        # Here a node is `column * FEW_PAIRS + id`, which holds still as the vocabulary grows.
        self.pairs: Pairs | None = summed([])

    @property
    def sizes(self) -> Ints:
        return np.array([len(ids) for ids in self.ids], np.int64)

    def add(self, columns: Sequence[Cells]) -> None:
        nodes = np.empty((len(columns), len(columns[0].codes)), np.int32)
        for at, (ids, cells) in enumerate(zip(self.ids, columns, strict=True)):
            found = np.fromiter(map(ids.__getitem__, cells.keys), np.int32, len(cells.keys))
            nodes[at] = found[cells.codes]
            counts = np.bincount(nodes[at], minlength=len(ids))
            counts[: len(self.counts[at])] += self.counts[at]
            self.counts[at] = counts
        sizes = self.sizes
        if (sizes.sum() ** 2 - sizes @ sizes) // 2 > FEW_PAIRS:
            self.pairs, self.block = None, []
            return
        self.block.append(nodes)
        if sum(part.size for part in self.block) >= BLOCK_CELLS // 3:
            self._count_block()

    def _count_block(self) -> None:
        if self.pairs is None or not self.block:
            return
        sizes = self.sizes
        steady = np.concatenate([at * FEW_PAIRS + np.arange(n) for at, n in enumerate(sizes)])
        found = concatenated(count_pairs(list(np.hstack(self.block)), np.append(0, sizes.cumsum())))
        found = Pairs.of(steady[found.first], steady[found.second], found.counts)
        self.pairs, self.block = summed([self.pairs, found]), []

    def rows(self) -> Iterator[pa.RecordBatch]:
        if not self.ids[0]:
            return
        self._count_block()
        keys = [text_array(list(ids)).cast(pa.string()) for ids in self.ids]
        yield _survey_rows(ROWS, self.counts[0].sum(keepdims=True))
        for at, name in enumerate(self.columns):
            check_lengths(name, keys[at])
            yield _survey_rows(at, self.counts[at], key=keys[at])
        if self.pairs is None:
            yield _survey_rows(PAIRS_SKIPPED, np.ones(1, np.int64))
            return
        every, starts = pa.concat_arrays(keys), np.append(0, self.sizes.cumsum())
        a, first = np.divmod(self.pairs.first, FEW_PAIRS)
        b, second = np.divmod(self.pairs.second, FEW_PAIRS)
        yield _survey_rows(
            PAIR,
            self.pairs.counts,
            a=pa.array(a, pa.int32()),
            key=every.take(starts[a] + first),
            b=pa.array(b, pa.int32()),
            other=every.take(starts[b] + second),
        )


def _survey_rows(kind: int, counts: Ints, **given: pa.Array) -> pa.RecordBatch:
    types = {"a": pa.int32(), "key": pa.string(), "b": pa.int32(), "other": pa.string()}
    fields = {name: given.get(name, pa.nulls(len(counts), type_)) for name, type_ in types.items()}
    kinds = np.full(len(counts), kind, np.int32)
    return pa.RecordBatch.from_pydict({"kind": kinds, **fields, "n": counts})


def shard_pairs(
    batches: Batches, wire: Wire, vocabularies: Sequence[Vocabulary], shards: int, mirror: bool
) -> Iterator[pa.RecordBatch]:
    """The second pass: count blocks of rows, and deal their pairs out to shards.

    Mirrored, a pair goes to the shard of each of its ends, so that one reducer sees all the
    edges of a node and can tell which are its strongest.
    """
    offsets = offsets_of(vocabularies)
    for block in _blocks(batches, wire, vocabularies):
        for pairs in _bundles(count_pairs(block, offsets)):
            yield _deal(pairs, pairs.first if mirror else pairs.codes, shards)
            if mirror:
                yield _deal(pairs.flipped(), pairs.second, shards)


def reduce_pairs(batches: Batches, quota: int | None, keep: int | None) -> Iterator[pa.RecordBatch]:
    """Sum the pairs of some shards, and send them all, or the `keep` strongest of each node.

    Past `quota` pairs a shard, only the summary is sent, which spares the driver.
    """
    total, shards = Accumulator(), set()
    for batch in filter(len, batches):
        shards.update(batch.column(0).unique().to_pylist())
        total.add(read_blobs(bytes_of(batch.column(1)), _NARROW))
    pairs = total.total()
    summary = Pairs(np.array([pairs.size]), pairs.counts.sum(keepdims=True))
    if keep is not None:
        pairs = strongest(pairs, keep)
    if quota is None or pairs.size <= quota * len(shards):
        yield _blobs(pairs, np.array([pairs.size]), _WIDE, 1 << 16)
    yield _blobs(summary, np.array([1]), _WIDE, 1, first_shard=SUMMARY)


def read_blobs(data: pa.Buffer, layout: np.dtype[np.void] = _WIDE) -> Pairs:
    """The pairs in one blob, or in several that lie side by side, without a copy."""
    records = np.frombuffer(data, layout)
    return Pairs(records["code"], records["count"])


def _blocks(
    batches: Batches, wire: Wire, vocabularies: Sequence[Vocabulary]
) -> Iterator[list[NDArray[np.int32]]]:
    """Node numbers for a block of rows at a time, in a buffer that the next block reuses."""
    block, filled = np.empty((len(vocabularies), BLOCK_CELLS // len(vocabularies)), np.int32), 0
    sizes = np.array([[len(vocabulary)] for vocabulary in vocabularies])
    for cells in wire.split_all(batches):
        nodes = np.stack([v.nodes(c, v.rare) for v, c in zip(vocabularies, cells, strict=True)])
        known = (nodes < sizes).all(axis=0)
        if not known.all():  # The input has changed. The driver sees that from the total.
            nodes = nodes[:, known]
        while nodes.size:
            part, nodes = np.hsplit(nodes, [block.shape[1] - filled])
            block[:, filled : filled + part.shape[1]] = part
            filled += part.shape[1]
            if filled == block.shape[1]:
                yield list(block)
                filled = 0
    if filled:
        yield list(block[:, :filled])


def _bundles(parts: Iterable[Pairs]) -> Iterator[Pairs]:
    bundle, size = [], 0
    for part in parts:
        bundle.append(part)
        size += part.size
        if size >= _EMIT_PAIRS:
            yield concatenated(bundle)
            bundle, size = [], 0
    if size:
        yield concatenated(bundle)


def _deal(pairs: Pairs, by: Ints, shards: int) -> pa.RecordBatch:
    mixed = by.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
    shard = shards_of(mixed, shards)
    order = np.argsort(shard, kind="stable")
    return _blobs(pairs.take(order), np.bincount(shard), _NARROW, BLOB_RECORDS)


def _blobs(
    pairs: Pairs, sizes: Ints, layout: np.dtype[np.void], most: int, first_shard: int = 0
) -> pa.RecordBatch:
    records = np.empty(pairs.size, layout)
    records["code"], records["count"] = pairs
    shard, blobs = cut(records, sizes, most)
    return pa.RecordBatch.from_pydict({"shard": shard + np.int32(first_shard), "pairs": blobs})
