"""Writing to an S3-compatible server on loopback, beside a copy of the input to the same server.

The server shares this machine's cores, and adds no network. `make test-platforms` installs it.
"""

from __future__ import annotations

import argparse
import tempfile
import uuid
from collections.abc import Callable
from functools import partial
from pathlib import Path

import psutil
from pyarrow import fs
from pyspark.sql import DataFrame

import gce_spark as gce
from benchmarks import workloads
from benchmarks.measuring import hardware, median
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import SHIPPED_WITH_SPARK, delta_package, start
from tests.platforms import servers

_BUCKET = "bench"
_WARM_UP_ROWS = 20_000


def _server_seconds() -> float:
    """The CPU time that the S3 server has used."""
    (server,) = (p for p in psutil.Process().children() if "moto_server" in " ".join(p.cmdline()))
    return float(sum(server.cpu_times()[:2]))


def writing(
    df: DataFrame, small: DataFrame, client: fs.FileSystem, repeats: int
) -> dict[str, float]:
    model = gce.fit(df, df.columns, method="spectral", quiet=True)
    print(f"  {model}")

    def ours(frame: DataFrame, table: str) -> None:
        gce.write(frame, model, table, write_engine="direct", quiet=True)

    def copy(frame: DataFrame, table: str) -> None:
        frame.write.format("delta").option("compression", "zstd").save(table)

    def measured(name: str, write: Callable[[DataFrame, str], None]) -> float:
        """Each run makes a new table."""
        served = []

        def run(frame: DataFrame) -> None:
            before = _server_seconds()
            write(frame, f"s3a://{_BUCKET}/tables/{uuid.uuid4().hex}")
            served.append(_server_seconds() - before)

        run(small)
        spent = median(name, partial(run, df), repeats)
        print(f"    the server used {served[-1]:.1f} core-seconds")
        client.delete_dir(f"{_BUCKET}/tables")  # The server holds them in memory.
        return spent

    floor = measured("a copy of the input to Delta", copy)
    direct = measured("write, with its checks", ours)
    return {"write: times a copy's time": direct / floor}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", default=["WIDE", "HIGHCARD"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        servers.s3_server(Path(folder, "s3.log"), _BUCKET) as url,
    ):
        properties = servers.s3a_properties(url)
        properties["spark.jars.packages"] += f",{delta_package()}"
        properties["spark.jars.excludes"] += f",{','.join(SHIPPED_WITH_SPARK)}"
        spark, client = start(Session(spark_conf=properties)), servers.s3_client(url)
        print(f"{hardware()}, Spark {spark.version}. The input is on the local disk.")
        for name in options.workloads:
            df, small = (
                spark.read.parquet(workloads.table(name, rows))
                for rows in (options.rows, _WARM_UP_ROWS)
            )
            print(f"\n{name}: {options.rows:,} rows")
            for measure, ratio in writing(df, small, client, options.repeats).items():
                print(f"{name} {measure}: {ratio:.2f}", flush=True)
        spark.stop()


if __name__ == "__main__":
    main()
