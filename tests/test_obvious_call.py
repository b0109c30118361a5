"""With only a frame and a label, a call chooses its features, its columns and its folds well."""

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import gce_spark as gce
from gce_spark import ml
from gce_spark.errors import SettingsError
from gce_spark.sklearn import CategoricalEmbedder
from tests.support import read_delta, same_bits, stacked

COLUMNS = ["sku", "shop"]


def coin_flips(size, seed=0):
    random = np.random.default_rng(seed)
    a, b, y = (random.integers(most, size=size) for most in (1_500, 5, 2))
    return pd.DataFrame({"id": np.arange(size), "a": a, "b": b, "y": y})


def paired(size, seed=0):
    """The pair sets the label's chance, and neither column says anything alone."""
    random, signs = np.random.default_rng(seed), np.random.default_rng(9).integers(2, size=(20, 20))
    a, b = random.integers(20, size=(2, size))
    return pd.DataFrame({"a": a, "b": b, "y": signs[a, b] ^ (random.random(size) < 0.12)})


def floats(rows, model, **options):
    return gce.encode(rows, model, layout="flat", keep=[], **options)


def own_auc(features, labels):
    """Of a classifier on its own training rows, which is about .5 unless labels leak."""
    classifier = LogisticRegression(C=100, max_iter=500).fit(features, labels)
    return roc_auc_score(labels, classifier.decision_function(features))


@pytest.mark.parametrize(
    ("options", "features"),
    [
        ({"label": "y"}, ["statistics"]),
        ({"label": "y", "seed": 3, "fold_by": "id"}, ["statistics"]),
        ({"label": "y", "time_column": "day"}, ["temporal"]),
        ({"label": "y", "affinity_pairs": "sku*shop"}, ["statistics", "affinity"]),
        ({"label": "y", "features": "vectors"}, ["vectors"]),
        ({"label": "y", "method": "spectral"}, ["vectors"]),
        ({"label": "y", "dim": 2}, ["vectors"]),
        ({"label": "y", "group_by": "day"}, ["vectors"]),
        ({"label": "y", "half_life": 2, "time_column": "day"}, ["vectors"]),
        ({}, ["vectors"]),
    ],
)
def test_features_follow_from_the_label_and_the_time(sales, capsys, options, features):
    model = gce.fit(sales, COLUMNS, **options)
    assert model.info["settings"]["features"] == features
    assert (f"Chose features: {features[0]}" in capsys.readouterr().err) == (
        "features" not in options
    )


def test_counts_train_to_the_same_model(sales):
    trained = gce.train(gce.count(sales, COLUMNS, label="y"))
    assert trained.id == gce.fit(sales, COLUMNS, label="y").id


def test_one_column_is_enough(sales):
    assert gce.fit(sales, ["sku"], label="y").feature_names == ["sku_rate", "sku_count"]


def ratings():
    random = np.random.default_rng(0)
    user, step = random.integers(300, size=9_000), random.integers(2, size=9_000)
    film = random.integers(50, size=9_000) * 7 + (user + step) % 7
    liked = (step == user % 2) ^ (random.random(9_000) < 0.2)
    return pd.DataFrame({"user": user, "film": film, "liked": liked})


def test_affinity_comes_where_it_earns_its_place_and_is_cheap(capsys, monkeypatch):
    assert "user_x_film_affinity" in gce.fit(ratings(), label="liked").feature_names
    monkeypatch.setattr("gce_spark._features.affinity.family._AFFORDABLE_SUMS", 5_000)
    model = gce.fit(ratings(), label="liked")
    assert model.info["settings"]["features"] == ["statistics"]
    assert "Affinity is not tried" in capsys.readouterr().err


@pytest.mark.parametrize("features", ["statistics", "affinity", "vectors,statistics"])
def test_rates_of_all_time_are_refused_for_rows_with_a_time(sales, features):
    with pytest.raises(SettingsError, match="see the future"):
        gce.fit(sales, COLUMNS, label="y", time_column="day", features=features)


