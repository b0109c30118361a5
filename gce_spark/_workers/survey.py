"""What executors run to count values, and pairs too while there are few."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import BLOCK_CELLS, Pairs, concatenate, count_pairs, sum_pairs
from gce_spark._values.cells import Cells
from gce_spark._values.keys import Key
from gce_spark._values.row_format import CellSource
from gce_spark._values.vocabulary import Ints, check_lengths, text_array
from gce_spark._workers.job import Batches

# The first pass's rows. `kind` is a column's position for a value, or else one of these.
SURVEY_SCHEMA = "kind int, a int, key string, b int, other string, n long"
ROWS, PAIR, PAIRS_SKIPPED, CELLS = -1, -2, -3, -4
# Pairs ride along with the first pass for as long as there can be no more than this many.
FEW_PAIRS = 200_000
_SURVEY_KEYS = 400_000


def survey(batches: Batches, row_format: CellSource, with_pairs: bool) -> Iterator[pa.RecordBatch]:
    """The first pass."""
    counter = _ValueCounter(row_format.columns, with_pairs)
    for cells in row_format.split_all(batches):
        counter.add(cells)
        if counter.sizes.sum() > _SURVEY_KEYS:
            yield from counter.rows()
            counter = _ValueCounter(row_format.columns, counter.pairs is not None)
    yield from counter.rows()


class _ValueCounter:
    """Counts over a vocabulary that grows as keys are met."""

    def __init__(self, columns: Sequence[str], with_pairs: bool) -> None:
        self.columns, self.seen = columns, 0
        self.ids: list[dict[Key, int]] = [defaultdict(count().__next__) for _ in columns]
        self.counts = [np.zeros(0, np.int64) for _ in columns]
        self.block: list[NDArray[np.int32]] = []
        # Here a node is `column * FEW_PAIRS + id`, which holds still as the vocabulary grows.
        self.pairs: Pairs | None = sum_pairs([]) if with_pairs else None

    @property
    def sizes(self) -> Ints:
        return np.array([len(ids) for ids in self.ids], np.int64)

    def add(self, columns: Sequence[Cells]) -> None:
        nodes, self.seen = [], self.seen + columns[0].rows
        for at, (ids, cells) in enumerate(zip(self.ids, columns, strict=True)):
            found = np.fromiter(map(ids.__getitem__, cells.keys), np.int32, len(cells.keys))
            nodes.append(found[cells.codes])
            counts = np.bincount(nodes[at], minlength=len(ids))
            counts[: len(self.counts[at])] += self.counts[at]
            self.counts[at] = counts
        sizes = self.sizes
        if self.pairs is None or (sizes.sum() ** 2 - sizes @ sizes) // 2 > FEW_PAIRS:
            self.pairs, self.block = None, []
            return
        self.block.append(np.stack(nodes))
        if sum(part.size for part in self.block) >= BLOCK_CELLS // 3:
            self._count_block()

    def _count_block(self) -> None:
        if self.pairs is None or not self.block:
            return
        sizes = self.sizes
        steady = np.concatenate([at * FEW_PAIRS + np.arange(n) for at, n in enumerate(sizes)])
        found = concatenate(count_pairs(list(np.hstack(self.block)), np.append(0, sizes.cumsum())))
        found = Pairs.of(steady[found.first], steady[found.second], found.counts)
        self.pairs, self.block = sum_pairs([self.pairs, found]), []

    def rows(self) -> Iterator[pa.RecordBatch]:
        if not self.ids[0]:
            return
        keys = [text_array(list(ids)).cast(pa.string()) for ids in self.ids]
        yield _survey_rows(ROWS, np.array([self.seen]))
        cells = np.array([counts.sum() for counts in self.counts])
        yield _survey_rows(CELLS, cells, a=pa.array(range(len(cells)), pa.int32()))
        for at, name in enumerate(self.columns):
            check_lengths(name, keys[at])
            yield _survey_rows(at, self.counts[at], key=keys[at])
        self._count_block()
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
    number, text = pa.int32(), pa.string()
    types = {"a": number, "key": text, "b": number, "other": text}
    fields = {name: given.get(name, pa.nulls(len(counts), type_)) for name, type_ in types.items()}
    kinds = np.full(len(counts), kind, np.int32)
    return pa.RecordBatch.from_pydict({"kind": kinds, **fields, "n": counts})
