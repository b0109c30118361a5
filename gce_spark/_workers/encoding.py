"""What executors run to check rows and to encode them."""

from __future__ import annotations

import zlib
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from gce_spark._model.block import Batch
from gce_spark._model.layouts import Shape
from gce_spark._model.lookup import Lookup
from gce_spark._values.row_format import RowFormat, bytes_of
from gce_spark._workers.broadcast import Broadcast
from gce_spark._workers.job import forget_zip_importers, group_batches
from gce_spark.errors import DataCheckError

# A row for each column's cells, and one with `item` -1 - partition that holds its fingerprint.
COUNTS = [f"n{at}" for at in range(4)]
COVERAGE_SCHEMA = "item int, " + ", ".join(f"{name} long" for name in COUNTS)
CHANGED = (
    "The input changed between its check and its write. Nothing was written. Run again once the "
    "source is at rest, or save it as a table and read that."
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
class EncodeJob:
    row_format: RowFormat  # of the lookup's input columns
    lookup: Broadcast
    checked: Mapping[int, Fingerprint] | None = None  # what each partition must hold
    shape: Shape = field(default_factory=Shape)

    def task(self, context: Any) -> Task:
        """Takes Spark's TaskContext."""
        forget_zip_importers()
        return Task(self, context.partitionId())

    def after_the_last(self, context: Any) -> Iterator[pa.RecordBatch]:
        """A task that follows all the others. A partition that is gone has none of its own."""
        if any(f.rows and at >= context.partitionId() for at, f in (self.checked or {}).items()):
            raise DataCheckError(CHANGED)
        yield from ()


class Task:
    """The encoding of one partition, as each of Spark's three kinds of function."""

    def __init__(self, job: EncodeJob, partition: int) -> None:
        self._job, self._partition, self._seen = job, partition, Fingerprint()
        self._lookup: Lookup = job.lookup.value
        self._tally = EncodeStats(self._lookup)

    def arrays(self, batches: Iterable[pa.Array]) -> Iterator[pa.Array]:
        for batch in self.batches(pa.record_batch([joined], ["row"]) for joined in batches):
            yield batch.column(0)

    def series(self, batches: Iterable[pd.Series]) -> Iterator[pd.Series]:
        for cells in self.arrays(pa.array(series, pa.large_binary()) for series in batches):
            yield cells.to_pandas()

    def batches(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        """Replace each batch's last column, the joined row, with its embedding."""
        for table in group_batches(batches, self._lookup.row_bytes):
            for batch in table.combine_chunks().to_batches():
                yield from self._encoded(batch)
        self._finish()

    def coverage(self, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        for cells in self._job.row_format.split_all(map(self._note_batch, batches)):
            self._tally.add(self._lookup.batch(cells))
        totals = np.vstack([self._tally.totals, [*self._seen, 0, 0]])
        items = np.array([*range(len(totals) - 1), -1 - self._partition], np.int32)
        yield pa.RecordBatch.from_pydict(
            {"item": items, **dict(zip(COUNTS, totals.T, strict=True))}
        )

    def _note_batch(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        self._seen = self._seen.after(batch.column(0))
        return batch

    def _encoded(self, rows: pa.RecordBatch) -> Iterator[pa.RecordBatch]:
        """Bound the output by bytes, however many rows there are."""
        if self._job.checked is not None:
            self._seen = self._seen.after(rows.columns[-1])
        batch = self._lookup.batch(self._job.row_format.split(rows.columns[-1]))
        cells = self._job.shape.whole(self._lookup, batch)
        found = pa.RecordBatch.from_arrays([*rows.columns[:-1], cells], rows.schema.names)
        step = max(1, _BATCH_BYTES // (4 * self._lookup.width))
        return (found[start : start + step] for start in range(0, len(found), step))

    def _finish(self) -> None:
        """Failing the task is the one way to stop Spark's writer short of its commit."""
        checked = self._job.checked
        if checked is not None and self._seen != checked.get(self._partition, Fingerprint()):
            raise DataCheckError(CHANGED)


class EncodeStats:
    def __init__(self, lookup: Lookup) -> None:
        self._lookup, self.rows = lookup, 0
        # Each column's cells, and those of them that are missing, rare and unseen.
        self.totals = np.zeros((len(lookup.vocabularies), 4), np.int64)

    def add(self, batch: Batch) -> None:
        self.rows += batch.rows
        self.totals += self._lookup.count_coverage(batch)

    def as_dict(self) -> dict[str, Any]:
        return {"rows": self.rows, "totals": self.totals.tolist()}