def test_the_adapters_and_the_command_line_choose_alike(sales, frame, folder, cli):
    expected = gce.fit(sales, COLUMNS, label="y")
    timed = gce.fit(sales, COLUMNS, label="y", time_column="day")
    assert CategoricalEmbedder().fit(sales[COLUMNS], sales["y"]).model_.id == expected.id
    embedder = CategoricalEmbedder(time_column="day").fit(sales[[*COLUMNS, "day"]], sales["y"])
    assert embedder.model_.id == timed.id
    assert CategoricalEmbedder(dim=2).fit(sales[COLUMNS], sales["y"]).model_.width == 4
    stage = ml.CategoricalEmbedder(inputCols=COLUMNS, labelCol="y")
    assert stage.fit(frame).model.id == expected.id
    by_convention = ml.CategoricalEmbedder(inputCols=COLUMNS, timeCol="day")
    found = by_convention.fit(frame.withColumnRenamed("y", "label")).model
    assert found.feature_names == timed.feature_names
    done = cli("run", "sales.csv", "--label", "y", "--model", "m", "--output", "./t")
    assert done.code == 0, done.err
    assert "Chose columns: day, sku, shop." in done.err
    written = read_delta(frame.sparkSession, folder / "t")
    own = floats(sales, gce.fit(sales, label="y"))
    assert sorted(map(tuple, stacked(written["embedding"]))) == sorted(map(tuple, own.to_numpy()))


def mixed_table(size=4_000):
    random = np.random.default_rng(1)
    y = random.integers(2, size=size)
    return pd.DataFrame(
        {
            "row": np.arange(size),
            "customer": random.integers(900, size=size) + 10_000,
            "item": random.zipf(1.3, size) % 700,
            "store_id": np.where(
                y * np.arange(size) % 9 == 1, np.nan, random.integers(300, size=size)
            ),
            "zip": [f"{number:05}" for number in random.integers(400, size=size)],
            "price_cents": random.integers(1_000, size=size),
            "reading": random.normal(500, 60, size).astype(int),
            "change": random.integers(-200, 200, size),
            "ratio": random.integers(50, size=size) / 8,
            "day": pd.to_datetime(random.integers(19_000, 19_050, size), unit="D").date,
            "outcome": np.where(y, "churned", "kept"),
            "reason": np.where(
                y, [f"r{number}" for number in random.integers(40, size=size)], None
            ),
            "plan": np.where(y ^ (random.random(size) < 0.1), "basic", "plus"),
            "y": y,
        }
    )


@pytest.mark.parametrize("form", ["pandas", "csv"])
def test_ids_are_chosen_and_row_ids_measurements_and_copies_are_not(form, read, tmp_path, capsys):
    rows = mixed_table()
    if form == "csv":
        rows.astype({"store_id": "Int64"}).to_csv(tmp_path / "rows.csv", index=False)
        rows = read(tmp_path / "rows.csv")
    counts = gce.count(rows, label="y", features="statistics", groups="none", fold_by="zip")
    assert counts.columns == ["customer", "item", "store_id", "plan"]
    said = capsys.readouterr().err
    assert "Skipped as id-like: row." in said
    assert "Skipped as measurements: price_cents, reading, change, ratio." in said
    assert "Skipped as times: day." in said
    assert "Skipped as copies of the label: outcome, reason." in said


@pytest.mark.parametrize(
    ("name", "is_chosen"),
    [
        *((name, True) for name in ("orderNum", "cost_center", "PRICE_ID", "x1", "zip")),
        *((name, False) for name in ("num_orders", "n_visits", "unitPrice", "amount_usd")),
    ],
)
def test_a_name_tells_many_integers_apart(name, is_chosen):
    rows = coin_flips(2_000).rename(columns={"a": name})
    assert (name in gce.count(rows, label="y", features="statistics").columns) == is_chosen


def test_an_id_is_judged_by_the_whole_table(spark, monkeypatch):
    """Nearly every customer of a sample is alone in it, and each tells its label."""
    monkeypatch.setattr("gce_spark._api.column_selection._SAMPLE_ROWS", 200)
    df = spark.range(9_000).selectExpr(
        "id", "int(id / 3) AS customer", "hash(int(id / 3)) > 0 AS y"
    )
    for rows in (df, df.toPandas()):
        assert gce.count(rows, label="y").columns == ["customer"]


