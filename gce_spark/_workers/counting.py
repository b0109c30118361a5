"""What executors run to count pairs of nodes, and to add them up."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from gce_spark._counts.baskets import (
    BasketSpec,
    Members,
    apart,
    count_units,
    distinct,
    group_hashes,
    members_of,
    unit_numbers,
    weights_of,
)
from gce_spark._counts.pairs import (
    BLOCK_CELLS,
    Accumulator,
    Pairs,
    concatenate,
    count_pairs,
    strongest,
)
from gce_spark._values.row_format import CellSource, bytes_of
from gce_spark._values.vocabulary import Ints, Vocabulary, offsets_of
from gce_spark._workers.job import Batches, partition, shards_of

# A reducer's last row says how many pairs it saw, and what their counts add up to.
SUMMARY = -1
TOTALS = -2  # of baskets, which are never pruned
_EMIT_PAIRS = 1_000_000
_RESULT_RECORDS = 1 << 18
_NARROW = np.dtype([("code", "<i8"), ("count", "<i4")])  # A block has under 2**31 rows.
_WIDE = np.dtype([("code", "<i8"), ("count", "<i8")])


def shard_pairs(
    batches: Batches,
    row_format: CellSource,
    vocabularies: Sequence[Vocabulary],
    shards: int,
    mirror: bool,
) -> Iterator[pa.RecordBatch]:
    """The second pass: count blocks of rows, and partition their pairs into shards.

    Mirrored, a pair goes to the shard of each of its ends, so that one reducer sees all the
    edges of a node and can tell which are its strongest.
    """
    offsets = offsets_of(vocabularies)
    for block in _blocks(batches, row_format, vocabularies):
        for pairs in _bundles(count_pairs(block, offsets)):
            yield from _partition_all(pairs, shards, mirror, _NARROW)


def shard_baskets(
    batches: Batches,
    row_format: CellSource,
    vocabularies: Sequence[Vocabulary],
    basket_spec: BasketSpec,
    shards: int,
    mirror: bool,
) -> Iterator[pa.RecordBatch]:
    """The same for baskets, whose columns follow the others. A group's rows are adjacent."""
    size, layout, rows = sum(map(len, vocabularies)), _layout(basket_spec), 0
    total = Accumulator()

    def emitted() -> Iterator[pa.RecordBatch]:
        pairs, totals = apart(total.total(), size)
        yield _partition(totals, totals.first, shards, layout)
        for start in range(0, pairs.size, _EMIT_PAIRS):
            yield from _partition_all(
                pairs.take(slice(start, start + _EMIT_PAIRS)), shards, mirror, layout
            )

    for members, seen in _whole_units(batches, row_format, vocabularies, basket_spec):
        rows += seen
        for pairs in count_units(members, basket_spec, size):
            total.add(pairs)
            if total.size > 2 * _EMIT_PAIRS:
                yield from emitted()
                total = Accumulator()
    total.add(Pairs.of(np.array([2 * size + 1]), np.zeros(1, int), np.array([rows])))
    yield from emitted()


def _whole_units(
    batches: Batches,
    row_format: CellSource,
    vocabularies: Sequence[Vocabulary],
    basket_spec: BasketSpec,
) -> Iterator[tuple[Members, int]]:
    """The last group of a batch may go on in the next, so it is held back until then."""
    held, last, width = None, None, len(vocabularies)
    for cells in row_format.split_all(batches):
        rows, group_by = cells[0].rows, cells[width : width + len(basket_spec.group_by)]
        units = unit_numbers(group_by, rows) + 1
        members = members_of(
            vocabularies, cells[:width], units, weights_of(basket_spec, cells[width:], rows)
        )
        if not group_by:
            yield members, rows
            continue
        hashes = group_hashes(group_by)
        if held is not None:
            goes_on = hashes[0] == last and units[0] <= rows
            held.units[:] = units[0] if goes_on else 0
            members = distinct([held, members])
        is_last = members.units == units[-1]
        held, last = members.take(np.flatnonzero(is_last)), hashes[-1]
        yield members.take(np.flatnonzero(~is_last)), rows
    if held is not None:
        yield held, 0


