"""What executors run to encode: thin wrappers around `Lookup.encode`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa

from gce_spark._model.lookup import Lookup, coverage
from gce_spark._model.vectors import list_array
from gce_spark._values.vocabulary import Vocabulary
from gce_spark._values.wire import Wire

COVERAGE_SCHEMA = "column int, rows long, missing long, rare long, unseen long"
_BATCH_BYTES = 16 << 20


def encode_arrow(joined: Iterable[pa.Array], wire: Wire, lookup: Lookup) -> Iterator[pa.Array]:
    for array in joined:
        for rows in _slices(len(array), lookup):
            yield list_array(lookup.encode(wire.split(array[rows])))


def encode_pandas(joined: Iterable[pd.Series], wire: Wire, lookup: Lookup) -> Iterator[pd.Series]:
    for series in joined:
        array = pa.array(series, pa.large_binary())
        for rows in _slices(len(array), lookup):
            yield pd.Series(list(lookup.encode(wire.split(array[rows]))))


def encode_batches(
    batches: Iterable[pa.RecordBatch], wire: Wire, lookup: Lookup
) -> Iterator[pa.RecordBatch]:
    """Replace each batch's last column, the joined row, with its embedding."""
    for batch in batches:
        for rows in _slices(batch.num_rows, lookup):
            *kept, joined = batch[rows].columns
            embedding = list_array(lookup.encode(wire.split(joined)))
            yield pa.RecordBatch.from_arrays([*kept, embedding], batch.schema.names)


def measure_coverage(
    batches: Iterable[pa.RecordBatch], wire: Wire, vocabularies: Sequence[Vocabulary]
) -> Iterator[pa.RecordBatch]:
    rows, totals = 0, np.zeros((len(vocabularies), 3), np.int64)
    for columns in wire.split_all(batches):
        rows += len(columns[0].codes)
        totals += list(map(coverage, vocabularies, columns))
    yield pa.RecordBatch.from_pydict(
        {
            "column": np.arange(len(totals), dtype=np.int32),
            "rows": np.full(len(totals), rows),
            **dict(zip(("missing", "rare", "unseen"), totals.T, strict=True)),
        }
    )


def _slices(rows: int, lookup: Lookup) -> Iterator[slice]:
    """Bound the output by bytes, however many rows Spark sends at once."""
    step = max(1, _BATCH_BYTES // (4 * lookup.width))
    return (slice(start, start + step) for start in range(0, rows, step))
