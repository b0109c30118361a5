"""What executors run to take the checksum of each period of a table."""

from __future__ import annotations

import numpy as np
import pyarrow as pa

from gce_spark._values.cells import Cells
from gce_spark._values.times import Clock
from gce_spark._workers.job import Batches, group_batches


def sum_by_period(clock: Clock, batches: Batches) -> Batches:
    """From rows of a time, a hash and a rank, to each period's rows, sum and extreme ranks."""
    for rows in group_batches(batches, 32):
        cells = Cells(np.arange(len(rows)), [], raw=rows["time"].combine_chunks())
        periods = rows.append_column("period", pa.array(clock.known_periods(cells)))
        sums = [("hash", "count"), ("hash", "sum"), ("rank", "min"), ("rank", "max")]
        found = periods.group_by("period", use_threads=False).aggregate(sums)
        yield from found.select(["period", *map("_".join, sums)]).to_batches()
