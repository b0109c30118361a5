"""On random tables, the direct engines give what Spark's own reader and writer give.

DIFFERENTIAL_DRAWS=0:1000 runs the seeds of that range. Every eighth writes, which is slow.
"""

import datetime as dt
import json
import os
import random
from decimal import Decimal
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from py4j.protocol import Py4JError
from pyspark.errors import PySparkException
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._host.messages import noting
from tests import support
from tests.support import expects

SEEDS = range(*map(int, os.environ.get("DIFFERENTIAL_DRAWS", "0:18").split(":")))
ZONES = ["UTC", "America/New_York", "Asia/Kolkata", "GMT+8", "UTC+02:00", "PST", "Z", "-03:30"]
NAN, INF = float("nan"), float("inf")
TEXTS = [
    "a",
    "B",
    " ",
    "a b",
    "a/b=c",
    "100%",
    "%41",
    "я" * 48,
    "z" * 40,
    "\U0010ffff" * 33,
    "é",
    "'",
]
FOLD = dt.datetime(2024, 11, 3, 5, 30)  # New York's clocks go back within the next hour.
TIMES = [FOLD + dt.timedelta(minutes=m, microseconds=u) for m in (0, 40, 70) for u in (0, 999_999)]
TIMES += [dt.datetime(1969, 12, 31, 23, 59, 59, 999_500), dt.datetime(2024, 3, 10, 2, 30)]
POOLS = {
    "text": (pa.string(), TEXTS),
    "flag": (pa.bool_(), [True, False]),
    "byte": (pa.int8(), [-128, 0, 127]),
    "short": (pa.int16(), [-300, 7, 300]),
    "int": (pa.int32(), [-(2**31), 5, 300, 70_000]),
    "long": (pa.int64(), [-(2**63), 0, 2**53 + 1, 2**63 - 1]),
    "double": (pa.float64(), [0.1, -0.0, 0.0, 1e22, 5e-324, -2.5, NAN, INF, -INF]),
    "float": (pa.float32(), [0.1, 0.3, 19.99, -1e-7, 2.0**30, NAN, INF]),
    "money": (pa.decimal128(9, 2), list(map(Decimal, ["12.50", "-0.01", "0", "9999999.99"]))),
    "huge": (pa.decimal128(38, 10), list(map(Decimal, ["1" * 28 + ".0000000001", "1e-10", "-3"]))),
    "date": (pa.date32(), [dt.date(2024, 2, 29), dt.date(1969, 1, 1), dt.date(9999, 12, 31)]),
    "instant": (pa.timestamp("us", "UTC"), TIMES),
    "clock": (pa.timestamp("us"), TIMES),
    "instants": (pa.list_(pa.timestamp("us", "UTC")), [TIMES[:2], [], [None]]),
    "raw": (pa.binary(), [b"", b"\xff"]),
}
PARTITIONS = ["text", "text", "flag", "int", "long", "date"]
COUNTED = ["text", "text", "flag", "byte", "short", "int", "long", "double"]


def draw_table(draw, kinds, rows, first_id=0):
    def cells(kind):
        arrow_type, pool = POOLS[kind]
        some = draw.sample([*pool, None], draw.randint(1, len(pool) + 1))
        return pa.array([draw.choice(some) for _ in range(rows)], arrow_type)

    ids = pa.array(range(first_id, first_id + rows), pa.int64())
    return pa.table({"id": ids, **{name: cells(kind) for name, kind in kinds.items()}})


