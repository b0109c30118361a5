import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark._inspect.neighbors import approximate_knn, exact_knn
from gce_spark._model.block import unit_rows
from gce_spark.errors import GceWarning, InputError, SettingsError, StorageError
from tests.support import read_delta
from tests.test_baskets import lines


def quietly(*_):
    pass


@pytest.mark.parametrize(("size", "k"), [(2, 1), (11, 10), (57, 3), (3_001, 10)])
def test_exact_search_equals_a_full_sort(size, k):
    vectors = unit_rows(np.random.default_rng(0).standard_normal((size, 8), np.float32))
    scores = vectors @ vectors.T - 9 * np.eye(size)
    found = exact_knn(vectors, np.arange(size), k, quietly)
    np.testing.assert_allclose(found.scores, -np.sort(-scores)[:, :k], atol=1e-6)
    np.testing.assert_allclose(np.take_along_axis(scores, found.nodes, 1), found.scores, atol=1e-6)


def test_the_index_finds_nearly_all():
    vectors = unit_rows(np.random.default_rng(0).standard_normal((6_000, 32), np.float32))
    exact, found = (
        exact_knn(vectors, np.arange(6_000), 10, quietly),
        approximate_knn(vectors, 10, quietly),
    )
    assert (found.nodes[:, :, None] == exact.nodes[:, None, :]).sum() >= 0.95 * 60_000


def test_the_table_agrees_with_the_model_and_heeds_the_floor(model):
    found = gce.neighbors(model, "sku", k=3)
    assert (list(found.columns), list(found["rank"])) == (
        ["value", "rank", "neighbor", "score"],
        [1, 2, 3] * 30,
    )
    for value, own in found.groupby("value"):
        np.testing.assert_allclose(
            own["score"], model.neighbors("sku", value, 3)["similarity"], atol=1e-6
        )
    frequent = set(model.vectors("sku").query("count >= 21")["value"])
    floored = gce.neighbors(model, "sku", k=99, min_count=21)
    assert set(floored["value"]) == set(floored["neighbor"]) == frequent
    assert gce.neighbors(model, "sku", min_count=10**6).empty


def test_together_is_by_lift():
    rows = lines().dropna(subset="basket")
    held = pd.crosstab(rows["basket"], rows["sku"]).clip(upper=1)
    lift = (held.T @ held) * len(held) / np.outer(held.sum(), held.sum())
    found = gce.neighbors(
        gce.count(rows, "sku", group_by="basket"), "sku", relation="together", k=4
    )
    assert len(found) == 4 * 42
    for value, own in found.groupby("value"):
        np.testing.assert_allclose(own["score"], lift[value].drop(value).nlargest(4))
        np.testing.assert_allclose(own["score"], lift[value][own["neighbor"]])
    with pytest.raises(SettingsError, match="--group-by"):
        gce.neighbors(gce.count(rows, "sku,shop"), "sku", relation="together")


def test_the_command_writes_only_over_its_own_kind(cli, spark, folder, model):
    model.save("m")
    for output in ("./near", "near.parquet"):
        assert cli("neighbors", "m", "--column=sku", "--k=2", f"--output={output}").code == 0
        with pytest.raises(StorageError, match=r"another kind|is not a lookup table"):
            gce.export(model, output, mode="overwrite")
    expected = gce.neighbors(model, "sku", k=2)
    pd.testing.assert_frame_equal(pd.read_parquet("near.parquet"), expected)
    assert len(read_delta(spark, folder / "near")) == 60
    assert "g0-p0" in cli("neighbors", "m", "--column=sku", "--k=1").out


@pytest.mark.parametrize("rank_by", ["lift", "confidence", "count"])
def test_together_has_three_measures_and_ranks_by_one(rank_by):
    rows = lines().dropna(subset="basket")
    held = pd.crosstab(rows["basket"], rows["sku"]).clip(upper=1)
    count = held.T @ held
    expected = {"count": count, "confidence": count / held.sum()}
    expected["lift"] = count * len(held) / np.outer(held.sum(), held.sum())
    found = gce.neighbors(gce.count(rows, "sku", group_by="basket"), "sku", k=4, rank_by=rank_by)
    assert list(found.columns) == ["value", "rank", "neighbor", "score", *expected]
    for value, own in found.groupby("value"):
        np.testing.assert_allclose(own["score"], expected[rank_by][value].drop(value).nlargest(4))
        for name, measure in expected.items():
            np.testing.assert_allclose(own[name], measure[value][own["neighbor"]])


def test_weighted_counts_are_fractions_and_similar_has_no_ranking(model):
    rows = pd.DataFrame({"basket": [1, 1, 2], "sku": list("aba"), "w": [0.5, 0.5, 1.5]})
    found = gce.neighbors(gce.count(rows, "sku", group_by="basket", weight="w"), "sku")
    assert found[["count", "confidence"]].to_numpy().tolist() == [[0.5, 0.25], [0.5, 1]]
    with pytest.raises(SettingsError, match="rank_by has no say"):
        gce.neighbors(model, "sku", rank_by="count")


