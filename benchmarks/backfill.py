"""The speed of temporal features: a backfill beside Spark SQL, at scale, and one row served."""

from __future__ import annotations

import argparse
import statistics
import tempfile
from functools import partial, reduce

import numpy as np
import pandas as pd
from pyspark.sql import Column, DataFrame, SparkSession, Window
from pyspark.sql import functions as F

import gce_spark as gce
from benchmarks import datasets, peers, workloads
from benchmarks.measuring import hardware, median, peaks, seconds
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start

_JOURNEY = ["household_id", "store_id", "product_id"]
_TEMPORAL = {"features": "temporal", "time_column": "at", "label": "y", "quiet": True}


def journey() -> pd.DataFrame:
    rows = datasets.journey()
    times = rows["transaction_timestamp"].dt.tz_localize("UTC").astype("datetime64[us, UTC]")
    return rows[_JOURNEY].assign(id=np.arange(len(rows)), at=times, y=rows["retail_disc"] > 0)


def by_sql(df: DataFrame, model: gce.Model) -> DataFrame:
    """For each cross: sums by day, running sums in a window, and a join back to the rows.

    Weights grow as 2 ** (day / half-life), which a double holds for under three years.
    """
    info = model.info["temporal"]
    first = F.unix_date(F.lit(info["first"]).cast("date"))
    rows = df.withColumn("day", (F.floor(F.unix_seconds("at") / 86_400) - first).cast("int"))
    day = F.col("day")

    def with_cross(joined: DataFrame, numbered: tuple[int, list[str]]) -> DataFrame:
        at, cross = numbered
        past = Window.partitionBy(*cross).orderBy("day").rowsBetween(Window.unboundedPreceding, -1)

        def decayed(name: str, h: float) -> Column:
            total = F.sum(F.col(name) * F.pow(2.0, day / h)).over(past)
            return F.coalesce(total, F.lit(0.0)) * F.pow(2.0, -day / h)

        n, s = (F.coalesce(F.sum(name).over(past), F.lit(0)) for name in "ns")
        rate = (s + 4 * info["means"][0]) / (n + 4)
        recent = [(decayed("s", h) + rate) / (decayed("n", h) + 1) for h in info["half_lives"]]
        floats = [
            *(F.log(r / (1 - r)) for r in (rate, *recent)),
            *map(F.log1p, (n, *(decayed("n", h) for h in info["half_lives"]))),
            F.log1p(F.least(day - F.max("day").over(past), F.lit(1_000))),
        ]
        daily = rows.groupBy(*cross, "day").agg(F.count("*").alias("n"), F.count_if("y").alias("s"))
        found = daily.select(*cross, "day", F.array(*floats).cast("array<float>").alias(f"f{at}"))
        return joined.join(found, [*cross, "day"])

    crosses = [group["columns"] for group in info["groups"]]
    joined = reduce(with_cross, enumerate(crosses), rows)
    return joined.select(
        *df.columns, F.concat(*(f"f{at}" for at in range(len(crosses)))).alias("embedding")
    )


def against_sql(spark: SparkSession, folder: str) -> None:
    rows = journey()
    rows.to_parquet(f"{folder}/journey.parquet", row_group_size=200_000)
    df = spark.read.parquet(f"{folder}/journey.parquet")
    small, model = df.where("id % 50 = 0"), gce.fit(rows[::50], _JOURNEY, **_TEMPORAL)

    def ours(frame: DataFrame) -> DataFrame:
        return gce.encode(frame, model, events=frame, quiet=True)

    found = [
        np.stack(f(small).orderBy("id").toPandas()["embedding"])
        for f in (ours, partial(by_sql, model=model))
    ]
    np.testing.assert_allclose(*found, atol=1e-5)
    print(f"Journey: {len(rows):,} rows, {model.width} floats. On a sample the two agree to 1e-5.")
    fast = median("backfill to noop", lambda: peers.to_noop(ours(df)), 3)
    slow = median("Spark SQL windows and joins", lambda: peers.to_noop(by_sql(df, model)), 3)
    print(f"backfill: times faster than Spark SQL: {slow / fast:.1f}")


def at_scale(spark: SparkSession) -> None:
    few = spark.read.parquet(workloads.table("EVENTS", 200_000))
    model, costs = gce.fit(few, ["user", "item"], **_TEMPORAL), []
    peers.to_noop(gce.encode(few, model, events=few, quiet=True))
    for rows in (2_000_000, 20_000_000):
        df = spark.read.parquet(workloads.table("EVENTS", rows))
        with peaks() as peak:
            spent = seconds(
                lambda df=df: peers.to_noop(gce.encode(df, model, events=df, quiet=True))
            )
        costs.append(spent / rows)
        pairs, hot = df.agg(
            F.approx_count_distinct(F.xxhash64("user", "item"), 0.01),
            F.count_if(F.col("user") == 0),
        ).first()
        print(
            f"{rows:,} rows, about {pairs:,} pairs, {hot / rows:.0%} on one key: {spent:.1f} s, "
            f"{costs[-1] * 1e6:.2f} us/row, MB: {peak}",
            flush=True,
        )
    print(f"a row costs {costs[1] / costs[0]:.2f} times as much at 20M")


def serving() -> None:
    rows = journey()
    is_past = rows["at"] < rows["at"].max().normalize()
    model = gce.fit(rows[is_past], _JOURNEY, **_TEMPORAL)
    cells = sum(group["cells"] for group in model.info["temporal"]["groups"])
    later = rows[~is_past].astype({"at": str})
    for name, given in (("with a time", later), ("without", later[_JOURNEY])):
        spent = [seconds(partial(model.lookup, [row])) for row in given.to_dict("records")]
        print(
            f"one row {name}, from {cells:,} combinations: {statistics.median(spent) * 1e6:.0f} us"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("case", choices=["sql", "scale", "serving"])
    case = parser.parse_args().case
    print(hardware())
    if case == "serving":
        serving()
        return
    if case == "scale":
        for rows in (200_000, 2_000_000, 20_000_000):
            workloads.table("EVENTS", rows)
        at_scale(start(Session()))
        return
    with tempfile.TemporaryDirectory() as folder:
        against_sql(start(Session()), folder)


if __name__ == "__main__":
    main()
