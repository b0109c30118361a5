"""Lookup without Spark, beside scikit-learn's TargetEncoder, on ten of HIGHCARD's columns."""

from __future__ import annotations

import statistics
from functools import partial

import numpy as np
import pandas as pd
from sklearn.preprocessing import TargetEncoder

import gce_spark as gce
from benchmarks import workloads
from benchmarks.measuring import hardware, seconds

_ROWS, _SINGLES = 100_000, 200


def main() -> None:
    rows = pd.read_parquet(workloads.table("HIGHCARD", _ROWS)).iloc[:, :10].astype(object)
    model = gce.fit(rows, list(rows.columns), method="spectral", quiet=True)
    encoder = TargetEncoder().fit(rows, np.random.default_rng(0).integers(2, size=_ROWS))
    frames = [rows.iloc[at : at + 1] for at in range(_SINGLES)]
    records = [frame.to_dict("records") for frame in frames]
    print(f"{hardware()}\n{model}")
    for name, encode, singles in (
        ("lookup, a list of one dict", model.lookup, records),
        ("lookup, a pandas frame", model.lookup, frames),
        ("TargetEncoder, a pandas frame", encoder.transform, frames),
    ):
        latency = statistics.median(seconds(partial(encode, single)) for single in singles)
        print(f"one row   {name:<32}{latency * 1e6:10,.0f} us")
    for name, encode in (("lookup", model.lookup), ("TargetEncoder", encoder.transform)):
        spent = statistics.median(seconds(partial(encode, rows)) for _ in range(5))
        print(
            f"batch     {name:<32}{_ROWS / spent:10,.0f} rows/s, width {encode(frames[0]).shape[1]}"
        )


if __name__ == "__main__":
    main()
