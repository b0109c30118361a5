"""Inputs on which reading or writing files directly could differ from Spark's own way."""

import datetime as dt
import json
import shutil
from decimal import Decimal

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyspark.sql import types as T

import gce_spark as gce
from gce_spark._host.messages import noting
from gce_spark._spark.count import shuffle
from gce_spark._spark.delta.direct import Staging
from gce_spark._spark.delta.transaction import DeltaFolder
from gce_spark._spark.runtime import stores
from gce_spark._spark.runtime.delta_adapter import DeltaWrite
from gce_spark._store.paths import s3_options
from gce_spark._workers.stores import Store
from tests import support
from tests.safety.test_direct import actions, unlogged

ROWS = pd.DataFrame({"a": list("xyxz"), "b": list("uuvv")})


def counted(df):
    """The counts, and the report of who read the rows."""
    with noting(report := {}):
        return gce.count(df, "a,b"), report["counting"]


def check_counts(df, engine):
    counts, report = counted(df)
    assert support.as_dicts(counts) == support.as_dicts(gce.count(df.toPandas(), "a,b"))
    assert report["engine"] == engine, report
    return counts


def test_a_partitioned_catalog_table_has_no_known_size(spark):
    rows = spark.createDataFrame(ROWS.assign(day=[1, 1, 2, 2]))
    rows.write.format("parquet").partitionBy("day").saveAsTable("default.unsized")
    assert check_counts(spark.table("default.unsized"), "direct").rows == 4


def test_only_the_files_of_the_scan_are_counted(spark, tmp_path):
    ROWS.assign(day=1).to_parquet(tmp_path / "t", partition_cols=["day"])
    ROWS[:3].to_parquet(tmp_path / "t/stray.parquet")
    assert check_counts(spark.read.parquet(f"{tmp_path}/t"), "direct").rows == 4
    twice = spark.read.parquet(*[f"{tmp_path}/t/stray.parquet"] * 2)
    assert check_counts(twice, "direct").rows == twice.count()


def test_a_percent_sign_in_a_delta_tables_path(spark, tmp_path):
    rows = spark.createDataFrame(ROWS.assign(part="100%25"))
    rows.write.save(f"{tmp_path}/a%41", "delta", partitionBy=["part"])
    check_counts(spark.read.format("delta").load(f"{tmp_path}/a%41"), "direct")


def test_columns_that_the_schema_renames_or_narrows(spark, tmp_path):
    ids = [pa.field(name, pa.int32(), metadata={"PARQUET:field_id": n}) for name, n in ["a1", "b2"]]
    pq.write_table(pa.table([[1, 300], [7, 8]], schema=pa.schema(ids)), tmp_path / "t.parquet")
    check_counts(spark.read.schema("a byte, b int").parquet(str(tmp_path)), "spark")
    swapped = [
        T.StructField(name, T.IntegerType(), metadata={"parquet.field.id": n})
        for name, n in [("a", 2), ("b", 1)]
    ]
    with support.setting(spark, "spark.sql.parquet.fieldId.read.enabled", "true"):
        counts = check_counts(
            spark.read.schema(T.StructType(swapped)).parquet(str(tmp_path)), "spark"
        )
    assert counts.pair(("a", 7), ("b", 1)) == 1


def test_rows_that_were_deleted_after_the_frame_was_opened(spark, tmp_path):
    spark.createDataFrame(ROWS).coalesce(1).write.save(f"{tmp_path}/t", "delta")
    df, table = spark.read.format("delta").load(f"{tmp_path}/t"), f"delta.`{tmp_path}/t`"
    spark.sql(f"ALTER TABLE {table} SET TBLPROPERTIES (delta.enableDeletionVectors = true)")
    spark.sql(f"DELETE FROM {table} WHERE a = 'x'").collect()
    try:
        expected = len(df.select("a", "b").collect())
    except Exception:
        with pytest.raises(gce.errors.GceError):
            counted(df)
    else:
        assert check_counts(df, "spark").rows == expected == 2


