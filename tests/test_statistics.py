"""Label statistics, against the formulas worked out plainly."""

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark._api.model import model_record
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import folds_of, row_hashes
from gce_spark.errors import DataCheckError, GceWarning, InputError, SettingsError
from tests.support import read_delta, same_bits, stacked, zipf_table

COLUMNS = ["c0", "c1", "c2"]
LABELS = ["flag", "kind", "amount"]


def table(rows=1_500, seed=0):
    """Every label depends on c1, and on c0 and c1 together. Some cells and labels are missing."""
    random, found = np.random.default_rng(seed), zipf_table(seed, rows, [3, 12, 30])
    a, b = found["c0"].astype(int), found["c1"].astype(int)
    amount = b % 3 + 2 * ((a + b) % 2) + random.normal(size=rows)
    found = found.assign(
        id=np.arange(rows),
        amount=amount,
        flag=(amount > 2).astype(object),
        kind=pd.cut(amount, [-9, 1, 3, 9], labels=["low", "mid", "high"]).astype(object),
    )
    found.loc[::17, "c2"] = None
    found.loc[::23, LABELS] = None
    return found


def fit(df, label="flag", columns=COLUMNS, **options):
    return gce.fit(
        df, columns, label=label, **{"features": ["statistics"], "fold_by": "id", **options}
    )


def crossed(rows, model):
    return gce.encode(rows, model, cross_fit=True, layout="flat", keep=[]).to_numpy()


def folds(rows):
    return folds_of(row_hashes(pandas_cells(rows, ["id"])))


@pytest.fixture(scope="module")
def rows():
    return table()


@pytest.fixture(scope="module")
def on_spark(spark, rows, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labelled")
    for part in range(3):
        rows[part::3].to_parquet(folder / f"{part}.parquet", index=False)
    return gce.read(folder, spark=spark)


def plainly(rows, group, y, as_logit):
    """The served and the cross-fitted rate of every row."""
    cells = rows[group].fillna("?").agg("|".join, axis=1)
    frame = pd.DataFrame({"cell": cells, "fold": folds(rows), "y": y, "off": (y - y.mean()) ** 2})
    p, by_cell = y.mean(), frame.groupby("cell")
    n, s = by_cell["y"].count(), by_cell["y"].sum()
    tau = (((s - n * p) ** 2 - by_cell["off"].sum()) / n)[n >= 2].sum() / (n - 1)[n >= 2].sum()
    m = np.clip(y.var(ddof=0) / tau - 1, 1, 1_000) if tau > 0 else 1_000
    own = frame.groupby(["cell", "fold"])["y"]
    n, s = n[cells].to_numpy(), s[cells].to_numpy()
    rates = (
        (s + m * p) / (n + m),
        (s - own.transform("sum") + m * p) / (n - own.transform("count") + m),
    )
    return [np.log(q / (1 - q)) if as_logit else q for q in rates], by_cell["y"].transform("size")


@pytest.mark.parametrize("label", LABELS)
def test_rates_and_counts_follow_their_formulas(rows, label):
    model = fit(rows, label)
    served, fitted = (
        pd.DataFrame(x, columns=model.feature_names)
        for x in (model.lookup(rows), crossed(rows, model))
    )
    y, end = rows[label].astype(float) if label != "kind" else None, "rate"
    if label == "kind":  # Its classes are high, low and mid.
        y, end = (rows[label] == "low").where(rows[label].notna()).astype(float), "rate_1"
    for group in (["c1"], ["c0", "c2"], COLUMNS):
        (serve, cross), n = plainly(rows, group, y, label != "amount")
        stem = "_x_".join(group)
        np.testing.assert_allclose(served[f"{stem}_{end}"], serve, atol=1e-5)
        np.testing.assert_allclose(fitted[f"{stem}_{end}"], cross, atol=1e-5)
        np.testing.assert_allclose(served[f"{stem}_count"], np.log(n + 1), atol=1e-6)
        np.testing.assert_allclose(fitted[f"{stem}_count"], np.log(n), atol=1e-6)
    unseen = model.lookup([dict.fromkeys(COLUMNS, "new")])[0]
    prior = y.mean() if label == "amount" else np.log(y.mean() / (1 - y.mean()))
    assert unseen[model.feature_names.index(f"c0_x_c1_{end}")] == pytest.approx(prior, abs=1e-5)
    assert unseen[model.feature_names.index("c0_x_c1_count")] == 0


def test_folds_never_change():
    """Stored models were cross-fitted by these."""
    assert folds(pd.DataFrame({"id": [0, 1, 2, "a", "é", None, 2**70, 0.5]})).tolist() == [
        3,
        1,
        0,
        1,
        4,
        2,
        2,
        4,
    ]


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("flag", {"features": ["vectors", "statistics"], "method": "spectral", "dim": 2}),
        ("kind", {"fold_by": None, "min_count": 3}),
        ("amount", {"fold_by": ["id", "c0"], "groups": "c1*c0"}),
    ],
)
def test_spark_and_pandas_agree_bit_for_bit(rows, on_spark, label, options, tmp_path):
    model = fit(on_spark, label, **options)
    assert model.id == fit(rows[::-1], label, **options).id
    model.save(tmp_path)
    loaded, engine = gce.load(tmp_path), "pandas" if label == "kind" else "arrow"
    assert (loaded.info, loaded.feature_names) == (model.info, model.feature_names)
    new = on_spark.withColumn("id", on_spark["id"] + 5_000)
    for df, cross_fit, expected in (
        (on_spark, True, crossed(rows, model)),
        (new, False, model.lookup(rows)),
    ):
        found = gce.encode(df, loaded, cross_fit=cross_fit, keep="id", encode_engine=engine)
        found = stacked(row[1] for row in sorted(found.collect()))
        assert same_bits(found, np.ascontiguousarray(expected))
    probes = [*rows[:40].to_dict("records"), dict.fromkeys(COLUMNS, "new")]
    assert same_bits(np.vstack([loaded.lookup([row]) for row in probes]), model.lookup(probes))


