import json
import re

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import jensenshannon

import gce_spark as gce
from benchmarks import datasets
from tests import support
from tests.support import expects
from tests.test_page import Page

FLIGHT_COLUMNS = ["carrier", "tailnum", "origin", "dest", "flight", "hour"]


@pytest.fixture(scope="module")
def flights():
    """A model of a random third of the flights, and another tenth."""
    rows = datasets.flights()[FLIGHT_COLUMNS].sample(130_000, random_state=0)
    return gce.fit(rows[:100_000], FLIGHT_COLUMNS, method="spectral"), rows[100_000:]


def named(table):
    return list(table.query("verdict != 'keep'")["column"])


@pytest.mark.parametrize("rows", [300, 30_000])
def test_a_random_split_is_quiet(flights, rows):
    model, later = flights
    table = gce.drift(later[:rows], model)
    assert (named(table), table.attrs["verdict"]) == ([], "keep")


@pytest.mark.parametrize("change", ["shuffled", "relabelled", "replaced"])
@pytest.mark.parametrize("column", FLIGHT_COLUMNS)
def test_the_column_that_changed_is_named(flights, column, change):
    model, later = flights
    cells, values = later[column], later[column].dropna().unique()
    changed = {
        "shuffled": lambda: np.random.default_rng(0).permutation(cells),
        "relabelled": lambda: cells.map(dict(zip(values, np.roll(values, 1), strict=True))),
        "replaced": lambda: "new " + cells.astype(str),
    }[change]()
    table = gce.drift(later.assign(**{column: changed}), model)
    assert (named(table), table.attrs["verdict"]) == ([column], "refit")


def test_the_figures_are_what_they_say(frame, sales, model):
    later = support.sales(seed=1)
    later.loc[:29, "sku"], later.loc[30:35, "sku"] = "new", None
    table = gce.drift(later, model)
    both = pd.concat([r["sku"].fillna("?").value_counts() for r in (sales, later)], axis=1).fillna(
        0
    )
    assert list(table["unseen"]) == [0.05, 0]
    assert table["distance"][0] == pytest.approx(jensenshannon(*both.T.to_numpy(), base=2))
    assert list(table["verdict"]) == ["extend", "keep"]
    pd.testing.assert_frame_equal(gce.drift(gce.count(later, "sku,shop"), model), table)
    assert list(gce.drift(frame, model)["distance"]) == [0, 0]
    assert list(gce.drift(frame.select("shop"), model.select("shop"))["distance"]) == [0]


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_label_rates(task):
    options = {"features": "statistics", "label": "y", "task": task}
    model, later = gce.fit(support.sales(3_000), "sku,day", **options), support.sales(3_000, seed=1)
    assert named(gce.drift(later, model)) == []
    assert named(gce.drift(later.assign(y=1 - later["y"]), model)) == ["sku"]
    assert gce.drift(later.drop(columns="y"), model)["label_shift"].isna().all()


def test_statistics_are_extended_where_vectors_are_refitted(sales, model):
    later = support.sales(seed=1).assign(sku="g0-p0", shop="new", y=1)
    assert gce.drift(later, model).attrs["verdict"] == "refit"
    options = {"features": "statistics", "label": "y"}
    assert (
        list(gce.drift(later, gce.fit(sales, "sku,shop", **options))["verdict"]) == ["extend"] * 2
    )
    binned = gce.fit(sales, "sku", bins={"id": 4}, **options)
    assert list(gce.drift(later.assign(id=0), binned)["verdict"]) == ["extend", "refit"]


def test_a_column_of_new_values_is_not_blamed_on_spelling(sales):
    model = gce.fit(sales, "sku,day", method="spectral")
    with pytest.warns(gce.errors.GceWarning, match="'day' is unseen. If they are new values"):
        model.lookup(sales.assign(day=5))


def test_a_rare_class_that_vanishes():
    def rows(seed, size):
        return support.sales(size, seed=seed).assign(y=lambda found: found["id"] % 20 == 0)

    model = gce.fit(rows(0, 4_000), "sku,shop", features="statistics", label="y")
    assert gce.drift(rows(1, 400), model).attrs["verdict"] == "keep"
    table = gce.drift(rows(1, 400).assign(y=False), model)
    assert table.attrs["verdict"] == "extend"
    assert table.attrs["reasons"] == ["The share of class 'true' has gone from 5.0% to 0.0%."]