def test_counting_falls_back_and_says_why(cli, spark, tmp_path, monkeypatch):
    ROWS.to_parquet(tmp_path / "in.parquet")
    df, listed = spark.read.parquet(f"{tmp_path}/in.parquet"), shuffle.scanned_files
    with monkeypatch.context() as patch:
        patch.setenv("DATABRICKS_RUNTIME_VERSION", "17.3")
        assert "Databricks" in counted(df)[1]["engine_reason"]
    monkeypatch.setattr(shuffle, "scanned_files", lambda *given: 2 * listed(*given))
    counts, report = counted(df)
    assert (counts.rows, report["engine_reason"]) == (4, "the files hold 8 rows, not 4")
    monkeypatch.setattr(shuffle, "scanned_files", lambda java, index: index.noSuchMethod())
    options = [f"--counts={tmp_path}/c", "--columns=a,b", f"--report={tmp_path}/r.json"]
    assert (
        "spark, since the direct engine failed"
        in cli("count", tmp_path / "in.parquet", *options).out
    )
    assert (
        "noSuchMethod" in json.loads((tmp_path / "r.json").read_text())["counting"]["engine_reason"]
    )


def test_s3_settings_come_from_wherever_hadoop_has_them(spark):
    context = spark.sparkContext._jsc.hadoopConfiguration()
    context.set("fs.s3a.endpoint", "http://127.0.0.1:1")
    try:
        assert s3_options("b")["endpoint_override"] == "127.0.0.1:1"
        with support.setting(spark, "fs.s3a.bucket.b.endpoint", "http://127.0.0.1:2"):
            assert s3_options("b")["endpoint_override"] == "127.0.0.1:2"
    finally:
        context.unset("fs.s3a.endpoint")


def test_an_executor_that_sees_other_bytes_leaves_the_counting_to_spark(
    spark, tmp_path, monkeypatch
):
    """As where each host has a file of its own at one path, of the same size and rows."""
    for name, rows in {"ours": ROWS, "theirs": ROWS.replace("z", "w")}.items():
        support.save(tmp_path, rows.to_parquet(), f"{name}{tmp_path}/t.parquet")
    shutil.copy(f"{tmp_path}/ours{tmp_path}/t.parquet", tmp_path)
    df = spark.read.parquet(f"{tmp_path}/t.parquet")
    for is_one_machine in (True, False):  # Every task checks, and on a cluster one does so first.
        monkeypatch.setattr(stores, "is_local", lambda _, found=is_one_machine: found)
        for name, engine in {"ours": "direct", "theirs": "spark"}.items():
            store = Store(prefix=f"{tmp_path}/{name}")
            monkeypatch.setattr(shuffle, "describe_store", lambda *_, s=store, **__: s)
            check_counts(df, engine)
        assert counted(df)[1]["engine_reason"].endswith("it finds another file than Spark does")


def test_a_store_that_only_hadoop_knows(spark, model, tmp_path):
    """ViewFs, with a local folder mounted in it."""
    ROWS.to_parquet(support.save(tmp_path, "", "in/t.parquet"))
    with support.setting(spark, "fs.viewfs.mounttable.box.link./data", tmp_path.as_uri()):
        df = spark.read.parquet("viewfs://box/data/in")
        other = gce.train(check_counts(df, "spark"), method="spectral")
        assert "does not name the files" in gce.write(df, other, tmp_path / "t").engine_reason
        model.save("viewfs://box/data/m")
        other.save("viewfs://box/data/m", overwrite=True)
        assert gce.load("viewfs://box/data/m", version=model.id).id == model.id
    assert gce.load(tmp_path / "m").id == other.id


def with_cells(spark, schema, *cells):
    rows = [("g0-p0", "g0-s0", cell) for cell in cells]
    return spark.createDataFrame(rows, f"sku string, shop string, {schema}").coalesce(1)


