"""Seeded tables over every supported type. Each cell's key is written out by hand here."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

UTC = dt.timezone.utc
NAN = float("nan")
POOLS = {
    "text": (
        pa.string(),
        [
            *[(text, text) for text in ("", "None", "__rare__", "042", "42", "a b", "\x1f", "\0")],
            ("caf\u00e9", "caf\u00e9"),
            ("cafe\u0301", "caf\u00e9"),
            ("\U0001f600\u00ff", "\U0001f600\u00ff"),
        ],
    ),
    "geo": (pa.int8(), [(-128, "-128"), (0, "0"), (4, "4")]),
    "geo.cell": (pa.int64(), [(2**53, "9007199254740992"), (2**53 + 1, "9007199254740993")]),
    "back`tick": (pa.bool_(), [(True, "true"), (False, "false")]),
    "double": (
        pa.float64(),
        [
            (4.0, "4"),
            (0.0, "0"),
            (-0.0, "0"),
            (0.1, "0.1"),
            (1e-7, "0.0000001"),
            (1e22, "1" + "0" * 22),
            (float("-inf"), "-inf"),
            (NAN, None),
        ],
    ),
    "float": (pa.float32(), [(0.1, "0.1"), (2.0**30, "1073741824"), (NAN, None), (-2.5, "-2.5")]),
    "decimal": (
        pa.decimal128(38, 8),
        [
            (Decimal("4.00"), "4"),
            (Decimal("100"), "100"),
            (Decimal("0.00000010"), "0.0000001"),
            (Decimal("1" * 29 + ".5"), "1" * 29 + ".5"),
        ],
    ),
    "date": (
        pa.date32(),
        [(dt.date(2024, 2, 29), "2024-02-29"), (dt.date(1969, 1, 1), "1969-01-01")],
    ),
    "instant": (
        pa.timestamp("us", "UTC"),
        [
            (dt.datetime(2024, 2, 29, tzinfo=UTC), "2024-02-29"),
            (dt.datetime(2024, 2, 29, 18, 30, tzinfo=UTC), "2024-02-29T18:30:00Z"),
            (dt.datetime(1969, 12, 31, 23, 59, 59, 250_000, UTC), "1969-12-31T23:59:59.25Z"),
        ],
    ),
    "wall clock": (
        pa.timestamp("us"),
        [
            (dt.datetime(2024, 2, 29), "2024-02-29"),
            (dt.datetime(2024, 3, 10, 2, 30, 0, 10), "2024-03-10T02:30:00.00001Z"),
        ],
    ),
}


def typed_table(seed, rows=300):
    """An Arrow table with the pools' columns in a random order, and its rows as keys."""
    random = np.random.default_rng(seed)
    arrays, keys = {}, []
    for name in random.permutation(list(POOLS)).tolist():
        kind, pool = POOLS[name]
        pool = [*pool, (None, None)]
        drawn = random.choice(len(pool), rows, p=random.dirichlet(np.full(len(pool), 3)))
        arrays[name] = pa.array([pool[at][0] for at in drawn], kind)
        keys.append([pool[at][1] for at in drawn])
    return pa.table(arrays), list(zip(*keys, strict=True))


def to_pandas(table):
    return table.to_pandas(integer_object_nulls=True)


def to_spark(spark, table, folder):
    path = folder / f"{len(list(folder.iterdir()))}.parquet"
    pq.write_table(table, path)
    return spark.read.parquet(str(path))
