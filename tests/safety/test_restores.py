"""What a table holds after RESTORE decides what is a repeat, and which models may write."""

from datetime import datetime

import pytest

import gce_spark as gce
from gce_spark._spark.delta import log
from gce_spark.errors import StorageError
from tests import support
from tests.safety.test_lineage import with_new


def restore(spark, table, version, how="version"):
    name, target = f"delta.`{table}`", f"VERSION AS OF {version}"
    if how == "version":
        spark.sql(f"RESTORE TABLE {name} TO {target}").collect()
        return
    committed = (table / f"_delta_log/{version:020}.json").stat().st_mtime
    # In a session of another zone than the JVM's, Delta shifts the time that it is given twice.
    time, zone = (
        datetime.fromtimestamp(committed + 0.002),
        spark._jvm.java.util.TimeZone.getDefault(),
    )
    with support.setting(spark, "spark.sql.session.timeZone", zone.getID()):
        spark.sql(f"RESTORE TABLE {name} TO TIMESTAMP AS OF '{time:%F %T.%f}'").collect()


@pytest.fixture
def append(frame, model, tmp_path):
    def run(day, **options):
        options = {"mode": "append", "run_id": f"day {day}", **options}
        return gce.write(frame.where(f"day = {day}"), model, tmp_path / "t", **options).skipped

    return run


def days(spark, table):
    return support.read_delta(spark, table)["day"].value_counts().to_dict()


def test_runs_that_were_undone_are_written_again(spark, append, tmp_path):
    table = tmp_path / "t"
    assert not any(append(day) for day in (1, 2, 3))
    restore(spark, table, 0)
    assert [append(1), append(2), append(3, write_engine="spark")] == [True, False, False]
    assert days(spark, table) == {1: 150, 2: 150, 3: 150}
    restore(spark, table, 1, "time")  # Day 2 is back in its first commit, and day 3 is gone.
    assert [append(2), append(3)] == [True, False]
    assert days(spark, table) == {1: 150, 2: 150, 3: 150}


def test_so_are_a_streams_batches(spark, append, tmp_path):
    def batch(number):
        return append(number + 1, run_id="stream", batch_id=number)

    assert not any(map(batch, (0, 1, 2)))
    restore(spark, tmp_path / "t", 0)
    assert list(map(batch, (0, 1, 2, 1))) == [True, False, False, True]
    assert days(spark, tmp_path / "t") == {1: 150, 2: 150, 3: 150}


def test_and_runs_from_before_the_recent_commits(spark, append, tmp_path, monkeypatch):
    assert not any(append(day) for day in (1, 2))
    restore(spark, tmp_path / "t", 0)
    monkeypatch.setattr(log, "_RECENT_COMMITS", 1)
    assert [append(2), append(1)] == [False, True]
    assert days(spark, tmp_path / "t") == {1: 150, 2: 150}


def test_the_model_whose_rows_came_back_may_write(spark, frame, model, tmp_path):
    first, sibling, table = with_new(model, 1), with_new(model, 2), tmp_path / "t"
    gce.write(frame, first, table)
    gce.write(frame, sibling, table, mode="overwrite")
    restore(spark, table, 0, "time")
    with pytest.raises(StorageError, match="another line"):
        gce.write(frame, sibling, table, mode="append")
    assert gce.write(frame, first, table, mode="append").version == 3


def test_a_stateful_stream_goes_on_after_a_replayed_batch(spark, frame, sales, model, tmp_path):
    def run():
        def append(batch, _):
            gce.write(batch, model, tmp_path / "t", mode="append")

        rows = (
            spark.readStream.schema(frame.schema).parquet(f"{tmp_path}/in").dropDuplicates(["id"])
        )
        writer = rows.writeStream.foreachBatch(append).trigger(availableNow=True)
        writer.option("checkpointLocation", f"{tmp_path}/c").start().awaitTermination()

    (tmp_path / "in").mkdir()
    sales[:300].to_parquet(tmp_path / "in/0.parquet")
    run()
    for commit in (tmp_path / "c/commits").iterdir():  # As if it had died after Delta's commit.
        commit.unlink()
    for state in list((tmp_path / "c/state").rglob("*1.delta*")):
        state.unlink()
    run()
    sales[200:].to_parquet(tmp_path / "in/1.parquet")
    run()
    assert sorted(support.read_delta(spark, tmp_path / "t")["id"]) == list(range(600))
