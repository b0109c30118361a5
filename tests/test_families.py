"""The contract of a family of features. The toy in `toy_family.py` meets it too."""

import pickle

import duckdb
import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from gce_spark._model.record import FAMILIES
from tests import toy_family
from tests.support import read_delta, same_bits, stacked

COLUMNS = ["sku", "shop", "lane"]
COUNTING = {
    "vectors": {},
    "statistics": {"label": "y", "fold_by": "id", "groups": "sku*shop,shop*lane"},
    "temporal": {"label": "y", "time_column": "day", "groups": "sku*shop,shop*lane"},
    "affinity": {"label": "y", "fold_by": "id", "affinity_pairs": "sku*shop,shop*lane"},
    "toy": {},
}


class Subject:
    def __init__(self, features, sales):
        self.counting = {"features": features, "quiet": True}
        for name in features:
            self.counting |= COUNTING[name]
        wanted = set(features)
        self.training = {"method": "spectral", "dim": 3} if wanted & {"vectors", "affinity"} else {}
        rows = sales.assign(lane=(sales["id"] // 4 % 3).astype(str))
        rows.loc[(rows["day"] >= 3) & (rows["sku"] == "g0-p0"), "sku"] = "g0-new"
        self.past, self.new = rows[rows["day"] < 3], rows[rows["day"] == 3]
        self.later = rows[rows["day"] == 4]
        self.model = self.fit(self.past)

    def fit(self, rows):
        return gce.fit(rows, COLUMNS, **self.counting, **self.training)


@pytest.fixture(scope="module", params=[*COUNTING, ",".join(COUNTING)])
def subject(request, sales):
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(FAMILIES, "toy", toy_family.REGISTRATION)
        yield Subject(request.param.split(","), sales)


def by_name(model, rows):
    return pd.DataFrame(model.lookup(rows), columns=model.feature_names)


def test_every_family_is_under_contract():
    """That of logs has the same tests in `test_logs.py`, since it needs further frames."""
    assert FAMILIES.keys() - {"logs"} | {"toy"} == COUNTING.keys()


def test_one_row_is_as_many(subject):
    model, rows = subject.model, [*subject.new.to_dict("records"), dict.fromkeys(COLUMNS)]
    assert len(set(model.feature_names)) == model.width
    assert same_bits(np.vstack([model.lookup([row]) for row in rows]), model.lookup(rows))
    assert np.ptp(model.lookup(rows), axis=0).any()


def test_it_is_saved_loaded_and_pickled(subject, tmp_path):
    subject.model.save(tmp_path / "m")
    for again in (gce.load(tmp_path / "m"), pickle.loads(pickle.dumps(subject.model))):
        assert same_bits(again.lookup(subject.new), subject.model.lookup(subject.new))
        assert gce.extend(subject.new, again).id == gce.extend(subject.new, subject.model).id


def test_saved_counts_add_up(subject, tmp_path):
    for day, rows in subject.past.groupby("day"):
        gce.count(rows, COLUMNS, **subject.counting).save(tmp_path / str(day))
    assert gce.train([tmp_path / "1", tmp_path / "2"], **subject.training).id == subject.model.id


def test_it_is_extended_once(subject):
    base, extended = subject.model, gce.extend(subject.new, subject.model)
    assert (extended.feature_names, extended.space_id) == (base.feature_names, base.space_id)
    assert not same_bits(extended.lookup(subject.later), base.lookup(subject.later))
    assert gce.extend(subject.new, extended) is extended
    assert gce.extend(gce.count(subject.new, COLUMNS, **subject.counting), base).id == extended.id


@pytest.mark.parametrize("columns", [["shop", "sku"], ["lane"], ["lane", "shop", "sku"]])
def test_a_selection_keeps_its_floats(subject, columns, tmp_path):
    subject.model.select(columns).save(tmp_path / "m")
    whole, found = (
        by_name(subject.model, subject.new),
        by_name(gce.load(tmp_path / "m"), subject.new),
    )
    others = set(COLUMNS) - set(columns)
    assert set(found) == {name for name in whole if not any(other in name for other in others)}
    assert found.equals(whole[list(found)])


def test_the_exported_join_gives_each_float_by_name(subject, tmp_path):
    join = gce.export(subject.model, tmp_path / "lookup.parquet", dialect="duckdb", flat=True)
    database = duckdb.connect()
    database.register("gce_lookup", pq.read_table(tmp_path / "lookup.parquet"))
    database.register("source_rows", subject.new)
    found, expected = database.sql(join).df().sort_values("id"), by_name(subject.model, subject.new)
    assert np.array_equal(found[[f"embedding_{name}" for name in expected]], expected)


def test_spark_fits_and_writes_it(subject, spark, table):
    assert subject.fit(spark.createDataFrame(subject.past)).id == subject.model.id
    gce.write(spark.createDataFrame(subject.new), subject.model, table)
    written = read_delta(spark, table).sort_values("id")
    assert same_bits(stacked(written["embedding"]), subject.model.lookup(subject.new))


def test_it_is_described_and_compared(subject, tmp_path):
    assert subject.model.id in gce.inspect(subject.model, html=tmp_path / "page.html")
    assert gce.drift(subject.new, subject.model)["verdict"].tolist() == ["extend", "keep", "keep"]
    found = gce.diff(subject.model, gce.extend(subject.new, subject.model))
    assert found["added"].tolist() == [1, 0, 0]