@pytest.mark.parametrize("features", [None, "affinity"])
def test_more_ids_than_vectors_would_keep_have_their_own_rates(features):
    labels = np.random.default_rng(0).integers(2, size=110_000)
    ids = np.arange(220_000) // 2
    rows = pd.DataFrame({"customer": ids, "shop": np.arange(220_000) % 3, "y": labels[ids]})
    options = (
        {"method": "spectral", "dim": 2, "affinity_pairs": "customer*shop"} if features else {}
    )
    model = gce.fit(rows, label="y", features=features, **options)
    assert roc_auc_score(rows["y"], model.lookup(rows)[:, 0]) == 1


def test_equal_rows_fall_into_different_folds():
    rows, later = paired(10_000), paired(4_000, seed=1)
    model = gce.fit(rows, label="y", features="statistics")
    own = floats(rows, model)
    assert roc_auc_score(rows["y"], own["embedding_a_x_b_rate"]) > 0.86
    classifier = LogisticRegression().fit(own.to_numpy(), rows["y"])
    assert roc_auc_score(later["y"], classifier.decision_function(model.lookup(later))) > 0.86


def test_counted_rows_find_their_folds_in_any_order_and_engine(spark):
    rows = coin_flips(6_000).assign(a=lambda rows: rows["a"] % 300)
    df = spark.createDataFrame(rows).repartition(3)
    model = gce.fit(df, ["a", "b"], label="y")
    assert model.id == gce.fit(rows[::-1], ["a", "b"], label="y").id
    found = gce.encode(df, model, layout="flat").toPandas().sort_values("id")
    in_memory = gce.encode(rows.sample(frac=1, random_state=0), model, layout="flat").sort_index()
    np.testing.assert_array_equal(found, in_memory)
    assert own_auc(found.iloc[:, 4:], found["y"]) < 0.54
    assert own_auc(model.lookup(rows), rows["y"]) > 0.7


@pytest.mark.parametrize("summed", [False, True], ids=["extended", "summed"])
def test_batches_without_ids_are_cross_fitted_alone_and_together(summed):
    rows, options = coin_flips(6_000).assign(a=lambda rows: rows["a"] % 300), {"label": "y"}
    batches = [rows[start : start + 2_000] for start in range(0, 6_000, 2_000)]
    if summed:
        model = gce.train([gce.count(batch, ["a", "b"], **options) for batch in batches])
    else:
        model = gce.fit(batches[0], ["a", "b"], **options)
        for batch in [*batches[1:], batches[1], rows]:
            model = gce.extend(batch, model)
    whole = gce.fit(rows, ["a", "b"], **options)
    np.testing.assert_allclose(model.lookup(rows), whole.lookup(rows), rtol=1e-6)
    np.testing.assert_allclose(floats(rows, model), floats(rows, whole), rtol=1e-6)
    assert own_auc(pd.concat([floats(batch, model) for batch in batches]), rows["y"]) < 0.54
    with pytest.raises(SettingsError, match="--id-column"):
        floats(rows[1_000:3_000], model, cross_fit=True)


def test_a_part_of_the_rows_is_cross_fitted_unless_its_folds_would_tell_its_labels():
    rows = coin_flips(6_000)
    model = gce.fit(rows, ["a", "b"], label="y")
    assert own_auc(floats(rows[:2_000], model, cross_fit=True), rows["y"][:2_000]) < 0.55
    with pytest.raises(SettingsError, match="rows without 'y'"):
        floats(rows.drop(columns="y"), model, cross_fit=True)
    rows = paired(10_000)
    model = gce.fit(rows, label="y")
    assert len(floats(rows[:8_000], model, cross_fit=True)) == 8_000
    with pytest.raises(SettingsError, match="cannot be told from equal ones"):
        floats(rows[:300], model, cross_fit=True)


@pytest.mark.parametrize("fold_by", [None, ["id"]])
def test_scikit_learn_knows_the_rows_of_its_fit(fold_by):
    rows = coin_flips(6_000)
    inputs = rows[["a", "b", *(fold_by or [])]]
    embedder = CategoricalEmbedder(fold_by=fold_by)
    own = embedder.fit_transform(inputs, rows["y"])
    assert same_bits(embedder.transform(inputs[["a", "b"]]), own)
    assert own_auc(own, rows["y"]) < 0.54
    other = coin_flips(6_000, seed=1)[inputs.columns]
    assert same_bits(embedder.transform(other), embedder.model_.lookup(other))


