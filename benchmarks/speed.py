"""Counting, fitting, encoding and writing, beside their floors and peers on one warm JVM."""

from __future__ import annotations

import argparse
import itertools
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

import gce_spark as gce
from benchmarks import peers, workloads
from benchmarks.measuring import hardware, median
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

_WARM_UP_ROWS = 20_000
_WARM_UP_SCANS = 4
_WORD2VEC_SAMPLES = (20_000, 100_000)


def counting(df: DataFrame, small: DataFrame, repeats: int, with_peers: bool) -> dict[str, float]:
    def count(frame: DataFrame, engine: str = "auto") -> gce.Counts:
        return gce.count(frame, frame.columns, count_engine=engine, quiet=True)

    count(small)
    for _ in range(_WARM_UP_SCANS):
        peers.to_noop(df)
    print(f"  {count(df)}")
    scan = median("scan to noop", partial(peers.to_noop, df), repeats)
    ours = median("count", partial(count, df), repeats)
    # With a filter that keeps every row, so that Spark has to read them.
    filtered = df.where(F.col(df.columns[0]).isNotNull())
    count(small.where(F.col(df.columns[0]).isNotNull()))
    through_spark = median("count, read by Spark", partial(count, filtered), repeats)
    ratios = {
        "counting: times a scan": ours / scan,
        "counting when Spark reads: times a scan": through_spark / scan,
    }
    if with_peers:
        count(small, "explode")
        explode = median("count, explode engine", partial(count, df, "explode"), repeats)
        ratios["counting: times faster than explode"] = explode / ours
    return ratios


def fitting(spark: SparkSession, name: str, rows: int, small: DataFrame) -> dict[str, float]:
    df = spark.read.parquet(workloads.table(name, rows))
    gce.fit(small, df.columns, quiet=True)
    peers.word2vec(small.limit(2_000))
    fit = partial(gce.fit, df, df.columns, quiet=True)
    spectral = median("fit, method spectral", partial(fit, method="spectral"), 1)
    ours = median("fit", fit, 1)
    (few, first), (more, second) = (
        (n, median(f"Word2Vec on {n:,} rows", partial(peers.word2vec, sample), 1))
        for n in _WORD2VEC_SAMPLES
        for sample in [spark.read.parquet(workloads.table(name, n))]
    )
    # A line through both samples, so that Word2Vec's fixed costs are not multiplied.
    theirs = second + (second - first) / (more - few) * (rows - more)
    print(f"  Word2Vec on {rows:,} rows, extrapolated: {theirs:.0f} s")
    return {
        "fit: times faster than Word2Vec": theirs / ours,
        "fit, method spectral: times faster than Word2Vec": theirs / spectral,
    }


def encoding(df: DataFrame, small: DataFrame, model: gce.Model, repeats: int) -> dict[str, float]:
    by_udf, by_one_hot = peers.scalar_pandas_udf(df, model), peers.one_hot(df).transform
    by_us = partial(gce.encode, model=model)
    for warm_up in (by_us, by_udf, by_one_hot):
        peers.to_noop(warm_up(small))
    ours = median("encode to noop", lambda: peers.to_noop(by_us(df)), repeats)
    hot = median("StringIndexer + OneHotEncoder", lambda: peers.to_noop(by_one_hot(df)), repeats)
    udf = median("scalar pandas UDF to noop", lambda: peers.to_noop(by_udf(df)), repeats)
    return {
        "encoding to noop: times faster than the UDF": udf / ours,
        "encoding to noop: times one-hot's time": ours / hot,
    }


def writing(
    df: DataFrame, small: DataFrame, model: gce.Model, repeats: int, with_peers: bool
) -> dict[str, float]:
    def ours(frame: DataFrame, table: Path, **options: Any) -> None:
        gce.write(frame, model, table, quiet=True, **options)

    def copy(frame: DataFrame, table: Path) -> None:
        frame.write.format("delta").option("compression", "zstd").save(str(table))

    def measured(name: str, write: Callable[[DataFrame, Path], None]) -> tuple[float, float]:
        """Seconds, and bytes a row. Each run makes a new table."""
        with tempfile.TemporaryDirectory() as folder:
            tables = (Path(folder, str(at)) for at in itertools.count())
            write(small, next(tables))
            spent = median(name, lambda: write(df, next(tables)), repeats)
            size = sum(file.stat().st_size for file in Path(folder, "1").glob("*.parquet"))
        print(f"    {size / df.count():.0f} bytes a row")
        return spent, size

    by_udf, by_spark = peers.scalar_pandas_udf(df, model), partial(ours, write_engine="spark")
    floor, _ = measured("a copy of the input to Delta", copy)
    direct, size = measured("write, with its checks", partial(ours, write_engine="direct"))
    array, sparks_size = measured("write, by Spark's writer", by_spark)
    # The least that Spark's writer can take: no Python, no checks, and nothing to compress.
    vector = F.array(*(F.lit(at).cast("float") for at in range(model.width)))
    constant, _ = measured(
        "a copy with a constant vector",
        lambda rows, table: copy(rows.withColumn("embedding", vector), table),
    )
    ratios = {
        "write: times a copy's time": direct / floor,
        "write: times the size of Spark's files": size / sparks_size,
        "write by Spark's writer: times a copy's time": array / floor,
        "a copy with a constant vector: times a copy's time": constant / floor,
    }
    if not with_peers:
        return ratios
    packed, _ = measured("layout packed, by Spark's writer", partial(by_spark, layout="packed"))
    udf, _ = measured("scalar pandas UDF to Delta", lambda rows, table: copy(by_udf(rows), table))
    return ratios | {
        "write: times faster than the UDF": udf / direct,
        "packed by Spark's writer: times faster than array": array / packed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stages = ["counting", "fitting", "encoding", "writing"]
    parser.add_argument("--only", nargs="+", choices=stages, default=stages)
    parser.add_argument("--workloads", nargs="+", default=["WIDE", "HIGHCARD"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument(
        "--peers",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="--no-peers times counting and writing beside their floors alone",
    )
    options = parser.parse_args()
    spark = start(Session())
    print(f"{hardware()}, Spark {spark.version}")
    for name in options.workloads:
        df, small = (
            spark.read.parquet(workloads.table(name, rows))
            for rows in (options.rows, _WARM_UP_ROWS)
        )
        print(f"\n{name}: {options.rows:,} rows")
        ratios: dict[str, float] = {}
        if "counting" in options.only:
            ratios |= counting(df, small, options.repeats, options.peers)
        if "fitting" in options.only:
            ratios |= fitting(spark, name, options.rows, small)
        if {"encoding", "writing"} & {*options.only}:
            print(f"  {(model := gce.fit(df, df.columns, method='spectral', quiet=True))}")
        if "encoding" in options.only:
            ratios |= encoding(df, small, model, options.repeats)
        if "writing" in options.only:
            ratios |= writing(df, small, model, options.repeats, options.peers)
        for measure, ratio in ratios.items():
            print(f"{name} {measure}: {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