@expects("folds are a hash")
def test_a_label_shift_within_chance_is_shown_as_uncertain(cli, tmp_path):
    options = {"features": "statistics", "label": "y"}
    gce.fit(support.sales(3_000), "shop", **options).save(tmp_path / "m")
    later = support.sales(100, seed=1)
    counts = gce.count(
        later.assign(y=later["y"].mask(later.index < 12, 1 - later["y"])), "shop", **options
    )
    counts.save(tmp_path / "c")
    (found,) = gce.drift(counts, tmp_path / "m").to_dict("records")
    assert (found["label_shift"] > 0.1, found["label_shift_uncertain"]) == (True, True)
    done = cli(
        "drift", f"--counts={tmp_path}/c", f"--model={tmp_path}/m", f"--html={tmp_path}/d.html"
    )
    assert f"{found['label_shift']:.3f} (uncertain)" in done.out
    assert "(uncertain)" in (tmp_path / "d.html").read_text()


def test_the_command_and_its_page(cli, model, tmp_path):
    later = support.sales(seed=1)
    later.loc[:99, "sku"] = "g0-p0"
    later["shop"] = later["shop"].mask(later.index < 60, "<b>")
    model.save(tmp_path / "m")
    gce.count(later, "sku,shop").save(tmp_path / "c")
    command = ["drift", f"--counts={tmp_path}/c", f"--model={tmp_path}/m"]
    done = cli(*command, f"--html={tmp_path}/d.html")
    assert (done.code, "verdict         extend" in done.out) == (0, True)
    assert "Verdict: extend" in (tmp_path / "d.html").read_text()
    failed = cli(*command, "--max-distance=0.1", f"--report={tmp_path}/r.json")
    assert (failed.code, "In 'sku', the values' frequencies" in failed.err) == (3, True)
    assert json.loads((tmp_path / "r.json").read_text())["verdict"] == "refit"
    assert cli(*command, "--fail-on=extend").code == 3
    assert cli(*command, "--max-distance=0.1", "--fail-on=never").code == 0


def test_values_stay_text_on_the_page(sales, tmp_path):
    rows = sales.replace("g0-p0", "<script>")
    model = gce.fit(rows, "sku,shop", method="spectral")
    gce.drift(rows.query("sku != '<script>'"), model, html=tmp_path / "d.html")
    page = (tmp_path / "d.html").read_text()
    assert ("&lt;script&gt;" in page, "<script>" in page) == (True, False)


def test_baskets_whose_members_no_longer_belong_together(tmp_path):
    def baskets(seed):
        rows = support.sales(9_000, seed=seed)
        return rows.assign(basket=rows["shop"] + (rows.groupby("shop").cumcount() // 3).astype(str))

    model, later = gce.fit(baskets(0), "sku", group_by="basket", method="spectral"), baskets(1)
    assert named(gce.drift(later, model)) == []
    mixed = later.assign(basket=later["id"] // 3)
    assert named(gce.drift(mixed, model, html=tmp_path / "d.html")) == ["sku"]
    assert "co-occurrences broke" in (tmp_path / "d.html").read_text()


def test_the_page_names_the_values_behind_each_verdict(tmp_path):
    rows = pd.DataFrame({"a": np.arange(2_000) % 4, "id": range(2_000)})
    rows = rows.assign(b=rows["a"] % 2, y=rows["a"] // 2)
    model = gce.fit(
        rows, "a,b", features="vectors,statistics", method="spectral", label="y", fold_by="id"
    )
    later = rows.assign(
        a=rows["a"].replace(3, 9), b=1 - rows["b"], y=rows["y"].mask(rows["a"] == 0, 1)
    )
    labels = {"a": {0: "<b>", 3: "gone", 9.0: "fresh"}, "b": {0: "even", 1: "odd"}}
    gce.drift(later, model, html=tmp_path / "d.html", labels=labels)
    words = Page((tmp_path / "d.html").read_text("utf-8")).words
    assert "Unseen values value rows share fresh 9 500 25.00%" in words
    assert "share changed most value then now gone 3 25.00% 0.00%" in words
    assert "rows then rows now <b> 0 0.0% 100.0% 500 500" in words
    assert re.search(r"lost partner .*<b> 0 0% b even 0 100.0% 0.0%", words)
    with pytest.warns(gce.errors.GceWarning, match="Add --html"):
        gce.drift(later, model, labels=labels)
