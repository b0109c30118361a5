"""Statistics far past the driver's limit, from Parquet into Delta, with no option set.

Each size runs in a new process. A sample of the written rows is checked against plain SQL.
"""

from __future__ import annotations

import argparse
import statistics
import subprocess
import sys
import tempfile
from functools import partial

import numpy as np
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

import gce_spark as gce
from benchmarks import workloads
from benchmarks.measuring import hardware, peaks, seconds
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start


def check(df: DataFrame, written: DataFrame, model: gce.Model) -> int:
    """The counts that `lookup` serves are SQL's, and the table holds what memory would give."""
    rows = written.where("id % 5003 = 0").toPandas()
    served = model.lookup(rows)
    for name, part in model.slices.items():
        if name.endswith("_statistics"):
            cross = name.removesuffix("_statistics").split("_x_")
            asked = F.broadcast(df.sparkSession.createDataFrame(rows[cross].drop_duplicates()))
            counts = rows.merge(df.join(asked, cross).groupBy(cross).count().toPandas(), "left")
            np.testing.assert_allclose(np.expm1(served[:, part.stop - 1]), counts["count"], 1e-5)
    floats = np.stack(rows["embedding"])
    assert (floats[:, 1] <= served[:, 1]).all()  # A row's own fold is left out.
    return len(rows)


def measure(rows: int) -> None:
    start(Session())
    with tempfile.TemporaryDirectory() as folder:

        def run(size: int) -> DataFrame:
            df = gce.read(workloads.table("MANY-IDS", size))
            places = {"model": f"{folder}/model{size}", "output": f"{folder}/table{size}"}
            gce.run(df, label="y", features="statistics", quiet=size < rows, **places)
            return df

        run(20_000)
        with peaks() as peak:
            spent = seconds(partial(run, rows))
        opening = seconds(partial(gce.load, f"{folder}/model{rows}"))
        model, df = gce.load(f"{folder}/model{rows}"), gce.read(workloads.table("MANY-IDS", rows))
        singles = [[row.asDict()] for row in df.take(3_000)]
        latency = statistics.median(
            [seconds(partial(model.lookup, own)) for own in singles][1_000:]
        )
        cells = {"*".join(g["columns"]): g["cells"] for g in model.info["statistics"]["groups"]}
        checked = check(df, gce.read(f"{folder}/table{rows}"), model)
    print(f"{rows:,} rows: {spent:.0f} s, {spent / rows * 1e6:.1f} us/row, peak MB {peak}")
    print(f"  {sum(cells.values()):,} combinations: {cells}; {checked:,} rows checked")
    print(f"  opens in {opening:.2f} s, and serves a row in {latency * 1e6:.0f} us", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[2_000_000, 20_000_000])
    parser.add_argument("--here", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        measure(*options.rows)
        return
    print(hardware(), flush=True)
    for rows in options.rows:
        workloads.table("MANY-IDS", rows)
        command = [sys.executable, "-m", "benchmarks.large", "--here", f"--rows={rows}"]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
