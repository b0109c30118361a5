"""Find a column's latest time, as a job for any frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gce_spark._values.cells import Cells
from gce_spark._values.times import days_of
from gce_spark._workers.job import Batches, fill_batch


class Latest(NamedTuple):
    days: float  # NaN if a time is missing
    rows: int


@dataclass(frozen=True)
class FindLatest:
    title, raw = "Finding the latest time", (0,)
    schema = pa.schema({"shard": pa.int32(), "days": pa.float64(), "rows": pa.int64()})

    column: str
    form: str | None

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def map(self, chunks: Iterable[list[Cells]], shards: int) -> Iterator[pa.RecordBatch]:
        for (cells,) in chunks:
            latest = days_of(cells, self.column, self.form).max(initial=-np.inf)
            yield fill_batch(self.schema, np.zeros(1), days=[latest], rows=[cells.rows])

    def reduce(self, batches: Batches, shards: int) -> Iterator[pa.RecordBatch]:
        return iter(batches)

    def collect(self, reduced: pa.Table) -> Latest:
        days, rows = (reduced[name].to_numpy() for name in Latest._fields)
        return Latest(float(days.max(initial=-np.inf)), int(rows.sum()))
