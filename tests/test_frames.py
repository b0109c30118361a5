"""polars and pyarrow frames, selections of columns, and the compact layouts."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark.errors import InputError, SettingsError
from tests import support
from tests.support import expects, read_delta, same_bits, stacked

KINDS = {
    "polars": lambda rows: pl.from_pandas(rows).cast({"shop": pl.Categorical}),
    "table": pa.Table.from_pandas,
    "batch": pa.RecordBatch.from_pandas,
}
OPTIONS = [
    {"method": "spectral", "columns": None},
    {"features": "statistics", "label": "y", "fold_by": "id"},
    {"method": "spectral", "columns": ["sku", "tags"], "weight": "day"},
    {"method": "spectral", "bins": {"id": 4}, "group_by": "day"},
    {"method": "entity", "label": "y", "numeric": "id", "epochs": 1},
]


@pytest.fixture(scope="module")
def rows(sales):
    """With ids that a float would round."""
    big = pd.array([None, *(2**60 + sales["id"][1:] % 3)], "Int64")
    return sales.assign(big=big, tags=[[s, "all"] for s in sales["shop"]])


@pytest.fixture(scope="module")
def both(sales):
    options = {"features": "vectors,statistics", "label": "y", "method": "spectral", "dim": 4}
    return gce.fit(sales, "sku,shop,day", fold_by="id", max_values=29, **options)


@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("kind", KINDS)
@expects("counted before")
def test_every_kind_of_frame_gives_pandas_results(rows, kind, options):
    options = {"columns": ["sku", "shop", "big"], **options}
    given, expected = KINDS[kind](rows), gce.fit(rows, **options)
    model = gce.fit(given, **options)
    assert (model.id, model.info["types"]) == (expected.id, expected.info["types"])
    assert same_bits(model.lookup(given), model.lookup(rows))
    assert gce.drift(given, model).attrs["verdict"] == "keep"
    assert gce.extend(given[:300], model).id == gce.extend(rows[:300], model).id


@pytest.mark.parametrize("layout", ["array", "columns", "flat", "packed", "ids"])
@pytest.mark.parametrize("kind", KINDS)
def test_the_same_kind_comes_back(rows, model, kind, layout):
    given, options = KINDS[kind](rows), {"layout": layout, "model_column": "by", "keep": "big,shop"}
    found, expected = gce.encode(given, model, **options), gce.encode(rows, model, **options)
    assert type(found) is type(given)
    assert found["shop"].equals(given["shop"])
    assert found["big"].equals(given["big"])
    for name in expected.columns[2:]:
        assert np.array_equal(
            np.stack(found[name].to_numpy(**_copying(kind))), np.stack(expected[name])
        )
    assert len(gce.encode(given[:0], model, **options)) == 0


def _copying(kind):
    return {} if kind == "polars" else {"zero_copy_only": False}


def test_polars_is_evaluated_and_a_lazy_frame_refused(sales, model):
    options = {"label": "y", "features": "statistics", "classifiers": "linear", "folds": 2}
    found = (gce.evaluate(r, "sku,shop", **options) for r in (pl.from_pandas(sales), sales))
    assert len({evaluation.verdict for evaluation in found}) == 1
    with pytest.raises(InputError, match="Collect it first"):
        gce.encode(pl.from_pandas(sales).lazy(), model)


def test_a_selection_has_the_same_floats(both, sales, tmp_path):
    both.select(["shop", "SKU"]).save(tmp_path)
    part = gce.load(tmp_path)
    assert (part.columns, part.space_id) == (["shop", "sku"], both.space_id)
    assert list(part.slices)[2:] == ["sku_statistics", "shop_statistics", "sku_x_shop_statistics"]
    places = [both.feature_names.index(name) for name in part.feature_names]
    assert np.array_equal(part.lookup(sales), both.lookup(sales)[:, places])
    whole = stacked(gce.encode(sales, both)["embedding"])
    found = gce.encode(sales.drop(columns="day"), part, cross_fit=True, model_column="by")
    assert np.array_equal(stacked(found["embedding"]), whole[:, places])
    assert set(found["by"]) == {both.id}
    assert "selected from" in gce.inspect(part, html=tmp_path / "page.html")
    assert gce.drift(sales, part).attrs["verdict"] == "keep"


def test_what_a_selection_cannot_do(both, sales):
    with pytest.raises(SettingsError, match="Extend the whole model"):
        gce.extend(sales, both.select("sku"))
    with pytest.raises(SettingsError, match="each once"):
        both.select(["sku", "sku"])
    unfolded = gce.fit(sales, "sku,shop", features="statistics", label="y")
    with pytest.raises(SettingsError, match="rows without 'shop'"):
        gce.encode(sales[["sku", "y"]], unfolded.select("sku"), cross_fit=True)


def test_the_command_selects_by_its_flag_and_not_by_the_fits_key(cli, spark, folder, model, sales):
    model.save("m")
    (folder / "job.yaml").write_text("input: sales.csv\nmodel: m\ncolumns: [sku]\n")
    for table, flags, expected in [
        ("a", [], model),
        ("b", ["--columns=shop"], model.select("shop")),
    ]:
        assert cli("encode", "--config=job.yaml", f"--output=./{table}", *flags).code == 0
        rows = read_delta(spark, folder / table)
        assert same_bits(stacked(rows["embedding"]), expected.lookup(rows))


@pytest.mark.parametrize("engine", ["pandas frame", "arrow", "pandas"])
@pytest.mark.parametrize(
    ("layout", "dtype"), [("packed", "float32"), ("packed", "float16"), ("ids", None)]
)
@expects("as many as were counted")
def test_unpacking_gives_the_floats_back(spark, both, sales, engine, layout, dtype):
    rows = sales.assign(sku=[None, "new", *sales["sku"][2:]], id=sales["id"] + 1_000)
    options = {"layout": layout, "dtype": dtype}
    if engine == "pandas frame":
        found = gce.encode(rows, both, **options)
    else:
        found = gce.encode(
            spark.createDataFrame(rows), both, encode_engine=engine, **options
        ).toPandas()
    expected = both.lookup(rows).astype(dtype or "float32").astype("float32")
    for column in (
        found["embedding"],
        pa.array(found["embedding"])[:600],
        pl.from_arrow(pa.array(found["embedding"])),
    ):
        assert same_bits(both.unpack(column), expected)


def test_ids_outlast_an_extension(sales):
    rows = sales.assign(sku=[None, "once", "new", *sales["sku"][3:]])
    model = gce.fit(rows.drop(2), "sku,shop", method="spectral", min_count=2)
    extended = gce.extend(support.sales(seed=1).replace("g0-p0", "g0-later"), model)
    ids = gce.encode(rows, model, layout="ids")["embedding"]
    assert [row[0] for row in ids[:3]] == [-1, -2, -3]
    assert same_bits(extended.unpack(ids), model.lookup(rows))
    with pytest.raises(InputError, match="an id that this model lacks"):
        model.unpack(gce.encode(rows.assign(sku="g0-later"), extended, layout="ids")["embedding"])


@expects("folds are a hash")
def test_what_the_compact_layouts_refuse(both, model, sales, frame):
    with pytest.raises(SettingsError, match="needs layout 'packed'"):
        gce.encode(sales, model, dtype="float16")
    with pytest.raises(SettingsError, match="cannot hold cross-fitted"):
        gce.encode(sales, both, layout="ids", cross_fit=True)
    large = gce.fit(
        sales.assign(y=sales["id"] * 1e4 + 0.5), "sku", features="statistics", label="y"
    )
    with pytest.raises(SettingsError, match="float16 cannot hold"):
        gce.encode(sales, large, layout="packed", dtype="float16", cross_fit=True)
    for column, message in [
        ([b"abc"], "16 or 32 bytes"),
        ([None], "nulls"),
        (frame["id"], "in memory"),
    ]:
        with pytest.raises(InputError, match=message):
            model.unpack(column)


def test_polars_lists_of_text_as_an_arrow_table():
    rows = pl.DataFrame({"tags": [["a", "b"], ["b", "c"], None, []] * 5, "shop": ["x", "y"] * 10})
    model, table = gce.fit(rows, "tags,shop", method="spectral"), pa.table(rows)
    assert gce.fit(table, "tags,shop", method="spectral").id == model.id
    assert np.array_equal(model.lookup(table), model.lookup(rows))
    assert gce.encode(table, model)["embedding"].to_pylist() == model.lookup(rows).tolist()


def test_polars_with_no_column_kept(sales):
    model = gce.fit(sales, "sku,shop", features="statistics", label="y", fold_by="id")
    found, expected = (
        gce.encode(rows, model, layout="flat", keep=[], cross_fit=True).to_numpy()
        for rows in (pl.from_pandas(sales), sales)
    )
    assert np.array_equal(found, expected)
