"""Affinity: its formulas, what it learns and must not, and what the contract tests leave out."""

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import gce_spark as gce
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import folds_of, row_hashes
from gce_spark.errors import DataCheckError, GceWarning, InputError, SettingsError
from gce_spark.ml import CategoricalEmbedder as SparkEmbedder
from gce_spark.sklearn import CategoricalEmbedder
from tests.support import expects, read_delta, same_bits, stacked

COLUMNS = ["user", "item", "device"]
COUNTING = {"features": "affinity", "label": "y", "fold_by": "id", "quiet": True}
TRAINING = {"method": "spectral", "dim": 6}
FORCED = {"affinity_pairs": "user*item"}
PAIR = ["user_x_item_bias", "user_x_item_affinity", "item_x_user_affinity"]


def make_ratings(rows=6_000, users=200, genres=6):
    """A user rates two neighbouring genres, and likes one. No value is liked more than another."""
    random = np.random.default_rng(0)
    user, which = random.integers(users, size=rows), random.integers(2, size=rows)
    item = random.integers(50, size=rows) * genres + (user + which) % genres
    score = np.where(which == user // genres % 2, 1.5, -1.5) + random.logistic(size=rows)
    return pd.DataFrame(
        {
            "id": np.arange(rows),
            "user": [f"u{at}" for at in user],
            "item": [f"i{at}" for at in item],
            "device": random.choice(["phone", "desk", "tv"], rows),
            "y": (score > 0).astype(int),
            "grade": np.digitize(score, [-1, 1]),
            "score": (100 + score).round(2),
            "coin": random.integers(2, size=rows),
        }
    )


RATINGS = make_ratings()
PAST, NEW = RATINGS[:5_000], RATINGS[5_000:]


def fit(rows=PAST, columns=COLUMNS, **options):
    return gce.fit(rows, columns, **COUNTING | TRAINING | options)


def floats(model, rows, cross_fit=False):
    if cross_fit is False:
        return pd.DataFrame(model.lookup(rows), rows.index, model.feature_names)
    found = gce.encode(rows, model, cross_fit=cross_fit, layout="flat", keep=[])
    return found.set_axis(model.feature_names, axis=1)


def ranking(model, rows, cross_fit=False):
    return roc_auc_score(rows["y"], floats(model, rows, cross_fit)[PAIR].sum(axis=1))


@pytest.fixture(scope="module")
def fitted():
    return fit()


def fit_by_loops(rows, labels, z):
    """The documented formulas, row by row."""
    rows = [(a, b, y - labels.mean()) for a, b, y in zip(rows.user, rows.item, labels, strict=True)]
    own = {value: [] for value in z}
    for a, b, y in rows:
        own[a].append((b, y))
        own[b].append((a, y))
    bias, weights = dict.fromkeys(z, 0.0), {}
    for side in "uiuiui":
        for value in (value for value in z if value[0] == side):
            bias[value] = sum(y - bias[other] for other, y in own[value]) / (len(own[value]) + 5)
    for value, met in own.items():
        gram = 5 * np.eye(6) + sum(np.outer(z[other], z[other]) for other, _ in met)
        total = sum(((y - bias[value] - bias[other]) * z[other] for other, y in met), np.zeros(6))
        weights[value] = np.linalg.solve(gram, total)
    return lambda a, b: [bias[a] + bias[b], weights[a] @ z[b], weights[b] @ z[a]]


@pytest.mark.parametrize(("label", "end"), [("y", ""), ("grade", "_2"), ("score", "")])
def test_the_floats_are_those_of_plain_loops(label, end):
    rows = PAST[:1_500].assign(**{label: PAST[label].mask(PAST["id"] % 11 == 0)})
    model = fit(rows, features="vectors,affinity", label=label, **FORCED)
    vectors = pd.concat([model.vectors("user"), model.vectors("item")])
    z = {v: x / np.linalg.norm(x) for v, x in zip(vectors["value"], vectors["vector"], strict=True)}
    labels = (rows[label] == 2) * 1.0 if end else rows[label]
    folds, names = folds_of(row_hashes(pandas_cells(rows, ["id"]))), [n + end for n in PAIR]
    for fold in (3, None):
        read, asked = rows[label].notna() & (folds != fold), rows[folds == 3]
        predict = fit_by_loops(rows[read], labels[read], z)
        found = floats(model, asked, cross_fit=fold is not None)
        assert np.allclose(found[names], list(map(predict, asked.user, asked.item)), atol=1e-4)
        by_device = (labels[read] - labels[read].mean()).groupby(rows["device"])
        effects = asked["device"].map(by_device.sum() / (by_device.count() + 5))
        assert np.allclose(found[f"device_effect{end}"], effects, atol=1e-4)


def test_it_finds_the_pair_and_predicts_combinations_that_were_never_seen(fitted):
    assert fitted.feature_names == ["user_effect", "item_effect", "device_effect", *PAIR]
    unseen = NEW[~(NEW["user"] + NEW["item"]).isin(PAST["user"] + PAST["item"])]
    assert ranking(fitted, unseen) > 0.72
    assert roc_auc_score(unseen["y"], floats(fitted, unseen)[PAIR[0]]) < 0.56
    assert "user * item" in gce.inspect(fitted)


def test_coin_flips_are_not_predicted():
    model = fit(label="coin", affinity_pairs="user*item,user*device")

    def predictability(cross_fit):
        x = floats(model, PAST, cross_fit)
        learner = LogisticRegression(C=100).fit(x[::2], PAST["coin"][::2])
        return roc_auc_score(PAST["coin"][1::2], learner.decision_function(x[1::2]))

    assert predictability(True) < 0.54 < 0.65 < predictability(False)


def test_no_label_of_a_fold_reaches_its_rows(fitted):
    own = folds_of(row_hashes(pandas_cells(PAST, ["id"]))) == 2
    changed = fit(PAST.assign(y=PAST["y"].mask(own, 1)))
    before, after = (floats(model, PAST, True).to_numpy() for model in (fitted, changed))
    assert same_bits(before[own], after[own])
    assert (before[~own] != after[~own]).mean() > 0.9


@pytest.mark.parametrize("label", ["coin", "sum"])
def test_it_says_when_no_pair_helps(label, tmp_path):
    effects = sum(PAST[name].str[1:].astype(int) % 7 for name in ("user", "item"))
    with pytest.warns(GceWarning, match="No pair's affinity lowers"):
        model = fit(PAST.assign(sum=effects + PAST["coin"] * 2.5), label=label)
    model.save(tmp_path / "m")
    assert "No pair's affinity" in gce.inspect(tmp_path / "m", html=tmp_path / "page.html")
    extended = gce.extend(NEW.assign(sum=1.5), tmp_path / "m")
    assert extended.feature_names == [f"{name}_effect" for name in COLUMNS]


def test_a_pair_whose_own_rate_is_well_known_is_left_to_statistics():
    rows = PAST.assign(genre=PAST["item"].str[1:].astype(int) % 6)
    rows = rows.assign(y=(rows["genre"] % 2 == 0) ^ (rows["device"] == "tv") ^ (rows["id"] % 5 < 1))
    assert "genre_x_device_affinity" in fit(rows, ["genre", "device"]).feature_names
    with pytest.warns(GceWarning, match="No pair's affinity lowers"):
        fit(rows, ["genre", "device"], features="statistics,affinity")


@pytest.mark.parametrize(("label", "engine"), [("grade", "direct"), ("score", "spark")])
def test_spark_is_as_pandas_and_lookup(spark, table, label, engine):
    rows = PAST.assign(item=PAST["item"].mask(PAST["id"] % 50 == 0, None))
    frame, options = spark.createDataFrame(rows).repartition(2), {"label": label, "max_values": 280}
    model = fit(frame, **options)
    assert model.id == fit(rows, **options).id
    assert any("affinity" in name for name in model.feature_names)
    gce.write(frame, model, table, cross_fit=True, write_engine=engine)
    written = stacked(read_delta(spark, table).sort_values("id")["embedding"])
    assert same_bits(written, floats(model, rows, True).to_numpy())
    asked = [*NEW[:50].to_dict("records"), {"user": "u1", "item": None, "device": "new"}]
    assert same_bits(np.vstack([model.lookup([row]) for row in asked]), model.lookup(asked))


@pytest.mark.parametrize("dialect", ["duckdb", "spark"])
def test_the_join_computes_every_class(request, dialect, tmp_path):
    past = PAST.assign(item=PAST["item"].mask(PAST["id"] % 50 == 0, None))
    model = fit(past, COLUMNS[:2], label="grade", max_values=280, dim={"user": 2, "item": 3})
    rows = NEW[:300].assign(item=[None, "new", *NEW["item"][2:300]])
    join = gce.export(model, tmp_path / "lookup.parquet", dialect=dialect)
    if dialect == "spark":
        spark = request.getfixturevalue("spark")
        spark.read.parquet(str(tmp_path / "lookup.parquet")).createOrReplaceTempView("gce_lookup")
        spark.createDataFrame(rows).createOrReplaceTempView("source_rows")
        found = spark.sql(join).toPandas()
    else:
        database = duckdb.connect()
        database.register("gce_lookup", pq.read_table(tmp_path / "lookup.parquet"))
        database.register("source_rows", rows)
        found = database.sql(join).df()
    joined = stacked(found.sort_values("id")["embedding_user_x_item_affinity"])
    assert np.array_equal(joined, model.lookup(rows)[:, model.slices["user_x_item_affinity"]])


@pytest.mark.parametrize("features", ["affinity", "vectors,statistics,affinity"])
@expects("Every value of column 'item' is unseen")
def test_an_extension_learns_new_users_and_items(features):
    is_new_item = RATINGS["item"].str[1:].astype(int) >= 240
    is_new = is_new_item | (RATINGS["user"].str[1:].astype(int) >= 170)
    base = fit(PAST[~is_new[:5_000]], features=features)
    rows, later = PAST[is_new[:5_000]], NEW[is_new_item[5_000:]]
    extended = gce.extend(rows, base)
    assert ranking(base, later) < 0.6 < 0.68 < ranking(extended, later)
    assert abs(ranking(extended, PAST, True) - ranking(extended, NEW)) < 0.05
    assert gce.extend(rows, extended) is extended


def test_counts_add_up_in_any_order_of_columns_and_classes():
    counting = COUNTING | {"label": "grade"}
    parts = [
        gce.count(PAST[PAST["grade"] > 0], COLUMNS, **counting),
        gce.count(PAST[PAST["grade"] == 0], COLUMNS[::-1], **counting),
    ]
    assert gce.train(parts, **TRAINING).id == fit(label="grade").id


def test_a_wide_table_pairs_its_largest_columns():
    extra = {f"c{at}": PAST["id"] // (at + 1) % (2 + at % 2) for at in range(8)}
    assert set(PAIR) < set(fit(PAST.assign(**extra), [*extra, *COLUMNS]).feature_names)


def test_drift_sees_the_label_move(fitted):
    assert gce.drift(NEW, fitted).attrs["verdict"] == "keep"
    moved = gce.drift(NEW.assign(y=(NEW["device"] == "tv") * 1), fitted)
    assert moved["verdict"].tolist()[2] == "extend"


def test_cross_fitting_is_told_from_the_rows_and_checked(fitted):
    model = fitted
    assert floats(model, PAST, True).equals(floats(model, PAST, None))
    with pytest.raises(DataCheckError, match="would see their own labels"):
        gce.encode(PAST, model, cross_fit=False)
    with pytest.raises(DataCheckError, match="labels would leak"):
        floats(model, PAST.assign(id=PAST["id"] + 10**6), True)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"label": None}, "Affinity needs a label"),
        ({"fold_by": "y"}, "label is no id"),
        ({"weight": "score"}, "Affinity features cannot use weight"),
        ({"features": "statistics", **FORCED}, "affinity_pairs is for affinity"),
        ({"affinity_pairs": "user*item*device"}, "two different columns"),
        ({"method": "word2vec"}, "learns from a sample"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(SettingsError, match=message):
        fit(**options)


def test_counts_must_hold_the_models_pairs(fitted):
    other = gce.count(NEW, COLUMNS, **COUNTING, affinity_pairs="user*device")
    with pytest.raises(InputError, match=r"affinity: item\*user.*--affinity-pairs"):
        gce.extend(other, fitted)
    with pytest.raises(SettingsError, match="Count with --features affinity"):
        gce.extend(gce.count(NEW, COLUMNS, **COUNTING | {"features": "statistics"}), fitted)


def test_evaluate_recommends_it():
    found = gce.evaluate(PAST, COLUMNS, label="y", classifiers="linear", folds=2, **TRAINING)
    scores = found.scores.set_index("encoder")["roc_auc"]
    assert scores["statistics+affinity"] > scores["spectral+statistics"] + 0.05
    assert "--features statistics,affinity --method spectral --dim 6" in found.verdict


def test_scikit_learn_cross_fits_it(fitted):
    embedder = CategoricalEmbedder(features=["affinity"], fold_by=["id"], **TRAINING)
    found = embedder.fit_transform(PAST[[*COLUMNS, "id"]], PAST["y"])
    assert same_bits(found, floats(fitted, PAST, True).to_numpy())
    assert same_bits(embedder.transform(NEW[COLUMNS]), fitted.lookup(NEW))


def test_the_spark_stage_cross_fits_it(spark):
    frame = spark.createDataFrame(PAST[:1_000]).coalesce(1)
    options = {"features": ["affinity"], "foldBy": ["id"], "affinityPairs": ["user*item"]}
    stage = SparkEmbedder(inputCols=COLUMNS, outputCol="x", labelCol="y", **options, **TRAINING)
    found = stage.fit(frame).transform(frame).orderBy("id").select("x").collect()
    expected = floats(fit(PAST[:1_000], **FORCED), PAST[:1_000], True)
    assert np.array_equal([row.x.toArray() for row in found], expected)