@pytest.mark.parametrize("zone", ["America/New_York", "GMT+8", "UTC+02:00", "PST", "Z"])
def test_bounds_of_instants_are_in_utc(spark, model, tmp_path, zone):
    times = [dt.datetime(2024, 11, 3, *at, tzinfo=dt.timezone.utc) for at in [(5, 30), (6, 10)]]
    with support.setting(spark, "spark.sql.session.timeZone", zone):
        df = with_cells(spark, "at timestamp", *times)
        gce.write(df, model, tmp_path / "t", write_engine="direct")
        written = spark.read.format("delta").load(f"{tmp_path}/t")
        assert len(written.where("at > TIMESTAMP '2024-11-03 06:00:00Z'").collect()) == 1
    stats = json.loads(actions(tmp_path / "t", "add")[0]["stats"])
    bounds = [stats[side]["at"] for side in ("minValues", "maxValues")]
    assert bounds == ["2024-11-03T05:30:00.000Z", "2024-11-03T06:10:00.000Z"]


def test_bounds_of_numbers_are_logged_as_spark_logs_them(spark, model, tmp_path):
    df = with_cells(spark, "price decimal(30, 2)", Decimal("12.50"), Decimal("1" * 27 + ".01"))
    df, logged = df.selectExpr("*", "CAST(0.1 AS float) AS share"), []
    for engine in ("direct", "spark"):
        gce.write(df, model, tmp_path / engine, write_engine=engine)
        stats = json.loads(actions(tmp_path / engine, "add")[0]["stats"], parse_float=Decimal)
        logged.append([stats["minValues"], stats["maxValues"]])
    assert logged[0] == logged[1]


def test_partition_values_too_long_for_a_folders_name(spark, model, tmp_path):
    values = ["я" * 48, "я" * 49]
    df = with_cells(spark, "part string", *values)
    gce.write(df, model, tmp_path / "t", partition_by="part", write_engine="direct")
    assert sorted(support.read_delta(spark, tmp_path / "t")["part"]) == values


@pytest.mark.parametrize("batch_id", [None, 4])
def test_a_named_append_commits_no_empty_file(frame, model, tmp_path, batch_id):
    gce.write(frame, model, tmp_path / "t", mode="append", run_id="r", batch_id=batch_id)
    assert [len(actions(tmp_path / "t", "add")), unlogged(tmp_path / "t")] == [1, set()]


@pytest.mark.parametrize("step", ["start", "tasks", "commit"])
def test_a_direct_write_that_fails_is_left_to_spark(
    spark, frame, model, tmp_path, monkeypatch, step
):
    def fail(*_):
        spark._jvm.java.lang.Integer.parseInt("no number")

    job = Staging._job
    if step == "tasks":

        def failing_job(self, faults):
            rows, found = job(self, faults)
            return rows.drop("c0"), found

        monkeypatch.setattr(Staging, "_job", failing_job)
    elif step == "start":
        monkeypatch.setattr(DeltaFolder, "__init__", fail)
    else:
        monkeypatch.setattr(DeltaWrite, "add_files", fail)
    with pytest.raises(gce.errors.GceError, match="failed"):
        gce.write(frame, model, tmp_path / "t", write_engine="direct")
    shutil.rmtree(tmp_path / "t", ignore_errors=True)
    report = gce.write(frame, model, tmp_path / "t")
    assert (report.engine, report.version) == ("spark", 0)
    assert report.engine_reason.startswith("the direct engine failed: ")
    assert len(support.read_delta(spark, tmp_path / "t")) == 600


@pytest.mark.parametrize("seed", range(3))
def test_rows_that_the_driver_numbers_get_the_folds_that_a_shuffle_gives(spark, tmp_path, seed):
    rows = support.zipf_table(seed, 3_000, [3, 9]).assign(y=lambda rows: rows.index % 3 == 0)
    for at in range(3):  # Two of the files are the same.
        rows[: 1_000 + 2_000 * (at == 2)].to_parquet(tmp_path / f"{at}.parquet", row_group_size=400)
    df, options = gce.read(tmp_path, spark=spark), {"label": "y", "features": "statistics"}
    with noting(report := {}):
        direct = gce.fit(df, "c0,c1", **options)
    assert report["counting"]["engine"] == "direct"
    for plain in (df.repartition(2), df.toPandas()):
        other = gce.fit(plain, "c0,c1", **options)
        found, expected = (
            support.stacked(gce.encode(df.toPandas(), m)["embedding"]) for m in (direct, other)
        )
        assert (direct.id, support.same_bits(found, expected)) == (other.id, True)
