"""Logs of events, and their temporal features by a plain loop over the manual's formulas."""

import math
from collections import defaultdict
from operator import itemgetter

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

    def known(column, among=past):
        """A label is an event of the period in which it became known."""
        found = [(e, _known_in(e, info) if column == label else e["day"]) for e in among]
        return [(e, u) for e, u in found if not pd.isna(e[column]) and u < t]

    def sums(column, value, h, now=t):
        weights = [(e, 2 ** (-(now - u) / h)) for e, u in known(column)]
        return sum(w for _, w in weights), sum(w * value(e) for e, w in weights)

    outcomes = [] if label is None else [lambda e: e[label]]
    if classes:
        wanted = classes[1:] if len(classes) == 2 else classes
        outcomes = [lambda e, c=c: str(e[label]).removesuffix(".0") == c for c in wanted]
    means, spans = iter(info["means"]), (math.inf, *info["half_lives"])
    for outcome in outcomes:
        p, others = next(means), defaultdict(list)
        for e, u in known(label, [e for e in events if any(e[c] != row[c] for c in cross)]):
            others[u].append(outcome(e))

        def usual(e, p=p, others=others):
            own = others[_known_in(e, info)]
            return (sum(own) + 10 * p) / (len(own) + 10)

        found = [(*sums(label, outcome, h), sums(label, usual, h)[1]) for h in spans]
        if classes:
            rates = _rates([(e / p, s) for _, s, e in found], p)
            rests = _rates([((n - e) / (1 - p), n - s) for n, s, e in found], 1 - p)
            yield from np.log(rates) - np.log(rests)
        else:
            yield from _rates([(n, s - e + n * p) for n, s, e in found], p)
    overall, *recent = (sums("day", lambda _: 1, h)[0] for h in spans)
    if label:
        overall *= 100 / max(1, len({e["day"] for e in events if e["day"] < t}))
        recent = [n / (1 + n / 3) for n in recent]
    yield from map(math.log1p, (overall, *recent))
    yield math.log1p(min([1_000, *(t - e["day"] for e in past)]))
    for column, mean in zip(info["aggregate"], means, strict=True):
        # A mean is the same as of any time. As of the last number, its weights do not underflow.
        last = max((e["day"] for e in past if not pd.isna(e[column])), default=t)
        n, s = sums(column, itemgetter(column), math.inf)
        yield (overall := s / n if n else mean)
        for n, s in (sums(column, itemgetter(column), h, last) for h in info["half_lives"]):
            yield s / n if n else overall
        yield from (sums(column, itemgetter(column), h)[1] for h in info["half_lives"])


def _known_in(event, info):
    if info.get("label_time") and not pd.isna(known_at := event[info["label_time"]]):
        return max(event["day"], (known_at - START).days)
    return event["day"] + info["delay"]


def _rates(sums, mean):
    (n, s), *recent = sums
    return [rate := (s + 4 * mean) / (n + 4), *((s + rate) / (n + 1) for n, s in recent)]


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
