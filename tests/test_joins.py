"""The join that `export` prints equals `lookup`, in Spark SQL and in DuckDB."""

import datetime as dt
import unicodedata
from decimal import Decimal

import duckdb
import numpy as np
import pandas as pd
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


@pytest.fixture(params=["spark", "duckdb"])
def join(request, tmp_path):
    """Exports a model, and runs its SQL on an Arrow table with a column `id`."""

    def run(model, rows):
        path = tmp_path / "gce_lookup.parquet"
        sql = gce.export(model, path, dialect=request.param, mode="overwrite")
        pq.write_table(rows, tmp_path / "source_rows.parquet", coerce_timestamps="us")
        if request.param == "spark":
            engine = request.getfixturevalue("spark")
            for name in ("gce_lookup", "source_rows"):
                engine.read.parquet(f"{tmp_path}/{name}.parquet").createOrReplaceTempView(name)
            found = engine.sql(sql).toArrow()
        else:
            engine = duckdb.connect(config={"autoinstall_known_extensions": False})
            engine.sql("SET TimeZone = 'America/St_Johns'")
            engine.register("gce_lookup", pq.read_table(path))
            engine.register("source_rows", rows)
            found = engine.sql(sql).to_arrow_table()
        found = found.sort_by("id")
        return {name: stacked(found[f"embedding_{name}"].to_pylist()) for name in model.slices}

    run.dialect = request.param
    return run


def check_equal(join, model, rows):
    expected = model.lookup(rows)
    for name, floats in join(model, rows).items():
        assert same_bits(floats, expected[:, model.slices[name]]), name


@pytest.mark.parametrize("kind", MODELS)
def test_the_join_equals_lookup(join, kind):
    model = gce.fit(COUNTED, list(VALUES), bins={"price": [0.1, 4]}, **MODELS[kind])
    check_equal(join, model, LATER)


def nfd(*texts):
    return [unicodedata.normalize("NFD", text) for text in texts]


SMALL = np.float32([0.1, -3008141.25, 1e-9, 2**30 + 128])
ISO = ["2026-03-01 12:00:00.000500", "2026-02-28T19:00-0500", "2026-03-02T13:00:00.0005+01:00"]
# Four values that are counted, and the cells that are served.
SPELLINGS = {
    "accents": (
        ["Zürich", "Việt", "서울", "கொடு"],
        [*nfd("Zürich", "Việt", "서울", "கொடு"), "காடு"],
    ),
    "doubles_for_integers": ([4, 0, 2**60, 10**10], [4.0, -0.0, 2.0**60, 1e10, 4.5, np.nan]),
    "points_in_text": (["4", "-5", "042", "1.5"], ["4.0", "-5.00", "042.0", "1.50", "42", "4.0\n"]),
    "integers_for_points": (["4.0", "5.00", "n/a", "7"], [4, 5, 7, 8]),
    "both_counted": (["4", "4.0", "True", "TRUE"], ["4.0", "4", "4.00", "True", "TRUE", "true"]),
    "booleans_in_text": ([True, False, True, None], ["True", "FALSE", "true", "tRue", "1"]),
    "booleans_for_text": (["True", "False", "1", "0"], [True, False]),
    "widened": (SMALL, SMALL.tolist()),
    "widened_in_text": (SMALL, ["0.10000000149011612", "0.10000001", "0.1", "1e-09"]),
    "narrowed": (SMALL.tolist(), SMALL),
    "decimals": ([0.5, 100, 0, -1e-8], list(map(Decimal, ["0.50", "100", "0", "-1e-8", "10"]))),
    "large": ([53902488179.844, 1e10, 2.5, -1e-300], [53902488179.844, 1e10, -1e-300]),
    "infinite": ([np.inf, -np.inf, 1.5, None], np.float32([np.inf, -np.inf, np.nan])),
    "times_in_text": (TIMES, [*ISO, "2026-03-01", "2026-02-30 00:00", "2026-03-01T12:00:00Z"]),
    "times_for_text": ([*ISO, "x"], VALUES["instant"]),
    "midnights": ([dt.date(2026, 3, n) for n in (1, 2, 3, 4)], VALUES["clock"]),
    "padded": (["ab   ", "abcde", "a    ", "b    "], ["ab", "ab   ", "ab ", "abcde"]),
}


