"""What is committed is what was checked, in the table that was checked. Nothing is taken back."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._spark.delta import writing
from gce_spark._spark.runtime.delta_adapter import DeltaWrite
from gce_spark.errors import DataCheckError, InputError, StorageError
from tests import support
from tests.safety.test_lineage import with_new
from tests.support import read_delta, same_bits, stacked, versions

BY_SPARK = {"write_engine": "spark"}


def while_it_writes(just_before_the_commit, df, folder, write, action):
    """Holds a task of Spark's writer, whose transaction has then begun, until `action` is done."""
    armed, begun, done = (str(folder / name) for name in ("armed", "begun", "done"))

    @F.udf("long")
    def held(value):
        while Path(armed).exists() and not Path(done).exists():
            Path(begun).touch()
            time.sleep(0.02)
        return value

    just_before_the_commit(Path(armed).touch)
    with ThreadPoolExecutor(1) as pool:
        outcome = pool.submit(write, df.withColumn("id", held("id")))
        try:
            support.wait_for(lambda: outcome.done() or Path(begun).exists(), "the write")
            action()
        finally:
            Path(done).touch()
        return outcome.result()


@pytest.mark.parametrize("engine", ["direct", "spark"])
@pytest.mark.parametrize("moment", ["before", "during"])
def test_of_two_siblings_that_race_one_is_refused(
    spark, frame, model, tmp_path, monkeypatch, just_before_the_commit, engine, moment
):
    ours, theirs = with_new(model, 1), with_new(model, 2)
    table, commit = tmp_path / "t", DeltaWrite.commit
    support.write_day(frame, model, table, 1, partition_by="day")

    def write(df):
        support.write_day(df, ours, table, 2, write_engine=engine)

    def overtake():
        gce.write(frame.where("day = 3"), theirs, table, mode="append")

    def commit_late(transaction):
        monkeypatch.setattr(DeltaWrite, "commit", commit)
        with ThreadPoolExecutor(1) as pool:
            pool.submit(overtake).result()
        commit(transaction)

    def race():
        if moment == "before":
            just_before_the_commit(overtake)
        elif engine == "direct":
            monkeypatch.setattr(DeltaWrite, "commit", commit_late)
        else:
            return while_it_writes(just_before_the_commit, frame, tmp_path, write, overtake)
        return write(frame)

    with pytest.raises(StorageError, match="another line"):
        race()
    assert (set(read_delta(spark, table)["day"]), versions(table)) == ({1, 3}, 2)


def test_another_writers_rows_stay_beside_a_write_that_is_tried_again(
    spark, frame, model, tmp_path, just_before_the_commit
):
    table = str(tmp_path / "t")
    gce.write(frame.where("id < 5"), model, table)
    theirs = gce.encode(frame.where("id = 5"), model).write.format("delta").mode("append")

    def write(df):
        return gce.write(df.where("id > 5"), model, table, mode="append", run_id="a", **BY_SPARK)

    report = while_it_writes(
        just_before_the_commit, frame, tmp_path, write, lambda: theirs.save(table)
    )
    assert (report.version, sorted(read_delta(spark, table)["id"])) == (2, list(range(600)))


def test_backfills_of_two_partitions_do_not_conflict(
    spark, frame, model, tmp_path, just_before_the_commit
):
    def backfill(df, day=2):
        return support.write_day(df, model, tmp_path / "t", day, retries=0, **BY_SPARK)

    gce.write(frame, model, tmp_path / "t", partition_by="day")
    report = while_it_writes(
        just_before_the_commit, frame, tmp_path, backfill, lambda: backfill(frame, 3)
    )
    assert (report.version, len(read_delta(spark, tmp_path / "t"))) == (2, 600)


def test_a_table_with_deleted_rows_and_a_change_feed_takes_more(spark, frame, model, tmp_path):
    table = tmp_path / "t"
    gce.write(frame, model, table)
    features = "delta.enableDeletionVectors = true, delta.enableChangeDataFeed = true"
    spark.sql(f"ALTER TABLE delta.`{table}` SET TBLPROPERTIES ({features})").collect()
    gce.write(frame.where("id < 5"), model, table, replace_where="id < 100", retries=0)
    gce.write(frame.where("id = 5"), model, table, mode="append", retries=0)
    assert spark.read.load(str(table), "delta").count() == 506


