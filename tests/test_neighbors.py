import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark._inspect.neighbors import approximate_knn, exact_knn
from gce_spark._model.block import unit_rows
from gce_spark.errors import SettingsError, StorageError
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
