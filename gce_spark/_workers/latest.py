"""Find a column's latest time, as a job for any frame."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from gce_spark._values.cells import Cells
from gce_spark._values.times import days_of


class Latest(NamedTuple):
    days: float  # NaN if a time is missing
    rows: int


@dataclass(frozen=True)
class FindLatest:
    title, raw = "Finding the latest time", (0,)
    schema = pa.schema({"days": pa.float64(), "rows": pa.int64()})

    column: str
    form: str | None

    @property
    def columns(self) -> list[str]:
        return [self.column]

    def map(self, chunks: Iterable[list[Cells]]) -> Iterator[pa.RecordBatch]:
        for (cells,) in chunks:
            latest = days_of(cells, self.column, self.form).max(initial=-np.inf)
            yield pa.record_batch([[latest], [cells.rows]], self.schema)

    def collect(self, reduced: pa.Table) -> Latest:
        days, rows = (reduced[name].to_numpy() for name in Latest._fields)
        return Latest(float(days.max(initial=-np.inf)), int(rows.sum()))
