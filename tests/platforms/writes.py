"""A table's life on both engines, as a program for a cluster or an object store.

Takes a local folder with `in.parquet`, and the folder in which the tables are made.
"""

import sys
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pytest

import gce_spark as gce
from gce_spark._spark.delta import landing
from gce_spark.errors import DataCheckError, StorageError


def live(df, model, refit, table, engine):
    def write(rows, model=model, **options):
        return gce.write(rows, model, table, write_engine=engine, **options)

    def backfill(day):
        return write(df.where(f"day = {day}"), replace_where=f"day = {day}", partition_by="day")

    def lose(*arguments):
        landing.commit = commit
        write(df.where("day = 1"), refit, mode="overwrite")
        commit(*arguments)

    with ThreadPoolExecutor(3) as pool:
        assert {(r.version, r.engine) for r in pool.map(backfill, [1, 2, 3])} == {
            (version, engine) for version in range(3)
        }
    with pytest.raises(DataCheckError, match="outside"):
        write(df, replace_where="day = 1")
    commit, landing.commit = landing.commit, lose
    with pytest.raises(StorageError, match="taken back"):
        write(df, mode="append", run_id="rest")
    rest = df.where("day > 1")
    assert [write(rest, refit, mode="append", run_id="rest").skipped for _ in "12"] == [False, True]
    found = gce.read(table).toPandas().sort_values("id")
    assert list(found["id"]) == list(range(600))
    assert list(map(list, found["embedding"])) == refit.lookup(found).tolist()


if __name__ == "__main__":
    source, tables = f"{sys.argv[1]}/in.parquet", sys.argv[2]
    rows = pd.read_parquet(source)
    models = [gce.fit(part, "sku,shop", method="spectral", dim=4) for part in (rows, rows[100:])]
    for engine in ("direct", "spark"):
        live(gce.read(source), *models, f"{tables}/{engine} table", engine)
