"""The join that `export` prints equals `lookup`, in Spark SQL and in DuckDB."""

import datetime as dt
from decimal import Decimal

import duckdb
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from tests.support import expects, same_bits, stacked

pytestmark = expects("without a zone")

NOON = dt.datetime(2026, 3, 1, 12, 0, 0, 500)
TIMES = [NOON, dt.datetime(2026, 3, 1), NOON + dt.timedelta(1), NOON + dt.timedelta(2)]
# Two usual values, a rare one, and one that the model does not see.
VALUES = {
    "it's a `\"text\\ ${x}": pa.array(["a", "", "rare", "new"]),
    "order": pa.array([2**60, 2**60 + 1, 3, 4]),
    "day": pa.array([dt.date(2026, 1, n) for n in (1, 2, 3, 4)]),
    "flag": pa.array([True, False, True, False]),
    "double": pa.array([1.0, 1e-7, 2.5, float("nan")]),
    "float": pa.array([0.1, 3.0, 2.5, 7.0], pa.float32()),
    "decimal": pa.array(map(Decimal, ["1.50", "2", "0.25", "9"]), pa.decimal128(9, 2)),
    "instant": pa.array(TIMES, pa.timestamp("us", "UTC")),
    "clock": pa.array(TIMES, pa.timestamp("us")),
    "price": pa.array([0.1, 5.0, 0.2, 99.0], pa.float32()),
}


def table(places):
    """Each column has its own pattern of the four values and null."""
    columns = {
        name: values.take(pa.array(np.roll(places, at), mask=np.roll(places, at) < 0))
        for at, (name, values) in enumerate(VALUES.items())
    }
    return pa.table({**columns, "id": np.arange(len(places)), "y": np.arange(len(places)) % 2})


COUNTED = table(np.append(np.random.default_rng(0).integers(-1, 2, 200), 2))
LATER = table(np.tile([0, 1, 2, 3, -1], 3))
MODELS = {
    "vectors": {"method": "spectral", "min_count": 2, "dim": 2},
    "statistics": {"features": "statistics", "label": "y", "groups": "order*day,float*clock*flag"},
    "rare": {"features": "statistics", "label": "y", "groups": "order*day", "min_count": 2},
}


@pytest.mark.parametrize("dialect", ["spark", "duckdb"])
@pytest.mark.parametrize("kind", MODELS)
def test_the_join_equals_lookup(spark, tmp_path, kind, dialect):
    model = gce.fit(COUNTED, list(VALUES), bins={"price": [0.1, 4]}, **MODELS[kind])
    sql = gce.export(model, tmp_path / "gce_lookup.parquet", dialect=dialect)
    pq.write_table(LATER, tmp_path / "source_rows.parquet")
    database = duckdb.connect()
    for name in ("gce_lookup", "source_rows"):
        spark.read.parquet(f"{tmp_path}/{name}.parquet").createOrReplaceTempView(name)
        database.register(name, pq.read_table(f"{tmp_path}/{name}.parquet"))
    found = spark.sql(sql).toArrow() if dialect == "spark" else database.sql(sql).to_arrow_table()
    for name, part in model.slices.items():
        vectors = stacked(found.sort_by("id")[f"embedding_{name}"].to_pylist())
        assert same_bits(vectors, model.lookup(LATER)[:, part]), name


def test_what_no_join_can_give_is_named(sales, tmp_path):
    rows = sales.assign(tags=[[sku] for sku in sales["sku"]])
    sql = gce.export(gce.fit(rows, "tags,shop", method="spectral"), tmp_path / "lookup.parquet")
    assert "-- No join gives 'tags', which has arrays" in sql
    assert "AS embedding_shop" in sql


def test_unit_vectors_typed_keys_and_ids(tmp_path):
    model = gce.fit(COUNTED, list(VALUES), **MODELS["vectors"])
    gce.export(model, tmp_path / "lookup.parquet", unit=True, typed=True, with_ids=True)
    found = pq.read_table(tmp_path / "lookup.parquet")
    lengths = [np.linalg.norm(vector) for vector in found["vector"].to_pylist()]
    assert set(np.round(lengths, 5)) <= {0, 1}
    ids = np.stack(gce.encode(LATER, model, layout="ids")["embedding"].to_pylist())
    for at, (name, values) in enumerate(list(VALUES.items())[1:], 1):
        rows = [
            row for row in found.to_pylist() if row["column"] == name and row["kind"] == "value"
        ]
        typed = {
            row["id"]: v
            for row in rows
            for k, v in row.items()
            if k[:6] == "value_" and v is not None
        }
        assert set(typed.values()) == set(values[:2].to_pylist())
        cells = zip(ids[:, at], LATER[name].to_pylist(), strict=True)
        assert all(typed[number] == cell for number, cell in cells if number >= 0)