def test_entity_vectors_do_not_tell_the_labels_of_their_own_rows(tmp_path):
    rows = coin_flips(12_000)
    rows["z"] = rows["y"] ^ (rows["b"] < 2)
    rows.loc[rows["id"] % 5 == 0, "z"] = rows["b"] < 2  # So that there is something to learn.
    options = {"method": "entity", "dim": 4, "epochs": 3, "batch_size": 256}
    gce.fit(rows, ["a", "b"], label="z", **options).save(tmp_path / "m")
    more = pd.DataFrame({"a": [-1] * 5, "b": 0})
    for model in (
        gce.load(tmp_path / "m").select("a"),
        gce.extend(more, tmp_path / "m").select("a"),
    ):
        assert own_auc(floats(rows, model), rows["z"]) < 0.53
        assert own_auc(model.lookup(rows), rows["z"]) > 0.56


def wide_table():
    random = np.random.default_rng(2)
    rows = pd.DataFrame(random.integers(12, size=(4_000, 11))).add_prefix("c")
    effects = random.normal(size=(10, 12, 12))
    score = sum(effects[at][rows[f"c{at}"], rows[f"c{at + 1}"]] for at in range(10))
    return rows.assign(y=score + random.normal(0, 2, len(rows)) > 0)


@pytest.mark.parametrize("copies", [1, 3])
def test_the_order_and_partitioning_of_rows_do_not_change_the_crosses(spark, monkeypatch, copies):
    monkeypatch.setattr("gce_spark._features.family._WIDE_SAMPLE_ROWS", 2_000)
    rows = pd.concat([wide_table()] * copies, ignore_index=True)
    df = spark.createDataFrame(rows)

    def crosses(rows):
        options = {"label": "y", "features": "statistics"}
        return list(gce.fit(rows, list(rows.columns[:-1]), **options).slices)

    assert crosses(rows) == crosses(rows[::-1])
    assert len(crosses(rows)) > 12
    assert crosses(df.coalesce(1)) == crosses(df.repartition(3).orderBy("c3", "c0"))


def test_a_call_in_another_librarys_words_is_told_what_to_write(sales, frame, folder, cli):
    for labels in (sales["y"], sales["y"].to_numpy(), sales[["y"]]):
        with pytest.raises(SettingsError, match=r'X.assign\(y=y\), label="y"'):
            gce.fit(sales[COLUMNS], labels)
    with pytest.raises(SettingsError, match="second argument names columns"):
        gce.run(frame, frame["y"], model="m", output="./t")
    with pytest.raises(SettingsError, match=r"to predict in label \(--label\)"):
        gce.fit(sales, target="y")
    with pytest.raises(SettingsError, match="For vectors, write half_life"):
        gce.fit(sales, time_column="day", half_lives=3)
    with pytest.raises(SettingsError, match="half_lives"):
        gce.fit(sales, COLUMNS, features="temporal", time_column="day", half_life=3)
    with pytest.raises(SettingsError, match="groups"):
        gce.fit(sales, COLUMNS, features="statistics", label="y", group_by="day")
    done = cli("run", "sales.csv", "--model", "m", "--output", "./t", "--events", "sales.csv")
    assert "take their input as the log" in done.err


def test_a_bare_word_is_neither_a_folder_nor_a_table(folder, cli):
    done = cli("run", "sales.csv", "--label", "y", "--model", "m", "--output", "feats")
    assert done.code == 2
    assert "./feats" in done.err
    assert "default.feats" in done.err
    assert [path.name for path in folder.iterdir()] == ["sales.csv"]


def test_nor_is_it_in_python_where_the_warehouse_is_in_the_working_directory(frame, folder, model):
    warehouse = frame.sparkSession.conf.get("spark.sql.warehouse.dir").removeprefix("file:")
    (folder / "spark-warehouse").symlink_to(warehouse)
    with pytest.raises(SettingsError, match=r"\./feats .* default\.feats"):
        gce.write(frame, model, "feats")


@pytest.mark.parametrize("option", [{"day_first": True}, {"decimal": "comma"}])
def test_an_option_that_settles_nothing_is_refused(sales, option):
    with pytest.raises(SettingsError, match=next(iter(option))):
        gce.fit(sales, COLUMNS, **option)
