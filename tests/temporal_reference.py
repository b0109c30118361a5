"""Logs of events, and their temporal features by a plain loop over the manual's formulas."""

import math

import numpy as np
import pandas as pd
import pyarrow as pa

import gce_spark as gce

COLUMNS = ["shop", "sku"]
START = pd.Timestamp("2015-01-05")


def make_log(seed=0, rows=300, days=30):
    random = np.random.default_rng(seed)

    def sometimes_missing(values):
        return pd.Series(values).mask(random.random(rows) < 0.1)

    day = np.sort(random.integers(days, size=rows))
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "day": day,
            "at": START + pd.to_timedelta(day * 86_400 + random.integers(86_400, size=rows), "s"),
            "shop": sometimes_missing(random.choice(list("abc"), rows).astype(object)),
            "sku": random.zipf(1.5, rows) % 12,
            "flag": sometimes_missing(random.integers(2, size=rows)),
            "kind": sometimes_missing(random.choice(["x", "y", "z"], rows).astype(object)),
            "price": sometimes_missing(random.normal(20, 5, rows)),
            "amount": sometimes_missing(random.exponential(30, rows).round(2)),
        }
    ).replace({"shop": {np.nan: None}, "kind": {np.nan: None}})


def fit(log, **options):
    settings = {"features": ["temporal"], "time_column": "at", "label": "flag", "quiet": True}
    return gce.fit(log, options.pop("columns", COLUMNS), **settings | options)


def floats(encoded):
    """In the order of the ids."""
    if not isinstance(encoded, pd.DataFrame):
        encoded = pd.DataFrame(
            encoded.select("id", "embedding").collect(), columns=["id", "embedding"]
        )
    return np.array(list(encoded.sort_values("id")["embedding"]), np.float32)


def by_the_formulas(rows, log, model):
    info, events = model.info["temporal"], log.to_dict("records")
    return np.array(
        [
            [x for g in info["groups"] for x in _of_cross(row, events, g["columns"], info)]
            for row in rows.sort_values("id").to_dict("records")
        ]
    )


def _of_cross(row, events, cross, info):
    t, label, classes = row["day"], info["label"], info["classes"]
    past = [e for e in events if all(e[c] == row[c] for c in cross) and e["day"] < t]

    def sums(column, value, h, now=t):
        """A label is an event of the period in which it became known."""
        lag = info["delay"] * (column == label)
        known = [e for e in past if not pd.isna(e[column]) and e["day"] + lag < t]
        weights = [2 ** (-(now - e["day"] - lag) / h) for e in known]
        return sum(weights), sum(w * value(e[column]) for w, e in zip(weights, known, strict=True))

    outcomes = [] if label is None else [float]
    if classes:
        wanted = classes[1:] if len(classes) == 2 else classes
        outcomes = [lambda y, c=c: str(y).removesuffix(".0") == c for c in wanted]
    means = iter(info["means"])
    for outcome in outcomes:
        n, s = sums(label, outcome, math.inf)
        rate = (s + 4 * next(means)) / (n + 4)
        recent = [
            (s + rate) / (n + 1) for n, s in (sums(label, outcome, h) for h in info["half_lives"])
        ]
        yield from (math.log(r / (1 - r)) if classes else r for r in (rate, *recent))
    yield from (math.log1p(sums("day", float, h)[0]) for h in (math.inf, *info["half_lives"]))
    yield math.log1p(min([1_000, *(t - e["day"] for e in past)]))
    for column, mean in zip(info["aggregate"], means, strict=True):
        # A mean is the same as of any time. As of the last number, its weights do not underflow.
        last = max((e["day"] for e in past if not pd.isna(e[column])), default=t)
        n, s = sums(column, float, math.inf)
        yield (overall := s / n if n else mean)
        for n, s in (sums(column, float, h, last) for h in info["half_lives"]):
            yield s / n if n else overall
        yield from (sums(column, float, h)[1] for h in info["half_lives"])


def assert_follows_the_formulas(found, rows, log, model):
    np.testing.assert_allclose(found, by_the_formulas(rows, log, model), rtol=2e-6, atol=2e-6)


def on_spark(spark, rows):
    schema = (
        "id long, day long, at string, shop string, sku long, flag double, kind string, "
        "price double, amount double"
    )
    instants = rows.assign(at=rows["at"].astype(str) + "Z")
    df = spark.createDataFrame([tuple(row) for row in _plain(instants)], schema)
    return df.withColumn("at", df["at"].cast("timestamp"))


def _plain(rows):
    return (row.values() for row in pa.Table.from_pandas(rows, preserve_index=False).to_pylist())
