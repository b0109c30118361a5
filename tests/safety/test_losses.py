"""A run that fails, is refused or is skipped leaves every model, table and file as it was."""

import re

import pytest
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._store import folders
from gce_spark.errors import GceError, SettingsError, StorageError
from tests.support import contents, expects, read_delta, versions

RUN = ["run", "sales.csv", "--columns=sku,shop", "--method=spectral", "--model=m", "--output=./t"]


def test_refused_and_skipped_runs_change_nothing(cli, folder, sales):
    assert cli(*RUN, "--mode=append", "--run-id=seen").code == 0
    sales.rename(columns={"y": "a name"}).to_csv("renamed.csv", index=False)
    (folder / "job.yaml").write_text("model: m\noutput: ./t\nmode: overwrite\n")
    before, again = contents(folder), [*RUN, "--dim=1", "--overwrite-model"]
    for arguments, code, message in (
        ([*again, "--mode=append", "--run-id=new"], 2, "incompatible"),
        ([*again, "--mode=append", "--run-id=seen"], 0, "Skipped"),
        ([*again, "--mode=ignore"], 0, "Skipped"),
        (["run", "renamed.csv", *again[2:], "--mode=overwrite"], 2, "column mapping"),
        ([*again, "--replace-where=day = 1", "--dim=32"], 3, "outside"),
        (["export", "--config=job.yaml"], 2, "another kind of table"),
        (
            ["export", "m", "--output=sales.csv", "--format=parquet", "--mode=overwrite"],
            2,
            "not a lookup",
        ),
        ([*again, "--mode=overwrite", "--report=sales.csv"], 2, "the same path"),
        ([*again, "--mode=overwrite", "--report=job.yaml"], 2, "not a report"),
        ([*again, "--mode=overwrite", "--report=m/manifest.json"], 2, "part of a model"),
        (["inspect", "m", "--html=sales.csv"], 2, "not a page"),
        (["fit", *RUN[1:4], "--model=t"], 2, "is a Delta table"),
    ):
        done = cli(*arguments)
        assert (done.code, message in done.err) == (code, True), done.err
        assert contents(folder) == before, arguments


def test_vectors_replace_no_other_kind_of_table(frame, model, tmp_path):
    gce.export(model, tmp_path / "lookup")
    with pytest.raises(StorageError, match="another kind of table"):
        gce.write(frame, model, tmp_path / "lookup", mode="overwrite")


def test_a_run_that_fails_in_its_write_leaves_the_model(cli, folder, sales, just_before_the_commit):
    assert cli(*RUN).code == 0
    before = contents("m")
    just_before_the_commit(lambda: sales[:200].to_csv("sales.csv", index=False))
    assert cli(*RUN, "--dim=1", "--overwrite-model", "--mode=overwrite").code == 3
    assert (contents("m"), versions("t")) == (before, 1)


def test_a_crash_between_the_table_and_the_model_is_mended(cli, folder, monkeypatch):
    def crash(_):
        raise KeyboardInterrupt

    assert cli(*RUN).code == 0
    with monkeypatch.context() as patch:
        patch.setattr(folders.Staged, "publish", crash)
        assert cli(*RUN, "--dim=1", "--overwrite-model", "--mode=overwrite").code == 130
    assert [gce.load("m", version=found).width for found in gce.history("m")["id"]] == [40, 2]
    assert cli("encode", "sales.csv", *RUN[-2:], "--mode=append").code == 0
    assert gce.load("m").width == 2


def test_an_extension_that_follows_such_a_crash_is_kept(cli, folder, sales, monkeypatch):
    def crash(_):
        raise KeyboardInterrupt

    assert cli(*RUN).code == 0
    with monkeypatch.context() as patch:
        patch.setattr(folders.Staged, "publish", crash)
        assert cli(*RUN, "--dim=1", "--overwrite-model", "--mode=overwrite").code == 130
    extended = gce.extend(sales[:100], "m")
    extended.save("m", overwrite=True)
    encode = ["encode", "sales.csv", *RUN[-2:], "--mode=append"]
    done = cli(*encode)
    assert (done.code, gce.load("m").id, versions("t")) == (2, extended.id, 2)
    assert cli(*re.search("`gce-spark (rollback .*)`", done.err)[1].split()).code == 0
    assert cli(*encode).code == 0


@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_a_source_that_is_replaced_during_a_write(
    read, sales, model, table, tmp_path, just_before_the_commit, kind
):
    source = tmp_path / f"in.{kind}"
    getattr(sales, f"to_{kind}")(source, index=False)
    gce.write(read(source), model, table)
    just_before_the_commit(lambda: getattr(sales[:200], f"to_{kind}")(source, index=False))
    with pytest.raises(GceError, match=r"changed|Replace or remove that file"):
        gce.write(read(source), model, table, mode="overwrite")
    assert versions(table) == 1


