"""What label statistics cost on Spark, beside a plain count and Spark ML's TargetEncoder."""

from __future__ import annotations

import argparse
import statistics
import time
from functools import partial

from pyspark.ml import Pipeline
from pyspark.ml.feature import StringIndexer, TargetEncoder
from pyspark.sql import DataFrame, SparkSession

import gce_spark as gce
from benchmarks import workloads
from benchmarks.measuring import hardware, median, peaks, seconds
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

_WARM_UP_ROWS = 20_000


def labelled(spark: SparkSession, name: str, rows: int) -> tuple[DataFrame, list[str]]:
    """The label leans on a column and on ten pairs, so that a search finds that many."""
    source = workloads.table(name, rows)
    df, path = spark.read.parquet(source), f"{source}-labelled"
    leanings = " + ".join(f"pmod(hash(c{at}, c{at + 2}), 10)" for at in range(10))
    label = f"double({leanings} + 30 * rand(0) > 60) AS y"
    df.selectExpr("*", label).write.mode("ignore").parquet(path)
    return spark.read.parquet(path), df.columns


def target_encoder(df: DataFrame, columns: list[str]) -> None:
    indices, rates = ([f"{name}_{end}" for name in columns] for end in ("index", "rate"))
    indexer = StringIndexer(inputCols=columns, outputCols=indices, handleInvalid="keep")
    encoder = TargetEncoder(inputCols=indices, outputCols=rates, labelCol="y", targetType="binary")
    Pipeline(stages=[indexer, encoder]).fit(df)


def speed(spark: SparkSession, name: str, rows: int, repeats: int) -> None:
    def timings(size: int, times: int) -> list[float]:
        df, columns = labelled(spark, name, size)
        count = partial(gce.count, df, columns, label="y", quiet=True)
        alone = partial(gce.fit, df, columns, label="y", features="statistics", quiet=True)
        actions = {
            "fit statistics of columns alone": partial(alone, groups="none"),
            "StringIndexer and TargetEncoder": partial(target_encoder, df, columns),
            "a plain count": partial(count, features="vectors"),
            "count for statistics, with chosen groups": partial(count, features="statistics"),
            "count for vectors and statistics": partial(count, features="vectors,statistics"),
        }
        if not times:
            return [seconds(action) for action in list(actions.values())[:3]]
        return [median(what, action, times) for what, action in actions.items()]

    timings(_WARM_UP_ROWS, 0)
    print(f"\n{name}: {rows:,} rows")
    ours, theirs, plain, grouped, both = timings(rows, repeats)
    print(f"{name} columns alone: times faster than Spark ML: {theirs / ours:.2f}")
    print(f"{name} times a plain count: {grouped / plain:.2f}; with vectors too {both / plain:.2f}")


def scale(spark: SparkSession, rows: int) -> None:
    df, columns = labelled(spark, "HIGHCARD", rows)
    with peaks() as peak:
        started = time.perf_counter()
        model = gce.fit(df, columns, label="y", features="statistics")
        spent = time.perf_counter() - started
    cells = sum(group["cells"] for group in model.info["statistics"]["groups"])
    print(f"HIGHCARD, {rows:,} rows: {spent:.0f} s, {cells:,} cells, peak MB {peak}")
    singles = [[row.asDict()] for row in df.take(500)]
    latency = statistics.median(seconds(partial(model.lookup, single)) for single in singles)
    print(f"one row of {model.width} floats: {latency * 1e6:.0f} us")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="*", default=["WIDE", "HIGHCARD"])
    parser.add_argument("--rows", type=int, default=2_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--scale", type=int, metavar="ROWS", help="also fit HIGHCARD of this size")
    options = parser.parse_args()
    spark = start(Session(driver_memory="4g"))
    print(f"{hardware()}, Spark {spark.version}")
    if options.scale:  # First, while this process is small.
        scale(spark, options.scale)
    for name in options.workloads:
        speed(spark, name, options.rows, options.repeats)


if __name__ == "__main__":
    main()
