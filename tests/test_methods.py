import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

import gce_spark as gce
from benchmarks import datasets, quality
from gce_spark.errors import InputError, SettingsError
from tests import support
from tests.support import expects, groups_are_separate, same_bits, stacked, zipf_table

COLUMNS = ["sku", "shop"]
METHODS = ["diffpool", "spectral", "word2vec", "node2vec", "entity"]
GRAPH_METHODS = METHODS[:2]


@pytest.mark.parametrize("method", METHODS)
@expects("change nothing. walks")
def test_spark_and_shuffled_pandas_give_one_model(frame, sales, method):
    options = {"method": method, "label": "y", "dim": 8, "walks": 20}
    model = gce.fit(frame, COLUMNS, **options)
    assert model.id == gce.fit(sales.sample(frac=1, random_state=0), COLUMNS, **options).id
    assert model.id != gce.fit(sales, COLUMNS, seed=1, **options).id
    assert method == "entity" or groups_are_separate(model)


def test_a_new_process_gives_the_same_vectors(sales):
    code = "import gce_spark as g, tests.support as s; print(g.fit(s.sales()[::-1], 'sku,shop').id)"
    assert support.python(code).strip() == gce.fit(sales, COLUMNS).id


def test_tailnums_find_their_carrier():
    rows = datasets.flights()
    truth = quality.usual(rows, "tailnum", "carrier")
    vectors = quality.vectors_of(gce.fit(rows, datasets.FLIGHT_COLUMNS), "tailnum", truth.index)
    assert quality.neighbour_accuracy(vectors, truth.to_numpy()) >= 0.95
    assert quality.neighbour_accuracy(quality.noise(len(truth)), truth.to_numpy()) < 0.15


@pytest.mark.parametrize("method", GRAPH_METHODS)
@pytest.mark.parametrize(
    "columns",
    [
        {"a": "xyz", "b": "pqr"},
        {"a": "xyz", "b": "ppp"},
        {"a": "xxxyyy", "b": "pqrpqr"},
        {"a": "xy", "b": "pq", "c": "kk"},
    ],
)
def test_tiny_graphs_keep_values_apart(method, columns):
    rows = pd.DataFrame({name: list(cells) for name, cells in columns.items()})
    model = gce.fit(rows, list(columns), method=method)
    for name, cells in columns.items():
        vectors = stacked(model.vectors(name)["vector"])
        assert vectors.shape == (len(set(cells)), max(1, len(set(cells)) - 1))
        assert len(np.unique(vectors.round(2), axis=0)) == len(vectors)


@pytest.mark.parametrize("method", GRAPH_METHODS)
def test_twins_are_each_others_neighbours(method):
    rows = zipf_table(0, 3_000, [12, 30, 50])
    rows = pd.concat([rows, rows[rows["c1"] == "5"].assign(c1="twin")])
    model = gce.fit(rows, list(rows.columns), method=method)
    assert [model.neighbors("c1", v, k=1)["value"][0] for v in ("5", "twin")] == ["twin", "5"]


def test_widths(sales):
    def widths(**options):
        slices = gce.fit(sales, COLUMNS, method="spectral", **options).slices
        return [part.stop - part.start for part in slices.values()]

    assert widths() == [29, 11]
    assert widths(pad=True) == [32, 32]
    assert widths(dim="3,SHOP=20") == widths(dim={"sku": 3}) == [3, 11]


def test_refusals(sales):
    with pytest.raises(InputError, match="Every column is constant"):
        gce.fit(sales.assign(sku=1, shop=2), COLUMNS)
    with pytest.raises(InputError, match="no column 'skew'"):
        gce.fit(sales, COLUMNS, dim={"skew": 3})
    with pytest.raises(SettingsError, match="--label"):
        gce.fit(sales, COLUMNS, method="entity")
    with pytest.raises(SettingsError, match="learns from rows"):
        gce.train(gce.count(sales, COLUMNS), method="word2vec")
    with pytest.raises(InputError, match="holds 'ask'"):
        gce.fit(sales.assign(price="ask"), COLUMNS, method="entity", label="y", numeric=["price"])


@expects("is id-like")
def test_entity_does_not_memorise_labels():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(
        {
            "id": range(2_000),
            "kind": random.integers(3, size=2_000),
            "y": random.integers(2, size=2_000),
        }
    )
    model = gce.fit(rows, ["id", "kind"], method="entity", label="y")
    assert cross_val_score(LogisticRegression(), scale(model.lookup(rows)), rows["y"]).mean() < 0.55


@pytest.mark.parametrize("label", ["y", "group", "amount"])
def test_entity_learns_each_kind_of_label(sales, label):
    group = sales["sku"].str[1].astype(int)
    rows = sales.assign(group=group % 3, amount=sales["y"] * 100.5 + sales["id"] / 100)
    model = gce.fit(rows, ["sku"], method="entity", label=label, numeric=["day"], dim=2)
    truth = rows["group" if label == "group" else "y"]
    learned, control = (
        cross_val_score(LogisticRegression(), scale(vectors), truth).mean()
        for vectors in (model.lookup(rows), quality.noise(30)[pd.factorize(rows["sku"])[0], :2])
    )
    assert learned > max(0.85, control + 0.1)


def test_entity_has_one_trained_vector_for_rare_and_unseen(sales):
    rows = sales[:65].assign(sku=["once", *["a", "b"] * 32])
    short, long = (
        gce.fit(
            rows, ["sku"], method="entity", label="y", batch_size=64, epochs=1, learning_rate=rate
        )
        for rate in (1e-9, 0.1)
    )
    rare, unseen = long.lookup([{"sku": "once"}, {"sku": "never"}])
    assert same_bits(rare, unseen)
    assert not np.allclose(unseen, short.lookup([{"sku": "never"}]), atol=0.01)


def test_entity_starts_from_a_graph_model(sales, model):
    tuned = gce.fit(
        sales, COLUMNS, method="entity", label="y", start=model, learning_rate=1e-7, epochs=1
    )
    np.testing.assert_allclose(tuned.lookup(sales), model.lookup(sales), atol=1e-4)
    assert tuned.space_id != model.space_id


def test_spark_samples_are_bounded_and_seeded(frame):
    first, second = (gce.fit(frame, COLUMNS, method="word2vec", sample_rows=100) for _ in range(2))
    assert (first.info["rows"], first.id) == (100, second.id)