@pytest.fixture(scope="module")
def groceries():
    rows = pd.DataFrame({"basket": [1, 1, 1], "sku": [1042, 7, 8], "shop": [7, 7, 7]})
    return gce.count(rows, "sku,shop", group_by="basket")


def names_in(table):
    return dict(table[["neighbor", "neighbor_label"]].dropna().to_numpy())


@pytest.mark.parametrize("key", [1042, "1042", 1042.0, "1042.0"])
def test_labels_come_in_many_forms(groceries, tmp_path, key):
    table = pd.DataFrame({"id": [key], "name": ["NA"]})
    table.to_csv(tmp_path / "a.csv", index=False)
    table.to_parquet(tmp_path / "a.parquet")
    for labels in (
        {"SKU": {key: "NA", "007": "not 7", 8: None}},
        {"sku": table.set_index("id")["name"]},
        {"sku": tmp_path / "a.csv"},
        table,
        pa.table({"text": ["NA"], "key": [key]}),
        pd.DataFrame({"column": ["sku", "shop"], "key": [key, 7], "text": ["NA", "a shop"]}),
        tmp_path / "a.csv",
        str(tmp_path / "a.parquet"),
    ):
        assert names_in(gce.neighbors(groceries, "sku", labels=labels)) == {"1042": "NA"}
    assert gce.neighbors(groceries, "sku", labels=table, min_count=9).empty


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ({"skus": {7: "a"}}, "Did you mean 'sku'"),
        ({7: "a"}, r"unknown column.*\{column: \{key: text"),
        ({"sku": {7: "a", "7": "b"}}, "two names, 'a' and 'b'"),
        ({"sku": {7: ["a"]}}, "one piece of valid text"),
        ({"sku": {None: "a"}}, "no key for the text 'a'"),
        (["a"], "cannot be read from a list"),
        (pd.DataFrame(columns=["a", "b", "c"]), "needs two columns"),
        ("names.xlsx", ".csv or .parquet"),
        ("absent.csv", "There is no file"),
        ("ragged.csv", "Cannot read labels from ragged.csv"),
        ("ragged.parquet", "Cannot read labels from ragged.parquet"),
    ],
)
def test_bad_labels_are_explained(groceries, tmp_path, monkeypatch, labels, message):
    monkeypatch.chdir(tmp_path)
    for name in ("ragged.csv", "ragged.parquet"):
        (tmp_path / name).write_text("sku,name\n7,milk, whole\n")
    with pytest.raises((InputError, SettingsError, StorageError), match=message):
        gce.neighbors(groceries, "sku", labels=labels)


def test_labels_that_name_nothing_are_not_ignored(groceries):
    for labels, message in (({"sku": {9: "a"}}, "No key in"), ({"shop": {7: "a"}}, "no names for")):
        with pytest.warns(GceWarning, match=message):
            assert names_in(gce.neighbors(groceries, "sku", labels=labels)) == {}


def test_labels_are_a_flag_and_a_yaml_key(cli, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model.save("m")
    (tmp_path / "day=1").mkdir()
    (tmp_path / "day=1/a.csv").write_text("sku,name\ng0-p0,milk\x1b[2J\n")
    (tmp_path / "a.yaml").write_text('labels: {sku: {g0-p0: "milk\\e[2J"}}')
    for flag in ("--labels=day=1/a.csv", "--labels=sku=day=1/a.csv", "--config=a.yaml"):
        for command in (
            ["neighbors", "m", "--k=1"],
            ["inspect", "m", "--k=30"],
            ["inspect", "m", "--k=30", "--value=g0-p1"],
        ):
            out = cli(*command, "--column=sku", flag).out
            assert (r"milk\x1b[2J" in out, "\x1b" in out) == (True, False)
    near = model.neighbors("sku", "g0-p1", 30, labels={"sku": {"g0-p0": "milk"}})
    assert near.dropna()[["value", "value_label"]].to_numpy().tolist() == [["g0-p0", "milk"]]


def test_any_table_of_neighbours_replaces_any_other(spark, tmp_path, model, groceries):
    labels = spark.createDataFrame([(7, "milk")], "sku long, name string")
    for output in (tmp_path / "near", tmp_path / "near.parquet"):
        gce.neighbors(model, "sku", output=output)
        found = gce.neighbors(groceries, "sku", labels=labels, output=output, mode="overwrite")
        assert names_in(found) == {"7": "milk"}
        gce.neighbors(model, "sku", output=output, mode="overwrite")
    assert list(read_delta(spark, tmp_path / "near").columns) == list(found.columns[:4])
