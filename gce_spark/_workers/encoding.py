"""What executors run to check rows and to encode them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gce_spark._model.folds import FoldTally
from gce_spark._model.layouts import Shape
from gce_spark._model.lookup import Lookup
from gce_spark._values.wire import Wire, bytes_of
from gce_spark._workers.broadcast import Broadcast
from gce_spark.errors import DataCheckError

# A row for each column's cells, one after those for the folds, and one with `item` -1 - partition
# that holds its fingerprint. Each has as many of these numbers as it needs.
COUNTS = [f"n{at}" for at in range(len(FoldTally._fields))]
COVERAGE_SCHEMA = "item int, " + ", ".join(f"{name} long" for name in COUNTS)
CHANGED = (
    "The input changed between its check and its write. Nothing was written. Run again once the "
    "source is at rest, or read it from Delta."
)
_BATCH_BYTES = 16 << 20


class Fingerprint(NamedTuple):
    """Of the rows in one partition."""

    rows: int = 0
    crc: int = 0

    def after(self, joined: pa.Array) -> Fingerprint:
        crc = zlib.crc32(bytes_of(joined), self.crc) if len(joined) else self.crc
        return Fingerprint(self.rows + len(joined), crc)


@dataclass(frozen=True)
class Job:
    wire: Wire  # of the lookup's input columns
    lookup: Broadcast
    checked: Mapping[int, Fingerprint] | None = None  # what each partition must hold
    shape: Shape = field(default_factory=Shape)

    def task(self, context: Any) -> Task:
        """Takes Spark's TaskContext."""
        return Task(self, context.partitionId())


class Task:
    """The encoding of one partition, as each of Spark's three kinds of function."""

    def __init__(self, job: Job, partition: int) -> None:
        self._job, self._partition, self._seen = job, partition, Fingerprint()
        self._lookup: Lookup = job.lookup.value
        self._folds = FoldTally()

    def arrays(self, batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
        for joined in batches:
            yield from (cells for _, cells in self._encoded(joined))
        self._finish()

    def series(self, batches: Iterable[pd.Series]) -> Iterator[pd.Series]:
        for series in batches:
            joined = pa.array(series, pa.large_binary())
            yield from (cells.to_pandas() for _, cells in self._encoded(joined))
        self._finish()

    def batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Replace each batch's last column, the joined row, with its embedding."""
        for batch in batches:
            for rows, cells in self._encoded(batch.columns[-1]):
                columns = [*batch[rows].columns[:-1], cells]
                yield pa.RecordBatch.from_arrays(columns, batch.schema.names)
        self._finish()

    def coverage(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        lookup = self._lookup
        totals = np.zeros((len(lookup.vocabularies) + 2, len(COUNTS)), np.int64)
        for cells in self._job.wire.split_all(map(self._note_batch, batches)):
            batch = lookup.batch(cells)
            totals[:-2, :4] += lookup.count_coverage(batch, cells)
            totals[-2] += lookup.tally_folds(batch, cells)
        totals[-1, :2] = self._seen
        items = np.array([*range(len(totals) - 1), -1 - self._partition], np.int32)
        yield pa.RecordBatch.from_pydict(
            {"item": items, **dict(zip(COUNTS, totals.T, strict=True))}
        )

    def _note_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._seen = self._seen.after(batch.column(0))
        return batch

    def _encoded(self, joined: pa.Array) -> Iterator[tuple[slice, pa.Array]]:
        """Bound the output by bytes, however many rows Spark sends at once."""
        if self._job.checked is not None:
            self._seen = self._seen.after(joined)
        step = max(1, _BATCH_BYTES // (4 * self._lookup.width))
        for start in range(0, len(joined), step):
            rows = slice(start, start + step)
            cells = self._job.wire.split(joined[rows])
            batch = self._lookup.batch(cells)
            if self._lookup.folds and self._job.checked is None:  # No pass has gone before.
                self._folds = self._folds.plus(self._lookup.tally_folds(batch, cells))
                self._lookup.folds.refuse_misplaced(self._folds)
            yield rows, self._job.shape.whole(self._lookup, batch)

    def _finish(self) -> None:
        """Failing the task is the one way to stop Spark's writer short of its commit."""
        checked = self._job.checked
        if checked is not None and self._seen != checked.get(self._partition, Fingerprint()):
            raise DataCheckError(CHANGED)