def test_shuffled_rows_are_held_between_the_passes(
    read, sales, model, tmp_path, just_before_the_commit
):
    sales.to_csv(tmp_path / "in.csv", index=False)
    df = read(tmp_path / "in.csv").repartition(3)
    just_before_the_commit(lambda: sales[:200].to_csv(tmp_path / "in.csv", index=False))
    gce.write(df, model, tmp_path / "t", write_engine="spark")
    assert (len(read_delta(df.sparkSession, tmp_path / "t")), df.is_cached) == (600, False)


def test_rows_that_spark_splits_differently_are_still_written(
    spark, read, sales, model, tmp_path, just_before_the_commit
):
    sales.to_csv(tmp_path / "in.csv", index=False)
    just_before_the_commit(lambda: spark.conf.set("spark.sql.files.maxPartitionBytes", "5000"))
    try:
        gce.write(read(tmp_path / "in.csv"), model, tmp_path / "t", write_engine="spark")
    finally:
        spark.conf.unset("spark.sql.files.maxPartitionBytes")
    assert (len(read_delta(spark, tmp_path / "t")), versions(tmp_path / "t")) == (600, 1)


def test_an_append_never_stays_in_another_space(
    spark, frame, model, refit, table, just_before_the_commit
):
    run = {"mode": "append", "run_id": "a"}
    gce.write(frame, model, table)
    just_before_the_commit(lambda: gce.write(frame.where("id < 5"), refit, table, mode="overwrite"))
    with pytest.raises(StorageError, match="incompatible"):
        gce.write(frame, model, table, **run)
    assert (len(read_delta(spark, table)), versions(table)) == (5, 2)
    assert [gce.write(frame, refit, table, **run).skipped for _ in range(2)] == [False, True]


def test_an_overwrites_run_id_skips_no_append(spark, frame, model, tmp_path):
    for mode in ("overwrite", "append"):
        assert not gce.write(frame, model, tmp_path / "t", mode=mode, run_id="a").skipped
    assert len(read_delta(spark, tmp_path / "t")) == 1_200


def test_dollar_braces_stay_text(spark, read, frame, model, tmp_path):
    table, condition = tmp_path / "orders${x}", "`k${x}` = '${y}'"
    df = frame.withColumn("k${x}", F.when(F.col("day") == 1, "${y}").otherwise("z"))
    gce.write(df, model, table)
    gce.write(df.where("id = 0"), model, table, replace_where=condition)
    assert (read(table, where=condition).count(), read(table).count()) == (1, 451)
    assert [path.name for path in tmp_path.iterdir()] == ["orders${x}"]
    with pytest.raises(SettingsError, match="Write the name in full"):
        gce.write(df, model, "`orders${x}`", mode="overwrite")


def test_clustering_stays(spark, frame, model):
    spark.sql("CREATE TABLE clustered (id LONG, day LONG) USING delta CLUSTER BY (day)")
    gce.write(frame, model, "clustered", mode="overwrite", keep=["id"])
    assert spark.sql("DESCRIBE DETAIL clustered").first()["clusteringColumns"] == ["day"]


def test_other_peoples_files_are_seen_on_any_scheme(spark, frame, model, tmp_path):
    hadoop = spark.sparkContext._jsc.hadoopConfiguration()
    hadoop.set("fs.viewfs.mounttable.test.link./data", tmp_path.as_uri())
    frame.write.option("compression", "zstd").parquet(f"{tmp_path}/theirs/2024")
    for output in ("theirs", "theirs/2024"):
        with pytest.raises(StorageError, match="not a Delta table"):
            gce.write(frame, model, f"viewfs://test/data/{output}")


def test_a_catalog_folder_of_other_files_is_no_lost_race(spark, frame, model, capsys):
    frame.write.parquet(f"{spark.conf.get('spark.sql.warehouse.dir')}/littered")
    with pytest.raises(StorageError, match="holds files"):
        gce.write(frame, model, "littered")
    assert "Trying again" not in capsys.readouterr().err


@expects("'shop' is unseen")
def test_a_sources_defaults_stay_behind(spark, model):
    spark.sql(
        "CREATE TABLE defaulted (sku STRING, shop STRING DEFAULT 'x' COMMENT 'c') USING parquet"
    )
    spark.sql("INSERT INTO defaulted (sku) VALUES ('g0-p0')")
    assert gce.write(spark.table("defaulted"), model, "from_defaulted").rows == 1
    assert spark.table("from_defaulted").schema["shop"].metadata == {"comment": "c"}