def _layout(basket_spec: BasketSpec | None) -> np.dtype[np.void]:
    return _WIDE if basket_spec and basket_spec.scale > 1 else _NARROW


def _partition_all(
    pairs: Pairs, shards: int, mirror: bool, layout: np.dtype[np.void]
) -> Iterator[pa.RecordBatch]:
    yield _partition(pairs, pairs.first if mirror else pairs.codes, shards, layout)
    if mirror:
        yield _partition(pairs.flip(), pairs.second, shards, layout)


def reduce_pairs(
    batches: Batches, quota: int | None, keep: int | None, size: int, basket_spec: BasketSpec | None
) -> Iterator[pa.RecordBatch]:
    """Sum the pairs of some shards, and send them all, or the `keep` strongest of each node.

    Past `quota` pairs a shard, only the summary is sent, which spares the driver.
    """
    total, shards = Accumulator(), set()
    for batch in filter(len, batches):
        shards.update(batch.column(0).unique().to_pylist())
        records = np.frombuffer(bytes_of(batch.column(1)), _layout(basket_spec))
        total.add(Pairs(records["code"], records["count"]))
    pairs, totals = apart(total.total(), size)
    yield _results(totals, TOTALS)
    weight = pairs.counts.sum(keepdims=True, dtype=np.float64 if basket_spec else np.int64)
    summary = Pairs(np.array([pairs.size]), weight.view(np.int64))  # Weights may pass 2**63.
    if keep is not None:
        pairs = strongest(pairs, keep)
    if quota is None or pairs.size <= quota * len(shards):
        yield _results(pairs)
    yield _results(summary, SUMMARY)


def read_result(blob: pa.Buffer) -> Pairs:
    table = pq.ParquetFile(pa.BufferReader(blob)).read(use_threads=False)
    return Pairs(*(column.to_numpy() for column in table.columns))


def _blocks(
    batches: Batches, row_format: CellSource, vocabularies: Sequence[Vocabulary]
) -> Iterator[list[NDArray[np.int32]]]:
    """Node numbers for a block of rows at a time, in a buffer that the next block reuses."""
    block, filled = np.empty((len(vocabularies), BLOCK_CELLS // len(vocabularies)), np.int32), 0
    sizes = np.array([[len(vocabulary)] for vocabulary in vocabularies])
    for cells in row_format.split_all(batches):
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
            yield concatenate(bundle)
            bundle, size = [], 0
    if size:
        yield concatenate(bundle)


def _partition(pairs: Pairs, by: Ints, shards: int, layout: np.dtype[np.void]) -> pa.RecordBatch:
    mixed = by.view(np.uint64) * np.uint64(0x9E3779B97F4A7C15)  # Fibonacci hashing
    shard, blobs = partition(_records(pairs, layout), shards_of(mixed, shards))
    return pa.RecordBatch.from_pydict({"shard": shard, "pairs": blobs})


def _results(pairs: Pairs, kind: int = 0) -> pa.RecordBatch:
    """For the driver, with their kind in the place of a shard."""
    table = pa.table(pairs._asdict())
    blobs = [
        _compress(table[at:][:_RESULT_RECORDS]) for at in range(0, len(table), _RESULT_RECORDS)
    ]
    shard = np.full(len(blobs), kind, np.int32)
    return pa.RecordBatch.from_pydict({"shard": shard, "pairs": pa.array(blobs, pa.binary())})


def _compress(pairs: pa.Table) -> bytes:
    """Sorted codes lie close together, and most counts are small, so few bits are needed."""
    sink = pa.BufferOutputStream()
    pq.write_table(
        pairs,
        sink,
        use_dictionary=False,
        column_encoding="DELTA_BINARY_PACKED",
        compression="none",
        write_statistics=False,
    )
    return bytes(sink.getvalue())


def _records(pairs: Pairs, layout: np.dtype[np.void]) -> NDArray[np.void]:
    records = np.empty(pairs.size, layout)
    records["code"], records["count"] = pairs
    return records