def test_blocks_and_compaction_change_nothing(rows, monkeypatch):
    whole = [fit(rows, label).id for label in LABELS]
    monkeypatch.setattr("gce_spark._frames.in_memory._ROWS_AT_ONCE", 100)
    monkeypatch.setattr("gce_spark._sums.summing.RANGE_FLOATS", 2_000)
    assert [fit(rows, label).id for label in LABELS] == whole


def test_a_class_that_the_sample_lacks_is_found(rows, monkeypatch):
    whole = fit(rows, "kind", groups="none")
    monkeypatch.setattr("gce_spark._features.planning._HEAD_ROWS", 1)
    assert fit(rows, "kind", groups="none").id == whole.id


def test_a_rows_label_is_in_none_of_the_sums_behind_its_features(rows):
    flip = rows.copy()
    flip.loc[1, "flag"] = not rows["flag"][1]
    own, both = (
        folds(rows)[1],
        [model_record(fit(t)).aggregates["statistics"] for t in (rows, flip)],
    )
    for cross in both[0].spec.crosses:
        (a,), (b,) = (aggregate.of(cross).apart.read() for aggregate in both)
        assert np.array_equal(a.sums[a.slots != own], b.sums[b.slots != own])
        assert np.abs(a.sums - b.sums).sum() == 2


@pytest.mark.parametrize("label", LABELS)
def test_daily_counts_add_up_exactly(rows, label, tmp_path):
    first = rows["amount"] < 0.5  # A day with just one class.
    for name, day, columns in (("a", rows[first], COLUMNS), ("b", rows[~first], COLUMNS[::-1])):
        gce.count(day, columns, label=label, features="statistics", fold_by="id").save(
            tmp_path / name
        )
    assert gce.train([tmp_path / "a", tmp_path / "b"]).id == fit(rows, label).id


@pytest.mark.parametrize("features", [["statistics"], ["vectors", "statistics"]])
def test_extend_refreshes_them_under_the_same_names(rows, features):
    old, options = rows[:700][rows["c2"][:700] != "7"], {"groups": "c0*c1,c1*c2"}
    base = fit(
        old, features=features, **options, **({"method": "spectral"} if features[1:] else {})
    )
    new, start = rows.drop(old.index), base.slices["c0_statistics"].start
    added = gce.extend(new, base)
    assert (added.feature_names, added.space_id) == (base.feature_names, base.space_id)
    assert same_bits(added.lookup(old)[:, :start].copy(), base.lookup(old)[:, :start].copy())
    assert same_bits(added.lookup(rows)[:, start:].copy(), fit(rows, **options).lookup(rows))
    assert gce.extend(new, added) is added
    with pytest.warns(GceWarning, match="no label 'flag'"):
        unlabelled = gce.extend(new.drop(columns="flag"), base)
    assert same_bits(gce.extend(new, unlabelled).lookup(rows), added.lookup(rows))
    assert gce.diff(base, added)["added"].sum() >= 1
    with pytest.raises(InputError, match="a class that the model lacks"):
        gce.extend(new.assign(flag="maybe"), base)


