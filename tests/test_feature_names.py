"""Every float has a name of its own, whatever the columns are called."""

import duckdb
import numpy as np
import pyarrow.parquet as pq
import pytest

import gce_spark as gce
from gce_spark._values.names import distinct


@pytest.fixture(scope="module")
def rows(sales):
    return sales.rename(columns={"shop": "sku_past"})


@pytest.fixture(scope="module")
def clashing(rows):
    """The statistics of sku_past, and the temporal features of sku, both have a sku_past_rate."""
    options = {"label": "y", "fold_by": "id", "time_column": "day"}
    return gce.fit(rows[rows["day"] < 4], "sku,sku_past", features="statistics,temporal", **options)


def test_only_a_name_that_comes_again_changes():
    assert distinct(["a", "b", "A", "a", "a__2"]) == ["a", "b", "A__2", "a__3", "a__2__2"]


def test_flat_columns_are_the_floats_of_lookup(clashing, rows, spark, tmp_path):
    new, columns = rows[rows["day"] == 4], [f"embedding_{n}" for n in clashing.feature_names]
    assert {"sku_past_rate", "sku_past_rate__2"} <= set(clashing.feature_names)
    join = gce.export(clashing, tmp_path / "lookup.parquet", dialect="duckdb", flat=True)
    database = duckdb.connect()
    database.register("gce_lookup", pq.read_table(tmp_path / "lookup.parquet"))
    database.register("source_rows", new)
    for found in (
        gce.encode(new, clashing, layout="flat", cross_fit=False),
        gce.encode(spark.createDataFrame(new), clashing, layout="flat", cross_fit=False).toPandas(),
        database.sql(join).df(),
    ):
        assert np.array_equal(found.sort_values("id")[columns], clashing.lookup(new))
