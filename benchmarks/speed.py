"""Counting, fitting and encoding, beside their floors and peers on one warm JVM."""

from __future__ import annotations

import argparse
import tempfile
from functools import partial

from pyspark.sql import DataFrame, SparkSession

import gce_spark as gce
from benchmarks import peers, workloads
from benchmarks.measuring import hardware, median
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

_WARM_UP_ROWS = 20_000
_WORD2VEC_SAMPLES = (20_000, 100_000)


def counting(df: DataFrame, small: DataFrame, repeats: int) -> dict[str, float]:
    def count(frame: DataFrame, engine: str = "auto") -> gce.Counts:
        return gce.count(frame, frame.columns, count_engine=engine, quiet=True)

    count(small, "explode")
    peers.to_noop(df)
    print(f"  {count(df)}")
    scan = median("scan to noop", partial(peers.to_noop, df), repeats)
    ours = median("count", partial(count, df), repeats)
    explode = median("count, explode engine", partial(count, df, "explode"), repeats)
    return {
        "counting: times faster than explode": explode / ours,
        "counting: times a scan": ours / scan,
    }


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


def encoding(df: DataFrame, small: DataFrame, repeats: int) -> dict[str, float]:
    model = gce.fit(df, df.columns, method="spectral", quiet=True)
    print(f"  {model}")
    by_udf, by_one_hot = peers.scalar_pandas_udf(df, model), peers.one_hot(df).transform
    by_us = partial(gce.encode, model=model)
    with tempfile.TemporaryDirectory() as folder:

        def write(frame: DataFrame) -> None:
            gce.write(frame, model, f"{folder}/ours", mode="overwrite", quiet=True)

        def to_delta(frame: DataFrame) -> None:
            writer = frame.write.format("delta").option("compression", "zstd")
            writer.mode("overwrite").save(f"{folder}/theirs")

        def write_udf(frame: DataFrame) -> None:
            to_delta(by_udf(frame))

        for warm_up in (write, write, write_udf, lambda rows: peers.to_noop(by_one_hot(rows))):
            warm_up(small)
        ours = median("encode to noop", lambda: peers.to_noop(by_us(df)), repeats)
        hot = median(
            "StringIndexer + OneHotEncoder", lambda: peers.to_noop(by_one_hot(df)), repeats
        )
        udf = median("scalar pandas UDF to noop", lambda: peers.to_noop(by_udf(df)), repeats)
        written = median("write to Delta, with its checks", partial(write, df), repeats)
        udf_written = median("scalar pandas UDF to Delta", partial(write_udf, df), repeats)
        constant = peers.constant(df, model)
        floor = median("a constant vector to Delta", partial(to_delta, constant), repeats)
    return {
        "encoding to noop: times faster than the UDF": udf / ours,
        "encoding to Delta: times faster than the UDF": udf_written / written,
        "encoding to Delta: times a constant vector's time": written / floor,
        "encoding to noop: times one-hot's time": ours / hot,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    stages = ["counting", "fitting", "encoding"]
    parser.add_argument("--only", nargs="+", choices=stages, default=stages)
    parser.add_argument("--workloads", nargs="+", default=["WIDE", "HIGHCARD"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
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
            ratios |= counting(df, small, options.repeats)
        if "fitting" in options.only:
            ratios |= fitting(spark, name, options.rows, small)
        if "encoding" in options.only:
            ratios |= encoding(df, small, options.repeats)
        for measure, ratio in ratios.items():
            print(f"{name} {measure}: {ratio:.2f}", flush=True)


if __name__ == "__main__":
    main()