def test_a_kept_metadata_column_does_not_pass_for_the_tables(frame, model, tmp_path):
    df = frame.select("*", "_metadata")
    for version in range(2):
        assert gce.write(df, model, tmp_path / "t", mode="append", retries=0).version == version


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("DELETE FROM {} WHERE id >= 300", "changed"),
        ("DELETE FROM {}", "changed"),
        ("UPDATE {} SET day = 9", "outside"),
    ],
)
def test_an_input_that_changes_leaves_no_row_and_the_retry_writes(
    spark, frame, model, tmp_path, just_before_the_commit, change, message
):
    source, table = f"delta.`{tmp_path}/in`", tmp_path / "t"
    frame.coalesce(1).write.save(f"{tmp_path}/in", "delta")
    run = (
        {"mode": "append", "run_id": "a"} if message == "changed" else {"replace_where": "day < 9"}
    )
    just_before_the_commit(lambda: spark.sql(change.format(source)).collect())
    with pytest.raises(DataCheckError, match=message):
        gce.write(spark.table(source), model, table, **run, **BY_SPARK)
    assert not [*table.glob("_delta_log/*.json")]
    assert gce.write(frame, model, table, **run).version == 0


def test_a_partition_that_empties_is_noticed(spark, frame, model, tmp_path, just_before_the_commit):
    gone = str(tmp_path / "gone")
    is_there = F.udf(lambda _: not Path(gone).exists(), "boolean")
    gce.write(frame, model, tmp_path / "t")
    just_before_the_commit(Path(gone).touch)
    with pytest.raises(DataCheckError, match="is empty"):
        gce.write(frame.where(is_there("id")), model, tmp_path / "t", mode="overwrite", **BY_SPARK)
    assert versions(tmp_path / "t") == 1


@pytest.mark.parametrize("can_persist", [True, False])
def test_a_limit_and_a_shuffle_are_written(spark, model, tmp_path, monkeypatch, can_persist):
    if not can_persist:  # As on serverless compute.
        monkeypatch.setattr(writing, "persist_rows", lambda _: nullcontext(False))
    rows = spark.range(0, 400, 1, 4).selectExpr(
        "id", "concat('g0-p', id % 3) AS sku", "'g0-s0' AS shop"
    )
    for df in (rows.limit(150), rows.where("id < 150").repartition(3)):
        assert gce.write(df, model, tmp_path / "t", mode="append", **BY_SPARK).rows == 150
    written = read_delta(spark, tmp_path / "t")
    assert (len(written), versions(tmp_path / "t")) == (300, 2)
    assert same_bits(stacked(written["embedding"]), model.lookup(written))


def test_rows_that_differ_each_time_are_drawn_once(spark, frame, model, tmp_path):
    coin = F.udf(lambda _: time.time_ns() // 1_000 % 2 == 0, "boolean").asNondeterministic()
    report = gce.write(frame.where(coin("id")), model, tmp_path / "t", **BY_SPARK)
    assert 0 < report.rows == len(read_delta(spark, tmp_path / "t")) < 600


@pytest.mark.parametrize("engine", ["direct", "spark"])
def test_text_that_a_partition_would_lose_is_refused(frame, model, tmp_path, engine):
    for text in ("", "__HIVE_DEFAULT_PARTITION__"):
        df = frame.withColumn("region", F.when(F.col("id") == 7, text).otherwise("north"))
        with pytest.raises(DataCheckError, match="partition column 'region' holds empty text"):
            gce.write(df, model, tmp_path / "t", partition_by="region", write_engine=engine)
    assert not (tmp_path / "t").exists()


def test_bad_rows_commit_nothing_and_block_no_later_write(frame, model, table):
    garbled = F.when(F.col("id") == 599, F.unhex(F.lit("ff")).cast("string"))
    with pytest.raises(InputError, match="UTF-8"):
        gce.write(frame.withColumn("shop", F.coalesce(garbled, "shop")), model, table, **BY_SPARK)
    assert gce.write(frame, model, table).version == 0


def test_only_the_floats_lose_their_statistics(spark, frame, model, tmp_path):
    gce.write(frame, model, tmp_path / "t", **BY_SPARK)
    group = pq.read_metadata(next((tmp_path / "t").glob("*.parquet"))).row_group(0)
    has_statistics = [group.column(at).is_stats_set for at in range(group.num_columns)]
    assert has_statistics == [True] * len(frame.columns) + [spark.version < "4"]
    assert not spark.sql("SET").where("key LIKE 'parquet.%'").collect()
