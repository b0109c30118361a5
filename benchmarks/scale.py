"""Time for each row, and peak memory, as rows, partitions and columns grow.

Every case runs in a new process, with Spark's default maxResultSize.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
import time
from functools import partial

import gce_spark as gce
from benchmarks import peers, workloads
from benchmarks.measuring import hardware, peaks, seconds
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

CASES = {  # workload, rows, partitions
    "wide-1m": ("WIDE", 1_000_000, None),
    "wide-10m": ("WIDE", 10_000_000, None),
    "wide-100m": ("WIDE", 100_000_000, None),
    "highcard-2m": ("HIGHCARD", 2_000_000, None),
    "highcard-20m": ("HIGHCARD", 20_000_000, None),
    "20-partitions": ("WIDE", 200_000, 20),
    "2000-partitions": ("WIDE", 200_000, 2_000),
    "200-columns": ("200-COLUMNS", 200_000, None),
    "all-distinct": ("WITH-IDS", 2_000_000, None),
    "write-2m": ("WIDE", 2_000_000, None),
    "write-20m": ("WIDE", 20_000_000, None),
    "write-1000-partitions": ("HIGHCARD", 2_000_000, 1_000),  # of the output
}
_ALSO_ENCODED = ("highcard-2m", "200-columns", "all-distinct")


def measure_write(case: str) -> None:
    name, rows, partitions = CASES[case]
    spark = start(Session())
    df, few = (spark.read.parquet(workloads.table(name, n)) for n in (rows, 200_000))
    model = gce.fit(few, df.columns, method="spectral", quiet=True)
    if partitions:
        df = df.selectExpr("*", f"pmod(hash(*), {partitions}) AS part")
    with tempfile.TemporaryDirectory() as folder:
        gce.write(few, model, f"{folder}/warm-up", quiet=True)
        write = partial(gce.write, df, model, f"{folder}/t", write_engine="direct", quiet=True)
        with peaks() as peak:
            spent = seconds(partial(write, partition_by=["part"] if partitions else None))
    print(f"{case:<22}{spent:7.1f} s {spent / rows * 1e6:7.2f} us/row   MB: {peak}")


def measure(case: str) -> None:
    name, rows, partitions = CASES[case]
    spark = start(Session())
    df = spark.read.parquet(workloads.table(name, rows))
    df = df.repartition(partitions) if partitions else df
    small = spark.read.parquet(workloads.table("WIDE", 200_000))
    gce.count(small, small.columns, quiet=True)
    with peaks() as peak:
        started = time.perf_counter()
        counts = gce.count(df, df.columns, quiet=True)
        spent = time.perf_counter() - started
    print(
        f"{case:<16}{spent:7.1f} s {spent / rows * 1e6:7.2f} us/row   driver {peak['driver']:5} MB"
        f"   worker {peak['worker']:4} MB   {counts}, dropped {counts.dropped_share:.1%}"
    )
    if case in _ALSO_ENCODED:
        model = gce.train(counts, method="spectral", quiet=True)
        with peaks() as peak:
            peers.to_noop(gce.encode(df.sample(fraction=0.2, seed=0), model))
        print(f"{case:<16}encoding at width {model.width}: worker {peak['worker']} MB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--here", choices=CASES, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.here:
        (measure_write if options.here.startswith("write") else measure)(options.here)
        return
    print(hardware(), flush=True)
    workloads.table("WIDE", 200_000)
    for case in options.only:
        workloads.table(*CASES[case][:2])  # Here, so that generating costs the case no memory.
        subprocess.run([sys.executable, "-m", "benchmarks.scale", "--here", case], check=True)


if __name__ == "__main__":
    main()