def test_the_exported_cells_are_what_lookup_gives(rows, tmp_path):
    model = fit(rows)
    gce.export(model, tmp_path / "t.parquet")
    cells = pd.read_parquet(tmp_path / "t.parquet").query("column == 'c1_x_c2_statistics'")
    probes = pd.DataFrame({"c0": "0", "c1": cells["value"], "c2": cells["value_2"]})
    assert same_bits(
        stacked(cells["vector"]), model.lookup(probes)[:, model.slices["c1_x_c2_statistics"]].copy()
    )
    gce.inspect(model, html=tmp_path / "page.html")
    assert "c1 * c2" in (tmp_path / "page.html").read_text()


def test_cross_fit_is_checked(rows, on_spark):
    model = fit(on_spark)
    for df in (rows, on_spark):
        with pytest.raises(DataCheckError, match="would see their own labels"):
            gce.encode(df, model, cross_fit=False)
    with pytest.raises(DataCheckError, match="were not counted"):
        gce.encode(rows.assign(c0="new"), model, cross_fit=True)
    new = table(300, seed=1).eval("id = id + 5000")
    assert same_bits(
        stacked(gce.encode(new, model, cross_fit=False)["embedding"]), model.lookup(new)
    )


@pytest.mark.parametrize(
    ("change", "options", "error", "message"),
    [
        ({}, {"label": "c0"}, SettingsError, "named twice"),
        ({"flag": True}, {}, InputError, "is constant"),
        ({"amount": 0.1}, {"label": "amount", "task": "regression"}, InputError, "is constant"),
        ({"flag": None}, {}, InputError, "missing in every row"),
        ({"amount": np.inf}, {"label": "amount", "task": "regression"}, InputError, "finite"),
        ({}, {"fold_by": "c0"}, InputError, "too few values"),
        ({}, {"fold_by": "flag"}, SettingsError, "label is no id"),
        ({}, {"label": None}, SettingsError, "--label"),
        ({}, {"features": "vectors"}, SettingsError, "fold_by is for label statistics"),
        ({}, {"groups": "c0*c7"}, InputError, "no column 'c7'"),
        ({}, {"count_engine": "explode"}, SettingsError, "explode engine"),
        ({}, {"label": "id", "fold_by": None, "task": "classification"}, InputError, "100 classes"),
    ],
)
def test_refusals(rows, change, options, error, message):
    with pytest.raises(error, match=message):
        fit(rows.assign(**change), **options)


def test_one_column_is_enough(rows):
    model = fit(rows, columns=["c1"])
    assert model.feature_names == ["c1_rate", "c1_count"]
    with pytest.raises(SettingsError, match="no vectors"):
        model.neighbors("c1", "1")
    with pytest.warns(GceWarning, match="same in every row"):
        fit(rows, columns=["c1"], fold_by="c1")


def test_run_and_encode_cross_fit_the_counted_rows(cli, spark, folder, sales):
    options = ["--columns=sku,shop", "--features=statistics", "--label=y", "--fold-by=id"]
    done = cli("run", "sales.csv", *options, "--model=m", "--output=./t", "--layout=columns")
    assert "most signal in" in done.out, done.err
    written, model = read_delta(spark, folder / "t"), gce.load("m")
    part = crossed(written, model)[:, model.slices["sku_statistics"]]
    assert same_bits(stacked(written["embedding_sku_statistics"]), np.ascontiguousarray(part))
    assert cli("encode", "sales.csv", "--model=m", "--output=./u", "--layout=columns").code == 0
    again = read_delta(spark, folder / "u")["embedding_sku_statistics"]
    assert same_bits(stacked(again), stacked(written["embedding_sku_statistics"]))


def test_a_binned_row_is_cross_fitted_in_the_fold_that_it_was_counted_in(rows):
    rows = rows.assign(size=rows["id"] / 7)
    model = fit(rows, fold_by=None, bins={"size": 3}, groups="c0*c1*size", columns=["c0", "c1"])
    found = crossed(rows, model)
    assert same_bits(found, gce.encode(rows, model, layout="flat", keep=[]).to_numpy())
    assert len(np.unique(found[:, model.slices["c0_x_c1_x_size_statistics"].start])) > 100