def save_parquet(draw, table, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    options = {"use_dictionary": draw.random() < 0.7, "store_schema": draw.random() < 0.5}
    pq.write_table(table, path, row_group_size=draw.choice([3, 10, 1_000]), **options)
    return str(path)


def draw_files(draw, spark, kinds, folder):
    """Plain Parquet, in one of the layouts that folders come in."""
    layout = draw.choice(
        ["flat", "flat", "partitioned", "stray", "twice", "hidden", "lacking", "cast"]
    )
    is_partitioned, paths = layout in ("partitioned", "stray"), []
    for at in range(draw.randint(1, 3)):
        table = draw_table(draw, kinds, draw.choice([0, 1, 30]) if at else 20)
        table = table.drop_columns("b") if layout == "lacking" and at else table
        inner = f"part={draw.choice(['1', 'a b', 'a%25b'])}/" * is_partitioned
        paths.append(save_parquet(draw, table, folder / f"{inner}{at}.parquet"))
    if layout in ("stray", "hidden"):
        name = "stray.parquet" if layout == "stray" else draw.choice(["_x.parquet", ".x.parquet"])
        save_parquet(draw, draw_table(draw, kinds, 5), folder / name)
    reader = spark.read.option("mergeSchema", layout == "lacking")
    if layout == "cast":
        types = dict(reader.parquet(paths[0]).dtypes)
        narrower = {"int": draw.choice(["tinyint", "smallint"]), "smallint": "tinyint"}
        reader = reader.schema(", ".join(f"{c} {narrower.get(t, t)}" for c, t in types.items()))
    return reader.parquet(*paths, paths[0]) if layout == "twice" else reader.parquet(str(folder))


def draw_history(draw, spark, kinds, folder):
    """A Delta table after some commits, opened at any moment on the way."""
    path, name = str(folder / "t"), f"delta.`{folder}/t`"

    def write(mode, at):
        table = draw_table(draw, kinds, 12, 100 * at)
        rows = spark.read.parquet(save_parquet(draw, table, folder / f"{at}.parquet"))
        by = ["part"] * is_partitioned
        rows = rows.withColumn("part", F.lit(draw.choice(["1", "a b", "100%"])))
        rows.write.save(path, "delta", mode, by)

    is_partitioned = draw.random() < 0.5
    write("error", 0)
    frames = [spark.read.format("delta").load(path)]
    for at in range(1, draw.randint(1, 3)):
        step = draw.choice(["append", "overwrite", "delete", "vectors", "restore"])
        if step == "vectors":
            enable = "SET TBLPROPERTIES (delta.enableDeletionVectors = true)"
            spark.sql(f"ALTER TABLE {name} {enable}").collect()
        if step in ("delete", "vectors"):
            spark.sql(f"DELETE FROM {name} WHERE id % 5 = {at}").collect()
        elif step == "restore":
            spark.sql(f"RESTORE TABLE {name} TO VERSION AS OF 0").collect()
        else:
            write(step, at)
    frames.append(spark.read.format("delta").load(path))
    frames.append(spark.read.format("delta").option("versionAsOf", 0).load(path))
    return draw.choice(frames)


def check_counts(draw, spark, folder):
    """Against the rows of Spark's own scan, counted in memory. Returns the engine that ran."""
    kinds = {name: draw.choice(COUNTED) for name in "ab"}
    make = draw_history if draw.random() < 0.08 else draw_files
    df = make(draw, spark, kinds, folder / draw.choice(["in", "a b", "a%20b", "é"]))
    try:
        expected = gce.count(df.select("a", "b").toArrow(), "a,b", quiet=True)
    except (PySparkException, Py4JError, gce.errors.InputError):  # Spark's error, or no rows.
        with pytest.raises(gce.errors.GceError):
            gce.count(df, "a,b", quiet=True)
        return "refused"
    with noting(report := {}):
        assert support.as_dicts(gce.count(df, "a,b", quiet=True)) == support.as_dicts(expected)
    return report["counting"]["engine"]


def logged_files(table):
    lines = (
        line for log in table.glob("_delta_log/*.json") for line in log.read_text().splitlines()
    )
    actions = list(map(json.loads, lines))
    removed = {action["remove"]["path"] for action in actions if "remove" in action}
    return [a["add"] for a in actions if "add" in a and a["add"]["path"] not in removed]


def filters_at_bounds(table, columns):
    """For each file and column, conditions that its least and its greatest cell only just meet."""
    found = set()
    for file in logged_files(table):
        rows = pq.ParquetFile(table / unquote(file["path"])).read()
        assert len(rows) == json.loads(file["stats"])["numRecords"] > 0
        for name in columns:
            cells = rows[name].drop_null().combine_chunks().sort()
            if len(cells):
                found |= {f"{name} <= {literal(cells[0])}", f"{name} >= {literal(cells[-1])}"}
            if len(cells) < len(rows):
                found.add(f"{name} IS NULL")
    return sorted(found)


def literal(cell):
    kind = cell.type
    if pa.types.is_timestamp(kind):
        text = cell.cast(pa.timestamp("us")).as_py().isoformat()
        return f"TIMESTAMP '{text}Z'" if kind.tz else f"TIMESTAMP_NTZ '{text}'"
    if pa.types.is_string(kind):
        return f"CAST(X'{cell.as_py().encode().hex()}' AS STRING)"
    if pa.types.is_decimal(kind):
        return f"CAST('{cell.as_py():f}' AS DECIMAL({kind.precision}, {kind.scale}))"
    names = {
        "int8": "tinyint",
        "int16": "smallint",
        "int32": "int",
        "int64": "bigint",
        "bool": "boolean",
    }
    return f"CAST('{cell.as_py()}' AS {names.get(str(kind), str(kind).partition('32')[0])})"


def check_writes(draw, spark, model, folder):
    kinds = {name: draw.choice([*POOLS, "instant", "instant"]) for name in "abcd"}
    by = ["p"] * (draw.random() < 0.4)
    kinds |= {name: draw.choice(PARTITIONS) for name in by}
    steps = [
        {},
        *draw.choice(
            [[]] * 6
            + [
                [{"mode": "append", "run_id": "r"}],
                [{"mode": "overwrite"}],
                [{"replace_where": "id >= 100"}],
            ]
        ),
    ]
    for at, options in enumerate(steps):
        for part in range(draw.randint(1, 2)):
            rows = draw_table(draw, kinds, draw.randint(1, 5), 100 * at + 10 * part)
            rows = rows.append_column("sku", pa.repeat("g0-p0", len(rows)))
            save_parquet(draw, rows, folder / f"in{at}/{part}.parquet")
        df = spark.read.parquet(f"{folder}/in{at}")
        for engine in ("direct", "spark"):
            told = {"write_engine": engine, "partition_by": by, "quiet": True}
            gce.write(df, model, folder / engine, **told, **options)
    ours, theirs = (spark.read.format("delta").load(f"{folder}/{e}") for e in ("direct", "spark"))
    ordered = [name for name in "abcd" if kinds[name] not in ("instants", "raw")]
    conditions = filters_at_bounds(folder / "direct", ordered)
    conditions = draw.sample(conditions, min(len(conditions), 8))
    shown = [F.col(name).cast("string") for name in theirs.columns]
    expected = theirs.select(F.struct(*shown), *map(F.expr, conditions)).collect()
    assert sorted((row[0] for row in expected), key=repr) == sorted(
        (row[0] for row in ours.select(F.struct(*shown)).collect()), key=repr
    )
    for at, condition in enumerate(conditions, 1):
        wanted = sorted(int(row[0][0]) for row in expected if row[at])
        assert (
            sorted(row[0] for row in ours.where(condition).select("id").collect()) == wanted != []
        ), condition


@pytest.fixture(scope="module")
def of_skus(model):
    return model.select("sku")


@expects("is empty", "differ only in case")
@pytest.mark.parametrize("seed", SEEDS)
def test_direct_engines_equal_sparks(spark, of_skus, tmp_path, record_property, seed):
    draw = random.Random(seed)
    with support.setting(spark, "spark.sql.session.timeZone", draw.choice(ZONES)):
        if seed % 8 == 1:
            check_writes(draw, spark, of_skus, tmp_path)
        else:
            record_property("engine", check_counts(draw, spark, tmp_path))
