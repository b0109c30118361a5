"""A counted row never sees its own label in silence, however its fold's cells come back."""

import io

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark import sklearn
from gce_spark.errors import DataCheckError, SettingsError
from gce_spark.ml import CategoricalEmbedder
from tests import support
from tests.support import same_bits
from tests.test_statistics import crossed

COLUMNS, OPTIONS = ["user", "member"], {"features": "statistics", "label": "y"}


def coin_flips(rows=2_000, seed=0):
    random, ids = np.random.default_rng(seed), np.arange(rows) + seed * 10**6
    return pd.DataFrame(
        {
            "id": ids,
            "at": pd.Timestamp("2024-01-01", tz="UTC") + pd.to_timedelta(ids * 90, "s"),
            "share": (ids / 7).astype(np.float32),
            "user": random.integers(500, size=rows),
            "member": random.random(rows) < 0.5,
            "y": random.integers(2, size=rows),
        }
    )


@pytest.fixture(scope="module")
def rows():
    return coin_flips()


@pytest.fixture(scope="module")
def by_id(rows):
    return gce.fit(rows, COLUMNS, fold_by="id", **OPTIONS)


@pytest.mark.parametrize("fold_by", ["at", "id", "share", None])
def test_folds_are_the_same_under_every_spelling(rows, fold_by):
    widened = rows.astype({"id": float, "share": float})
    as_text = pd.read_csv(io.StringIO(widened.to_csv()), dtype=str)
    expected = crossed(rows, gce.fit(rows, COLUMNS, fold_by=fold_by, **OPTIONS))
    for counted, encoded in [(rows, as_text), (as_text, rows)]:
        model = gce.fit(counted, COLUMNS, fold_by=fold_by, **OPTIONS)
        np.testing.assert_allclose(crossed(encoded, model), expected, atol=1e-6)


def test_also_from_csv_on_spark(read, rows, tmp_path):
    model = gce.fit(rows, COLUMNS, fold_by="at", **OPTIONS)
    rows.to_csv(tmp_path / "in.csv", index=False)
    found = gce.encode(read(tmp_path / "in.csv"), model, cross_fit=True).toPandas()
    assert same_bits(support.stacked(found["embedding"]), crossed(rows, model))


@pytest.mark.parametrize("ids", [np.arange(1, 2_001), None], ids=["renumbered", "missing"])
@pytest.mark.parametrize("min_count", [1, 3])
def test_rows_in_other_folds_are_refused(rows, ids, min_count):
    model = gce.fit(rows, COLUMNS, fold_by="id", min_count=min_count, **OPTIONS)
    with pytest.raises(DataCheckError, match=r"fold_by \(id\)"):
        crossed(rows.assign(id=ids)[:500], model)


def test_missing_ids_are_refused_even_where_every_fold_has_rows(rows):
    with pytest.raises(DataCheckError, match="labels would leak"):
        crossed(rows.assign(id=None), gce.fit(rows, "member", fold_by="id", **OPTIONS))


@pytest.mark.parametrize("engine", ["direct", "spark"])
def test_they_are_refused_on_spark_too(spark, rows, by_id, tmp_path, engine):
    df = spark.createDataFrame(rows.assign(id=rows["id"] + 1))
    with pytest.raises(DataCheckError, match=r"of 2,000 rows .* fold_by \(id\)"):
        gce.write(df, by_id, tmp_path / "t", cross_fit=True, write_engine=engine)
    assert support.versions(tmp_path / "t") == 0


@pytest.mark.parametrize("options", [{}, {"min_count": 4}])
def test_counted_rows_pass_however_the_model_grew(rows, options):
    rows = rows.assign(y=rows["y"].mask(rows.index % 9 == 0))
    model = gce.fit(rows[:1_000], COLUMNS, fold_by="id", **OPTIONS, **options)
    model = gce.extend(rows[1_000:], model)
    for some in (rows[1_000:], rows[rows["user"].isin(rows["user"][1_000:])]):
        assert crossed(some.sample(3_000, replace=True, random_state=0), model).shape == (3_000, 6)


def test_rows_are_told_apart_without_a_flag(rows, by_id):
    def found(rows, model):
        return support.stacked(gce.encode(rows, model)["embedding"])

    new, without_ids = coin_flips(seed=1), gce.fit(rows, COLUMNS, **OPTIONS)
    assert same_bits(found(rows[:900], by_id), crossed(rows[:900], by_id))
    for model in (by_id, without_ids):
        for part in (new, new[:3], new[COLUMNS]):
            assert same_bits(found(part, model), model.lookup(part))
        for disguised in (rows[COLUMNS], rows[COLUMNS][:900]):
            with pytest.raises(SettingsError, match="seem to have been counted"):
                found(disguised, model)
    for disguised in (pd.concat([rows, new]), rows[:900]):
        with pytest.raises(SettingsError, match=r"seem to have been counted.*id_column.*cross_fit"):
            found(disguised, without_ids)
    with pytest.raises(SettingsError, match="may have been counted"):
        found(rows[["member"]], gce.fit(rows, "member", fold_by="id", **OPTIONS))
    in_twos = rows.assign(user=rows["id"] // 2)  # None is alone, so no new one is due.
    with pytest.raises(SettingsError, match="may have been counted"):
        found(in_twos[:900], gce.fit(in_twos, "user", **OPTIONS))


@pytest.mark.parametrize("fold_by", ["id", None])
def test_scikit_learn_cross_fits_the_rows_of_a_given_model(rows, fold_by):
    model = gce.fit(rows, COLUMNS, fold_by=fold_by, **OPTIONS)
    found = sklearn.CategoricalEmbedder(model=model).fit_transform(
        rows[["id", *COLUMNS]], rows["y"]
    )
    assert same_bits(found, crossed(rows, model))


def test_the_stage_tells_the_frames_that_share_its_rows(spark, rows):
    df = spark.createDataFrame(rows)
    train, test = df.where("id % 5 > 0"), df.where("id % 5 = 0")
    params = {"features": ["statistics"], "labelCol": "y", "foldBy": ["id"]}
    stage = CategoricalEmbedder(inputCols=COLUMNS, **params).fit(train.drop("at"))
    for own, expected in [
        (train.where("id < 999"), crossed(rows.query("id % 5 > 0 and id < 999"), stage.model)),
        (test, stage.model.lookup(rows[::5])),
        (df, support.stacked(gce.encode(rows, stage.model)["embedding"])),
    ]:
        found = stage.transform(own).orderBy("id").collect()
        assert same_bits(support.stacked(row["features"].toArray() for row in found), expected)
    found = stage.setCrossFit(True).transform(train.where("id < 99")).orderBy("id").collect()
    expected = crossed(rows.query("id % 5 > 0 and id < 99"), stage.model)
    assert same_bits(support.stacked(row["features"].toArray() for row in found), expected)