def cycled(cells, rows):
    return pa.array(cells).take(np.arange(rows) % len(cells))


@pytest.mark.parametrize("features", ["vectors", "temporal"])
@expects("differ only|saved as text|is unseen")
def test_every_spelling_is_joined_as_it_is_looked_up(join, features):
    places = np.repeat(range(4), [3, 4, 5, 6])  # Each value has a count and a vector of its own.
    counted = {name: pa.array(own).take(places) for name, (own, _) in SPELLINGS.items()}
    served = {name: cycled(own, 6) for name, (_, own) in SPELLINGS.items()}
    options = {"time_column": "day", "groups": "accents*widened"} if features == "temporal" else {}
    model = gce.fit(
        pa.table({**counted, "day": places}),
        list(SPELLINGS),
        features=features,
        **(options or {"method": "spectral", "dim": 3}),
    )
    check_equal(join, model, pa.table({**served, "day": [4] * 6, "id": range(6)}))


def test_what_sql_cannot_spell_is_an_error(join):
    rows = pa.table({"town": ["Việt", "x"], "size": [1, 2], "price": [1.0, 9.0], "id": [0, 1]})
    model = gce.fit(rows, "town,size,price", bins={"price": [4]}, method="spectral")
    half_composed = rows.set_column(0, "town", [["Vi\u00ea\u0323t", "x"]])
    for wrong, message in (
        (rows.set_column(1, "size", [[1e30, 1.0]]), "'size' has a float whose digits"),
        (rows.set_column(2, "price", [["1,5", "2"]]), "'price' has bins"),
        *[(half_composed, "'town' has text that is not in Unicode NFC")]
        * (join.dialect == "spark"),
    ):
        with pytest.raises(Exception, match=message):
            join(model, wrong)
    if join.dialect == "duckdb":
        check_equal(join, model, half_composed)


def test_amounts_with_a_decimal_comma_join_only_as_numbers(join):
    rows = pa.table({"price": ["1,5", "7.459"], "size": [1, 2], "id": [0, 1]})
    model = gce.fit(rows, "price,size", bins={"price": [100]}, method="spectral")
    with pytest.raises(Exception, match="'price' has bins"):
        join(model, rows[1:])
    check_equal(join, model, rows.set_column(0, "price", [[1.5, 7459.0]]))


@pytest.mark.parametrize(
    ("times", "options", "served", "refused"),
    [
        ([1, 2], {}, [3, 3.5, None], [[3, 2], [4]]),
        (
            pd.to_datetime(["2026-03-01", "2026-03-02"]).tz_localize("Asia/Tokyo"),
            {"time_zone": "Asia/Tokyo"},
            pd.to_datetime(["2026-03-02 15:00Z", "2026-03-03 14:59Z", None]),
            [pd.to_datetime(["2026-03-02 14:59Z"]), ["2026-03-03T00:00+10:00"]],
        ),
        (
            ["2026-03-01", "2026-03-02"],
            {},
            ["2026-03-03", "2026-03-03 23:59:59.5"],
            [[dt.date(2026, 3, 2)], ["02/03/2026"]],
        ),
    ],
    ids=["numbers", "instants", "text"],
)
def test_temporal_features_join_only_to_rows_of_their_period(join, times, options, served, refused):
    def rows(at):
        return pa.table({"at": at, "a": ["x"] * len(at), "id": range(len(at))})

    counted = rows(times).append_column("y", [[0, 1]])
    model = gce.fit(counted, "a", features="temporal", label="y", time_column="at", **options)
    check_equal(join, model, rows(served))
    for at in refused:
        with pytest.raises(Exception, match=r"temporal features are those of .* alone"):
            join(model, rows(at))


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
