"""Four weeks of nightly jobs, in miniature."""

import pandas as pd
import pytest

import gce_spark as gce
from gce_spark.errors import StorageError
from tests import support
from tests.support import read_delta, same_bits, stacked

COLUMNS, FIT = ["sku", "shop"], {"method": "spectral", "dim": 4, "min_count": 3}


def rows_of(day):
    """Each week brings a product that sells once a day, and so gets a vector on its third day."""
    rows = support.sales(60, seed=day).assign(day=day, id=lambda rows: rows["id"] + 100 * day)
    rows.loc[0, COLUMNS] = [f"g1-week{day // 7}", "g1-s0"]
    return rows


@pytest.mark.slow
def test_every_row_has_the_vector_of_the_version_that_it_names(spark, tmp_path):
    folder, table = tmp_path / "m", tmp_path / "t"
    options = {"model_column": "model", "partition_by": "day", "quiet": True}

    def frame(days):
        return spark.createDataFrame(pd.concat(map(rows_of, days))).coalesce(1)

    def encode(days, model=folder):
        where = f"day BETWEEN {days[0]} AND {days[-1]}"
        gce.write(frame(days), model, table, replace_where=where, **options)

    def night(day):
        gce.extend(rows_of(day), folder, quiet=True).save(folder, overwrite=True)
        if day == 16:
            encode([day])
        else:
            gce.write(frame([day]), folder, table, mode="append", run_id=str(day), **options)

    def refit(days):
        gce.fit(frame(days), COLUMNS, **FIT).save(folder, overwrite=True)
        gce.write(frame(days), folder, table, mode="overwrite", **options)

    def check(days):
        rows = read_delta(spark, table)
        assert sorted(rows["id"]) == list(pd.concat(map(rows_of, range(days)))["id"])
        for version, written in rows.groupby("model"):
            expected = gce.load(folder, version=version).lookup(written)
            assert same_bits(stacked(written["embedding"]), expected)
        return rows["model"].nunique()

    refit(range(7))
    for day in range(7, 28):
        if day == 21:
            assert check(day) == 13  # The fit and 14 nights, of which the backfill replaced two.
            refit(range(day))
        if day == 16:  # A night with bad rows is rolled back, and run again with the right ones.
            good = gce.load(folder).id
            gce.extend(rows_of(day).replace("g1-s0", "oops"), folder).save(folder, overwrite=True)
            encode([day])
            gce.rollback(folder, good)
            with pytest.raises(StorageError, match="another line"):
                encode([day + 1], gce.extend(rows_of(day), folder))
        night(day)
        if day == 10:  # A retry.
            before = gce.load(folder).id
            night(day)
            assert gce.load(folder).id == before
        if day == 12:  # A backfill, with the model of its day.
            encode(range(8, 11), gce.load(folder, version=before))
    assert check(28) == 8
    counts = gce.load(folder).vectors("sku").set_index("value")["count"]
    assert ([counts[f"g1-week{week}"] for week in range(4)], counts.sum()) == ([7] * 4, 28 * 60)
