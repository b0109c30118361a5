"""A table that is written more than once: backfills, repeats, appends and races."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._spark.delta import commit, log
from gce_spark.errors import StorageError, WriteError
from tests.support import read_delta, versions, write_day


def test_backfills_and_the_null_partition(spark, frame, sales, model, table):
    df = frame.withColumn("day", F.expr("nullif(day, 4)"))
    for day in (3, 3, 2):
        write_day(df, model, table, day, partition_by=["day"])
    for rows in (df.where("day IS NULL"), df.where("day IS NULL AND id < 100")):
        gce.write(rows, model, table, replace_where="day IS NULL")
    write_day(df.where("id < 0"), model, table, 2, allow_empty=True)
    expected = sales.query("day == 3 or (day == 4 and id < 100)")["id"]
    assert sorted(read_delta(spark, table)["id"]) == list(expected)


def test_a_repeated_append_is_skipped(spark, frame, sales, model, monkeypatch, capsys):
    spark.sql("DROP DATABASE IF EXISTS shop_data CASCADE")
    spark.sql("CREATE DATABASE shop_data")
    extended = gce.extend(sales.assign(sku=sales["sku"].replace("g0-p0", "g0-new")), model)

    def append(run_id, model):
        return gce.write(frame, model, "shop_data.appended", mode="append", run_id=run_id)

    assert [append(*run).skipped for run in (("9", model), ("9", model), ("2", extended))] == [
        False,
        True,
        False,
    ]
    assert "Skipped: run '9'" in capsys.readouterr().err
    monkeypatch.setattr(log, "_RECENT_COMMITS", 1)  # As if the history had expired.
    assert append("9", model).skipped
    assert spark.table("shop_data.appended").count() == 1_200
    assert write_day(frame.where("id < 8"), model, "shop_data.appended", 1).version == 2
    assert spark.table("shop_data.appended").count() == 902


def test_a_range_of_partitions_is_replaced(spark, frame, sales, model, table):
    gce.write(frame, model, table, partition_by=["day"])
    days = "day BETWEEN 1 AND 2"
    gce.write(frame.where(f"{days} AND id < 300"), model, table, replace_where=days)
    left = sales[~sales["day"].between(1, 2) | (sales["id"] < 300)]
    assert sorted(read_delta(spark, table)["id"]) == list(left["id"])
    assert spark.conf.get("spark.sql.alwaysInlineCommonExpr", None) is None


def test_overwriting_replaces_every_partition(spark, frame, model, refit, table):
    gce.write(frame, model, table, partition_by=["day"])
    spark.conf.set("spark.sql.sources.partitionOverwriteMode", "dynamic")
    try:
        gce.write(frame.where("day = 1"), refit, table, mode="overwrite")
    finally:
        spark.conf.unset("spark.sql.sources.partitionOverwriteMode")
    assert set(read_delta(spark, table)["day"]) == {1}
    with pytest.raises(StorageError, match="incompatible"):
        write_day(frame, model, table, 2)


@pytest.mark.parametrize("in_catalog", [False, True])
def test_awkward_names_are_written_and_appended_to(spark, frame, sales, table, in_catalog):
    names = ["id", "the.day", "pack size", "back`tick", "y"]
    model = gce.fit(sales.set_axis(names, axis=1), names[2:4], method="spectral")
    table = f"default.t{table[-32:]}" if in_catalog else f"{table}/it's a `table` (1)"
    for _ in range(2):
        gce.write(
            frame.toDF(*names),
            model,
            table,
            mode="append",
            partition_by=["the.day"],
            layout="columns",
        )
    rows = gce.read(table, spark=spark).toPandas()
    assert list(rows.columns) == [*names, "embedding_pack size", "embedding_back`tick"]
    assert len(rows) == 1_200


@pytest.mark.parametrize("partition_by", [["day"], []])
def test_four_parallel_backfills_all_land(spark, frame, sales, model, table, partition_by):
    def backfill(day):
        return write_day(frame, model, table, day, partition_by=partition_by).version

    with ThreadPoolExecutor(4) as pool:
        assert sorted(pool.map(backfill, [1, 2, 3, 4])) == [0, 1, 2, 3]
    assert sorted(read_delta(spark, table)["id"]) == list(sales["id"])


@pytest.mark.parametrize(("retries", "error"), [(0, WriteError), (3, StorageError)])
def test_a_lost_race_is_checked_again(frame, model, refit, table, monkeypatch, retries, error):
    real = commit.commit

    def lose(*arguments):
        monkeypatch.setattr(commit, "commit", real)
        gce.write(frame, refit, table)
        real(*arguments)

    monkeypatch.setattr(commit, "commit", lose)
    with pytest.raises(error):
        gce.write(frame, model, table, mode="append", retries=retries)
    assert versions(table) == 1
