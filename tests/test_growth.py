"""Extensions add up: counts stay current, and a rare value waits for its vector."""

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark._api.loading import open_model
from gce_spark._features.vectors import growth
from gce_spark.errors import StorageError
from tests import support
from tests.support import expects

COLUMNS = ["sku", "shop"]


@pytest.fixture(scope="module")
def base():
    rows = support.sales(3_000)
    rows.loc[0, "sku"] = "once"
    return gce.fit(rows, COLUMNS, method="spectral", dim=8, min_count=3)


def day(number, *more):
    """Ordinary rows, and one sale of the slow seller."""
    extra = pd.DataFrame([("g2-slow", "g2-s0"), *more], columns=COLUMNS)
    return pd.concat([support.sales(200, seed=number)[COLUMNS], extra], ignore_index=True)


def counts_of(model):
    found = model.vectors("sku")
    return dict(zip(found["value"].fillna(found["kind"]), found["count"], strict=True))


@pytest.mark.parametrize("given", ["rows", "counts", "folders"])
def test_a_slow_seller_gets_its_vector_on_the_day_that_it_has_sold_enough(base, tmp_path, given):
    base.save(tmp_path / "m")
    has_vector = []
    for number in (1, 2, 2, 1, 3):  # With a retry, and a rerun of an earlier day.
        rows = day(number) if given == "rows" else gce.count(day(number), COLUMNS)
        if given == "folders":
            rows.save(tmp_path / str(number))
            rows = [tmp_path / str(number)]
        model = gce.extend(rows, tmp_path / "m")
        model.save(tmp_path / "m", overwrite=True)
        has_vector.append("g2-slow" in counts_of(model))
    assert has_vector == [False] * 4 + [True]
    assert model.neighbors("sku", "g2-slow", k=1)["value"][0].startswith("g2")
    assert counts_of(model) == counts_of(gce.extend(pd.concat(map(day, (1, 2, 3))), base))
    assert sum(counts_of(model).values()) == 3_000 + 3 * 201
    assert len(gce.history(tmp_path / "m")) == 4


def test_a_value_is_placed_by_all_the_company_that_it_has_kept(base):
    model = gce.extend(day(1, ("g4-new", "g4-s0"), ("g4-new", "g4-s1")), base)
    model = gce.extend(day(2, ("g4-new", "a shop that is new too")), model)
    assert model.neighbors("sku", "g4-new", k=1)["value"][0].startswith("g4")


def test_the_rows_of_the_fit_are_not_counted_again(sales):
    for features in ("vectors", "vectors,statistics"):
        options = {"method": "spectral", "min_count": 18, "label": "y", "features": features}
        model = gce.fit(sales, COLUMNS, **options)
        assert gce.extend(sales, model) is model


def test_the_values_seen_longest_ago_are_forgotten_first(base, monkeypatch):
    monkeypatch.setattr(growth, "REMEMBERED", 3)
    model = base
    for number in (1, 2):
        model = gce.extend(day(number, (f"a{number}", "g0-s0"), (f"b{number}", "g0-s0")), model)
    backlog = open_model(model).pending[0]
    waiting = dict(zip(backlog.values.to_pylist(), backlog.counts, strict=True))
    assert waiting == {"g2-slow": 2, "a2": 1, "b2": 1}


@expects("folds are a hash")
def test_statistics_alone_grow_too(sales):
    model = gce.fit(sales, "sku", features="statistics", label="y", min_count=2)
    sizes = []
    for number in (1, 2):
        model = gce.extend(day(number).assign(y=lambda rows: rows.index % 2), model)
        sizes.append(model.sizes["sku"])
    assert sizes == [31, 31]  # It was seen once in the fit, too.


def test_waiting_values_are_never_dropped_by_a_save(tmp_path):
    rows = support.sales().assign(y=lambda rows: rows["id"] % 2)
    model = gce.fit(rows, COLUMNS, method="spectral", min_count=3)
    model.save(tmp_path)
    with pytest.raises(StorageError, match="different model"):
        gce.extend(day(1), model).save(tmp_path)


def test_a_wide_table_places_a_value_by_the_columns_that_know_of_it():
    random = np.random.default_rng(0)
    rows = pd.DataFrame(random.integers(4, size=(3_000, 60))).add_prefix("noise")
    rows = rows.join(support.sales(3_000)[COLUMNS])
    is_new = rows["sku"].str.endswith("p4")
    model = gce.extend(rows, gce.fit(rows[~is_new], list(rows), method="spectral", dim=8))
    nearest = [model.neighbors("sku", f"g{g}-p4", k=1)["value"][0][:2] for g in range(6)]
    assert nearest == [f"g{g}" for g in range(6)]


def test_the_command_takes_counts(cli, base, tmp_path):
    base.save(tmp_path / "m")
    for number in (1, 2, 3):
        gce.count(day(number), COLUMNS).save(tmp_path / str(number))
    counts = [f"--counts={tmp_path}/{number}" for number in (1, 2, 3)]
    models = [f"--base={tmp_path}/m", f"--model={tmp_path}/new"]
    assert "sku 1, shop 0" in cli("extend", *counts, *models).out
    assert "INPUT or --counts" in cli("extend", "rows.csv", *counts, *models).err
    assert "needs INPUT" in cli("extend", *models).err


def test_aligned_fits_differ_only_where_the_rows_do():
    rows = support.sales(6_000)
    later = support.sales(6_000, seed=1)
    later.loc[later["sku"] == "g0-p0", "shop"] = "g3-s0"
    a, b = (gce.fit(r, COLUMNS, method="spectral", dim=6) for r in (rows, later))
    plain, aligned = gce.diff(a, b).iloc[0], gce.diff(a, b, align=True).iloc[0]
    assert aligned["mean_cosine"] > 0.9 > plain["mean_cosine"]
    assert aligned["moved_examples"][0] == "g0-p0"
    assert gce.diff(a, a, align=True)["changed"].sum() == 0
