"""Groups, arrays, weights and bins, against counts made by hand."""

from collections import Counter, defaultdict
from itertools import combinations

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import gce_spark as gce
from gce_spark._api.counts import counts_record
from gce_spark._learn.graph.weights import build_graph
from gce_spark._values import row_format
from gce_spark._workers import counting
from gce_spark.errors import GceWarning, InputError, SettingsError
from tests import support
from tests.support import expects, groups_are_separate, read_delta, same_bits, stacked
from tests.typed_tables import to_spark


def lines(baskets=300, seed=0):
    """Each basket is of one of six aisles, bar a stray product. A few lines have no basket."""
    random = np.random.default_rng(seed)
    basket = np.repeat(np.arange(baskets), random.integers(1, 9, baskets))
    aisle = np.where(
        random.random(len(basket)) < 0.1, random.integers(6, size=len(basket)), basket % 6
    )
    rows = pd.DataFrame(
        {
            "id": np.arange(len(basket)),
            "basket": pd.array(basket, "Int64"),
            "sku": [
                f"g{a}-p{p}"
                for a, p in zip(aisle, random.integers(7, size=len(basket)), strict=True)
            ],
            "shop": basket % 4,
            "amount": random.integers(0, 9, len(basket)) / 4,
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(basket // 100 * 10, "D"),
            "tags": [
                [f"t{t}" for t in random.integers(9, size=n)]
                for n in random.integers(4, size=len(basket))
            ],
            "price": random.lognormal(size=len(basket)).round(2),
        }
    )
    rows.loc[::50, ["basket", "price"]] = None
    return rows.assign(day=rows["day"].dt.date)


@pytest.fixture(scope="module")
def rows():
    return lines()


@pytest.fixture(scope="module")
def on_spark(spark, rows, tmp_path_factory):
    table = pa.Table.from_pandas(rows.sample(frac=1, random_state=0), preserve_index=False)
    return to_spark(spark, table, tmp_path_factory.mktemp("lines"))


def by_hand(rows, columns, grouped, weights):
    units = defaultdict(dict)
    for row, weight in zip(rows.to_dict("records"), weights, strict=True):
        unit = units[
            ("basket", row["basket"]) if grouped and pd.notna(row["basket"]) else row["id"]
        ]
        for name in columns:
            for value in (row[name] or [None]) if name == "tags" else [str(row[name])]:
                unit[name, value] = max(unit.get((name, value), 0), weight)
    found = Counter()
    for unit in units.values():
        for nodes in (*combinations(unit, 1), *combinations(unit, 2)):
            found[frozenset(nodes)] += min(map(unit.get, nodes))
    return +found


CASES = {
    "baskets": (["sku"], {"group_by": "basket"}),
    "arrays": (["shop", "tags"], {}),
    "weights": (["sku", "shop"], {"weight": "amount"}),
    "all at once": (
        ["sku", "tags"],
        {"group_by": "basket", "weight": "amount", "time_column": "day", "half_life": 10},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_counts_equal_those_made_by_hand(rows, on_spark, tmp_path, case):
    columns, options = CASES[case]
    weights = rows["amount"] if "weight" in options else np.ones(len(rows))
    if "half_life" in options:
        weights = weights * 0.5 ** (
            (rows["day"].max() - rows["day"]).map(lambda age: age.days) / 10
        )
    expected = by_hand(rows, columns, "group_by" in options, weights)
    gce.count(on_spark, columns, **options).save(tmp_path)
    counts = gce.load(tmp_path)
    assert counts.id == gce.count(rows, columns, **options).id
    assert {nodes: counts.pair(*(2 * list(nodes))[:2]) for nodes in expected} == expected
    assert (counts.n_pairs, counts.rows) == (sum(len(nodes) == 2 for nodes in expected), len(rows))


def test_a_group_may_span_batches(rows, monkeypatch):
    monkeypatch.setattr(row_format, "_BYTES_AT_ONCE", 1)
    rows = rows.dropna(subset="basket")
    counts = counts_record(gce.count(rows, "sku", group_by="basket"))
    joined = [
        f"{sku}".encode() + row_format.SEPARATOR + f"{basket}".encode()
        for sku, basket in rows[["sku", "basket"]].to_numpy()
    ]
    batches = [
        pa.record_batch([pa.array(joined[at : at + 3])], ["row"]) for at in range(0, len(joined), 3)
    ]
    of_two = row_format.RowFormat(("sku", "basket"), ("string", "long"))
    dealt = counting.shard_baskets(
        batches, of_two, counts.vocabularies, counts.basket_spec, 1, False
    )
    _, sent, _ = counting.reduce_pairs(dealt, None, None, 42, counts.basket_spec)
    found = counting.read_result(sent["pairs"][0].as_buffer())
    assert np.array_equal(found, counts.pairs)


@expects("is id-like")
def test_a_bot_is_capped_and_pruning_is_the_same_everywhere(spark):
    bot = pd.DataFrame({"basket": [0] * 3_000 + [1, 1], "sku": [*range(3_000), 1, 2]})
    counts = gce.count(bot, "sku", group_by="basket", max_group_size=40)
    assert (counts.n_pairs, counts.pair(("sku", 7), ("sku", 7))) == (40 * 39 // 2 + 1, 1)
    options = {"group_by": "basket", "max_group_size": 200, "max_pairs": 9_000}
    with pytest.warns(GceWarning, match="dropped"):
        assert (
            gce.count(spark.createDataFrame(bot), "sku", **options).id
            == gce.count(bot, "sku", **options).id
        )


def test_daily_counts_fade_and_add_up(rows):
    columns, options = CASES["all at once"]
    days = [gce.count(day, columns, **options) for _, day in rows.groupby("day")]
    whole = gce.count(rows, columns, **options)
    assert gce.train(days, method="spectral").id == gce.train(whole, method="spectral").id
    with pytest.raises(InputError, match="the same group_by"):
        gce.train([whole, gce.count(rows, columns)], method="spectral")


@pytest.mark.parametrize("method", ["diffpool", "spectral"])
def test_one_column_of_baskets_finds_the_aisles_and_can_be_extended(method):
    rows = lines(1_500)
    base = gce.fit(rows[rows["sku"] != "g3-p0"], ["sku"], group_by="basket", method=method, dim=8)
    assert groups_are_separate(base)
    assert gce.extend(rows, base).neighbors("sku", "g3-p0", k=1)["value"][0].startswith("g3")


def test_an_array_gets_the_mean_of_its_vectors_on_every_path(rows, on_spark, spark, tmp_path):
    gce.fit(rows[:40], "sku,tags", method="spectral", bins={"price": 4}).save(tmp_path / "m")
    model = gce.load(tmp_path / "m")
    expected, part = model.lookup(rows), model.slices["tags"]
    vectors = model.vectors("tags").set_index("value")["vector"]
    means = [
        np.mean([vectors[tag] for tag in tags], axis=0) if tags else vectors.iloc[-1]
        for tags in rows["tags"]
    ]
    np.testing.assert_allclose(expected[:, part], stacked(means), atol=1e-6)
    records = rows.to_dict("records")
    assert same_bits(model.lookup(pa.Table.from_pandas(rows)), expected)
    assert same_bits(np.vstack([model.lookup([record]) for record in records[:60]]), expected[:60])
    gce.write(on_spark, model, tmp_path / "t", keep="id")
    assert same_bits(
        stacked(read_delta(spark, tmp_path / "t").sort_values("id")["embedding"]), expected
    )


@pytest.mark.parametrize(
    "options", [{"method": "spectral"}, {"features": "statistics", "label": "shop"}]
)
def test_bins_hold_equal_shares_and_take_any_number(rows, on_spark, options):
    model = gce.fit(on_spark, "sku", bins="price=4", **options)
    assert model.id == gce.fit(rows, "sku", bins={"price": 4}, **options).id
    assert model.sizes["price"] == 5
    prices = rows["price"].dropna()
    found = model.lookup([{"sku": "g0-p0", "price": p} for p in (*prices, -1e9, "1e9")])
    _, which, sizes = np.unique(found, axis=0, return_inverse=True, return_counts=True)
    assert (len(sizes), np.ptp(sizes) < 30) == (4, True)
    assert which.ravel()[-2:].tolist() == which.ravel()[[prices.argmin(), prices.argmax()]].tolist()
    assert gce.extend(rows.assign(price=rows["price"] * 2), model).sizes == model.sizes


@expects("merely repeats")
def test_a_repeated_column_is_reported_and_does_not_drown_the_rest(sales):
    named, columns = sales.assign(name=sales["sku"].str[::-1]), "sku,shop,name"
    with pytest.warns(GceWarning, match="'name' merely repeats 'sku'"):
        model = gce.fit(named, columns, dim=8)  # Six groups span five directions.
    assert groups_are_separate(model)
    graph = build_graph(counts_record(gce.count(named, columns)), "lift", 0)
    edges = [graph.matrix[a, b].count_nonzero() for a, b in combinations(graph.spans, 2)]
    assert edges == [60, 0, 60]  # None join sku to name.


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        (
            {"amount": -1},
            {"weight": "amount"},
            InputError,
            "'amount' must be finite and not negative",
        ),
        ({"amount": np.inf}, {"weight": "amount"}, InputError, "holds inf"),
        ({}, {"weight": "price"}, InputError, "a missing cell"),
        ({"amount": 1e15}, {"weight": "amount"}, InputError, "Scale them down"),
        ({"amount": 0}, {"weight": "amount"}, InputError, "weight of 0"),
        ({}, {"half_life": 3}, SettingsError, "go together"),
        (
            {},
            {"group_by": "basket", "method": "word2vec"},
            SettingsError,
            "word2vec cannot use group_by",
        ),
        (
            {},
            {"weight": "amount", "features": "statistics", "label": "day"},
            SettingsError,
            "cannot use weight",
        ),
        ({"price": "ask"}, {"bins": "price=4"}, InputError, "holds 'ask'"),
    ],
)
@expects("change nothing")
def test_refusals(rows, change, options, error, message):
    with pytest.raises(error, match=message):
        gce.fit(rows.assign(**change), "sku,shop", **{"method": "spectral", **options})


def test_numeric_columns_that_a_method_ignores_get_a_warning(rows):
    with pytest.warns(GceWarning, match="--bins"):
        gce.fit(rows, "sku,shop", numeric="price", method="spectral")


def test_a_model_of_summed_counts_remembers_its_groups(rows):
    old = rows[rows["sku"] != "g3-p0"]
    days = [gce.count(day, "sku", group_by="basket") for _, day in old.groupby("day")]
    assert gce.extend(rows, gce.train(days, method="spectral")).sizes == {"sku": 42}


def test_a_time_column_that_is_meant_for_evaluate_stops_no_count(rows):
    with pytest.warns(GceWarning, match="Without half_life"):
        assert gce.count(rows, "sku,shop", time_column="day").id == gce.count(rows, "sku,shop").id


@pytest.mark.parametrize("dtype", ["category", "string", "set"])
def test_baskets_as_pandas_makes_them(sales, dtype):
    baskets = sales["id"] // 3
    expected = sales["sku"].groupby(baskets).unique().map(list).to_frame()
    if dtype == "set":
        made = sales["sku"].groupby(baskets).agg(set)
    else:
        made = sales["sku"].astype(dtype).groupby(baskets).unique()
    assert gce.count(made.to_frame(), "sku").id == gce.count(expected, "sku").id


@pytest.mark.parametrize("method", ["spectral", "diffpool"])
def test_values_that_only_occur_alone_have_no_neighbours(sales, method):
    alone = pd.DataFrame({"sku": list("xyz") * 5, "shop": list(map(str, range(15)))})
    model = gce.fit(pd.concat([sales, alone]), "sku", group_by="shop", method=method, dim=8)
    found = gce.neighbors(model, "sku", k=4)
    assert not {*found["value"], *found["neighbor"]} & set("xyz")
    assert (len(found), len(model.neighbors("sku", "x"))) == (120, 0)


@expects("Pruning to max_pairs")
@pytest.mark.parametrize("seed", range(4))
def test_pairs_that_are_counted_in_bands_are_the_same(monkeypatch, seed):
    rows = support.zipf_table(seed, 3_000, [400, 300, 40]).assign(weight=np.arange(3_000) % 3)
    options = [{}, {"group_by": "c2"}, {"group_by": "c2", "weight": "weight"}, {"weight": "weight"}]
    expected = gce.count(rows, "c0,c1", max_pairs=100 + 150 * seed, **options[seed])
    monkeypatch.setattr("gce_spark._counts.pairs._ROOM", 10)
    found = gce.count(rows, "c0,c1", max_pairs=100 + 150 * seed, **options[seed])
    assert (found.id, found.dropped_share) == (expected.id, expected.dropped_share)
