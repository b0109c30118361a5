"""A value has one key, whichever frame or server it came through."""

import datetime as dt
import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark.errors import GceWarning, InputError, SettingsError, StorageError
from tests.support import expects, keys_by_column, same_bits


def fit(values):
    rows = pd.DataFrame({"a": values, "b": range(len(values))})
    return rows, gce.fit(rows, ["a", "b"], method="spectral")


@pytest.mark.parametrize(
    ("fitted", "served"),
    [
        ([True, False], ["True", "FALSE"]),
        (["True", "False"], [True, False]),
        (np.float32([0.1, 2.7]), np.float32([0.1, 2.7]).tolist()),
        (np.float32([0.1, 2.7]).tolist(), list(np.float32([0.1, 2.7]))),
        ([4, 5], ["4.0", "5.00"]),
        (["4.0", "n/a"], [4, "n/a"]),
        (["ab   ", "abcde"], ["ab", "abcde"]),
        (
            [dt.datetime(2024, 1, 2), dt.datetime(2024, 1, 2, 3, 4, 5)],
            ["2024-01-02T00:00:00.000", "2024-01-02 04:04:05+01:00"],
        ),
    ],
)
@expects("without a zone")
def test_other_spellings_find_the_same_vector(fitted, served):
    rows, model = fit(fitted)
    given = [{"a": a, "b": b} for b, a in enumerate(served)]
    assert same_bits(model.lookup(given), model.lookup(rows))
    assert same_bits(model.lookup(given[:1]), model.lookup(rows[:1]))


@expects("differ only in case")
def test_spellings_that_a_model_has_stay_apart():
    rows, model = fit(["True", "true", "4.0", "4", "042", "a ", "bb"])
    assert len(np.unique(model.lookup(rows)[:, model.slices["a"]], axis=0)) == 7
    zeros, unseen = model.lookup([{"a": a, "b": 0} for a in ("42", "never")])
    assert same_bits(zeros, unseen)


def test_the_padding_of_char_is_no_part_of_a_key(spark):
    spark.sql("CREATE TABLE padded (a CHAR(5), b STRING) USING parquet")
    spark.sql("INSERT INTO padded VALUES ('ab', 'x '), ('abcde', 'y')")
    assert keys_by_column(spark.table("padded")) == {
        "a": {"ab": 1, "abcde": 1},
        "b": {"x ": 1, "y": 1},
    }


def test_times_from_to_pandas_name_the_zone(spark):
    df = spark.sql("SELECT timestamp_seconds(id * 5000) AS t, id FROM range(3)")
    model, local = gce.fit(df, "t,id", method="spectral"), df.toPandas()
    for use in (
        model.lookup,
        lambda rows: model.lookup(rows.to_dict("records")[:1]),
        lambda rows: gce.count(rows, "t,id"),
    ):
        with pytest.warns(GceWarning, match="Asia/Kolkata"):
            use(local)
    with warnings.catch_warnings():
        warnings.simplefilter("error", GceWarning)
        model.lookup(local.assign(t=local["t"].dt.tz_localize("Asia/Kolkata")))


def test_a_wholly_unseen_column_is_pointed_out(model, sales, frame, tmp_path):
    with pytest.warns(GceWarning, match="Every value of column 'sku' is unseen"):
        gce.encode(sales.assign(sku=sales["sku"].str.upper()), model)
    with pytest.warns(GceWarning, match="Every value of column 'sku' is unseen"):
        gce.write(frame.selectExpr("upper(sku) AS sku", "shop"), model, tmp_path / "t")


def test_intervals_are_values():
    bands = pd.cut([1, 5, 9, 9, np.nan], [0, 2, 6, 10])
    rows, model = fit(bands)
    assert list(model.vectors("a")["value"]) == ["(6, 10]", "(0, 2]", "(2, 6]", None]
    assert same_bits(model.lookup(rows.to_dict("records")), model.lookup(rows))


def test_columns_may_be_named_by_numbers(sales):
    rows = pd.DataFrame(sales[["sku", "shop"]].to_numpy())
    model = gce.fit(rows, rows.columns, method="spectral", dim={0: 2, 1: 3})
    assert (len(model.vectors(0)), model.width) == (30, 5)
    assert len(model.neighbors(1, "g0-s0", k=1)) == 1
    assert same_bits(
        model.lookup([{0: "g0-p0", 1: "g0-s0"}]), model.lookup([{"0": "g0-p0", "1": "g0-s0"}])
    )
    assert list(gce.encode(rows, model, keep=[0]).columns) == [0, "embedding"]


def test_counts_extend_a_model_as_their_rows_do(sales):
    model = gce.fit(sales, "sku,shop", method="spectral", min_count=5)
    new = pd.concat([sales, pd.DataFrame({"sku": ["once", *["often"] * 5], "shop": "g0-s0"})])
    extended = gce.extend(gce.count(new, "sku,shop"), model)
    assert (extended.id, extended.sizes["sku"]) == (gce.extend(new, model).id, 31)


def test_every_function_takes_quiet(model, tmp_path):
    model.save(tmp_path)
    assert len(gce.diff(model, gce.load(tmp_path, quiet=True), quiet=True)) == 2
    assert model.id in gce.inspect(model, quiet=True)


def test_text_that_is_not_utf8_is_refused_by_column(spark):
    broken = pa.array([b"a\xc3", b"b"]).view(pa.string())
    with pytest.raises(InputError, match=r"^Column 'a' holds text that is not UTF-8"):
        fit(["x", "\ud800"])
    with pytest.raises(InputError, match=r"^Column 'a' holds"):
        fit(["x", "y"])[1].lookup(pa.table({"a": broken, "b": [1, 2]}))
    for code, engine in (("61FF62", "arrow"), ("61C3", "arrow"), ("61FF62", "explode")):
        df = spark.sql(f"SELECT 'fine' AS a, CAST(X'{code}' AS STRING) AS b")
        with pytest.raises(InputError, match=r"^Column 'b' holds"):
            gce.count(df, "a,b", count_engine=engine)


def test_control_characters_never_reach_the_terminal(cli, tmp_path):
    rows = pd.DataFrame({"a\x1b[2J": ["\x1b]0;owned\x07", "\x9b31m"], "b": [1, 2]})
    model = gce.fit(rows, list(rows.columns), method="spectral")
    model.save(tmp_path)
    shown = cli("inspect", tmp_path, "--column", "a\x1b[2J").out + gce.inspect(model)
    shown += cli("inspect", tmp_path, "--column", "absent").err
    assert not set(shown) & set("\x1b\x07\x9b")
    assert r"\x1b]0;owned\x07" in shown


@pytest.mark.parametrize("dim", [0, "a=0", "8,a=99999", {"a": -1}])
def test_a_bad_dim_gets_the_allowed_range(sales, dim):
    with pytest.raises(SettingsError, match="from 1 to 1,024"):
        gce.fit(sales, "sku,shop", dim=dim)


@pytest.mark.parametrize("depth", [900, 100_000])
def test_deep_manifests_and_configs_are_refused(model, cli, tmp_path, depth):
    model.save(tmp_path)
    nest = "[" * depth + "]" * depth
    text = (tmp_path / "manifest.json").read_text()
    (tmp_path / "manifest.json").write_text(f'{{"deep": {nest},{text[1:]}')
    with pytest.raises(StorageError, match="limit of 100 levels"):
        gce.load(tmp_path)
    (tmp_path / "job.yaml").write_text(f"columns: {nest}")
    assert "past the limit" in cli("fit", "--config", tmp_path / "job.yaml").err
