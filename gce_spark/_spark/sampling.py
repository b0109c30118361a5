"""Bounded samples of a Spark frame, as pandas frames of keys."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
from pyspark.sql import DataFrame

from gce_spark._counts.record import no_rows
from gce_spark._spark.columns import join_cells, wire_of
from gce_spark._spark.runtime.transfer import to_arrow
from gce_spark._values.wire import Wire

_MOST_CELLS = 20_000_000  # Keeps a wide table's sample under Spark's default maxResultSize.


def sample(df: DataFrame, total: int, columns: Sequence[str], most: int, seed: int) -> pd.DataFrame:
    """All the rows if there are at most `most`, or else a seeded sample of that many."""
    wire, most = wire_of(df, columns), min(most, _MOST_CELLS // len(columns))
    if total > most:
        df = df.sample(fraction=min(1.0, (most + 5 * most**0.5) / total), seed=seed)
    frame = _keys(df, wire)
    return frame.sample(most, random_state=seed, ignore_index=True) if len(frame) > most else frame


def head(df: DataFrame, columns: Sequence[str], most: int) -> pd.DataFrame:
    return _keys(df.limit(min(most, _MOST_CELLS // 10 // len(columns))), wire_of(df, columns))


def _keys(df: DataFrame, wire: Wire) -> pd.DataFrame:
    table = to_arrow(df.select(join_cells(wire).alias("row")), pa.schema({"row": pa.binary()}))
    if not len(table):
        raise no_rows()
    chunks = [
        [np.array(cells.keys, object)[cells.codes] for cells in wire.split(chunk)]
        for chunk in table["row"].chunks
    ]
    columns = map(np.concatenate, zip(*chunks, strict=True))
    return pd.DataFrame(dict(zip(wire.columns, columns, strict=True)), dtype=object)
