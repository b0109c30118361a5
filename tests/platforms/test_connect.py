"""A real Spark Connect server, whose Python has neither torch nor this package."""

import runpy
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import yaml
from deltalake import DeltaTable
from pyspark.sql import SparkSession

import gce_spark as gce
from gce_spark import ml
from tests import support
from tests import temporal_reference as reference
from tests.platforms import servers
from tests.platforms.servers import EXECUTOR_PYTHON, LOOPBACK, SPARK_HOME
from tests.support import ROOT, same_bits, stacked
from tests.test_sums import check_every_way, make_large

SET_BY_DELTA = {
    "spark.databricks.delta.lastCommitVersionInSession",
    "spark.sql.parquet.fieldId.read.enabled",
    "spark.sql.parquet.fieldId.write.enabled",
}
THIN_CLIENT = ROOT / ".venv-client/bin"


@pytest.fixture(scope="module")
def remote(jars, tmp_path_factory):
    log, port = tmp_path_factory.mktemp("connect") / "server.log", servers.free_port()
    properties = {
        **support.QUICK_SPARK,
        **support.QUICK_DAEMON,
        "spark.connect.grpc.binding.address": LOOPBACK,
        "spark.connect.grpc.binding.port": port,
        "spark.jars.packages": "",
    }
    command = [
        SPARK_HOME / "bin/spark-submit",
        *("--class", "org.apache.spark.sql.connect.service.SparkConnectServer"),
        *("--properties-file", ROOT / "conf/spark/local.conf"),
        *("--driver-class-path", f"{jars}/*"),
        *servers.conf_options(properties),
    ]
    with servers.background(
        *command,
        log=log,
        SPARK_HOME=SPARK_HOME,
        PYSPARK_PYTHON=EXECUTOR_PYTHON,
        PYTHONPATH=support.WORKER_PATH,
    ) as server:
        servers.wait_for_port(port, server, log)
        yield f"sc://{LOOPBACK}:{port}"


@pytest.fixture(scope="module")
def spark(remote):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SPARK_CONNECT_MODE_ENABLED", "1")  # pyspark would leave it set.
        session = SparkSession.builder.remote(remote).getOrCreate()
        settings = session.conf.getAll
        yield session
        changed = dict(session.conf.getAll.items() ^ settings.items())
        session.stop()
        assert set(changed) <= SET_BY_DELTA


class Widgets(dict):
    """The one part of Databricks that has no local counterpart."""

    def text(self, name, default, *_):
        self.setdefault(name, default)

    dropdown = text


def run_notebook(spark, **widgets):
    shown = []
    names = {
        "spark": spark,
        "dbutils": SimpleNamespace(widgets=Widgets(**widgets)),
        "display": shown.append,
        "displayHTML": shown.append,
    }
    runpy.run_path(str(ROOT / "jobs/databricks/notebook.py"), names)
    return shown


def test_the_notebooks_nights(spark, tmp_path):
    log, output = reference.make_log(days=10), "spark_catalog.default.log_features"
    df = reference.on_spark(spark, log).coalesce(1)
    widgets = {"input": f"{tmp_path}/log", "output": output, "model": f"{tmp_path}/m"}
    widgets |= {"time_column": "at", "label": "flag"}
    df.where("day < 9").write.format("delta").save(widgets["input"])
    run_notebook(spark, **widgets)
    df.where("day = 9").write.format("delta").mode("append").save(widgets["input"])
    for _ in range(2):
        run_notebook(spark, **widgets)
        expected = reference.floats(gce.encode(log, tmp_path / "m", events=log))
        assert same_bits(reference.floats(spark.table(output)), expected)
    assert gce.load(tmp_path / "m").info["temporal"]["last"] == "2015-01-14"
    assert len(gce.history(tmp_path / "m")) == 2


def test_large_sums_are_joined(spark, tmp_path, monkeypatch):
    check_every_way(spark, "all", 0, tmp_path / "m", tmp_path / "t", monkeypatch)


def test_the_notebook(spark, sales, tmp_path):
    spark.createDataFrame(sales).write.format("delta").saveAsTable("sales")
    source, output = "spark_catalog.default.sales", "spark_catalog.default.sales_embeddings"
    shown = run_notebook(spark, input=source, output=output, model=f"{tmp_path}/m")
    model, rows = gce.load(tmp_path / "m"), spark.table(output).orderBy("id").toPandas()
    assert model.id == gce.fit(sales, ["sku", "shop"]).id
    assert same_bits(stacked(rows["embedding"]), model.lookup(sales))
    assert len(shown) == 3


def test_the_bundles_task(spark, cli, sales, tmp_path):
    bundle = yaml.safe_load((ROOT / "jobs/databricks/databricks.yml").read_text())
    task = bundle["resources"]["jobs"]["embed"]["tasks"][0]["python_wheel_task"]
    spark.sql("CREATE DATABASE bundled")
    spark.createDataFrame(sales).write.format("delta").saveAsTable("bundled.sales")
    line = "\n".join(task["parameters"]).replace("/Volumes", str(tmp_path))
    for name, value in {
        "catalog": "spark_catalog",
        "schema": "bundled",
        "columns": "sku,shop",
    }.items():
        line = line.replace(f"${{var.{name}}}", value)
    assert [cli(*line.split("\n")).code for _ in range(2)] == [0, 0]
    assert spark.table("bundled.sales_embeddings").count() == 600


def test_files_engines_and_backfills(spark, sales, model, tmp_path):
    sales.to_csv(tmp_path / "plain.csv", index=False)
    sales.to_csv(tmp_path / "wide.csv", index=False, encoding="utf-16")
    expected = gce.count(sales, "sku,shop").id
    for name, engine in (("plain.csv", "explode"), ("wide.csv", "arrow")):
        df = gce.read(tmp_path / name, spark=spark)
        assert gce.count(df, "sku,shop", count_engine=engine).id == expected
    for engine in ("arrow", "pandas"):
        gce.write(
            df.where("day = 1"),
            model,
            tmp_path / "t",
            partition_by="day",
            replace_where="day BETWEEN 1 AND 1",
            encode_engine=engine,
        )
    rows = DeltaTable(tmp_path / "t").to_pandas()
    assert (len(rows), same_bits(stacked(rows["embedding"]), model.lookup(rows))) == (150, True)


def test_the_ml_stage(spark, sales, model, tmp_path):
    df = spark.createDataFrame(sales)
    stage = ml.CategoricalEmbedder(inputCols=["sku", "shop"], method="spectral", dim=4).fit(df)
    for _ in range(2):
        stage.write().overwrite().save(f"{tmp_path}/stage")
    rows = (
        ml.CategoricalEmbedderModel.load(f"{tmp_path}/stage").transform(df).orderBy("id").collect()
    )
    assert same_bits(stacked(row["features"].toArray() for row in rows), model.lookup(sales))


@pytest.mark.slow
def test_a_million_values_give_the_classic_sessions_results(spark, jars, tmp_path):
    ids = np.arange(600_000)
    pd.DataFrame({"id": ids, "a": ids % 500_000, "b": ids * 7 % 500_009, "c": ids % 5}).to_parquet(
        tmp_path / "in.parquet"
    )
    options = {"method": "spectral", "dim": 4, "max_values": 600_000}
    flags = [f"--{key.replace('_', '-')}={value}" for key, value in options.items()]
    support.run(
        *(sys.executable, "-m", "gce_spark", "run", "in.parquet", "--columns=a,b,c", *flags),
        *("--model=m", "--output=./classic", f"--jars={jars}", *support.QUICK_FLAGS),
        cwd=tmp_path,
    )
    df = gce.read(tmp_path / "in.parquet", spark=spark)
    model = gce.fit(df, "a,b,c", **options)
    assert sum(model.sizes.values()) > 1_000_000
    assert model.id == gce.load(tmp_path / "m").id
    gce.write(df, model, tmp_path / "connect")
    classic, connect = (
        DeltaTable(tmp_path / name).to_pyarrow_table().sort_by("id")
        for name in ("classic", "connect")
    )
    assert (len(connect), connect.equals(classic)) == (600_000, True)


def test_statistics_baskets_and_a_shuffled_write(spark, sales, tmp_path):
    df = spark.createDataFrame(sales).repartition(2)
    options = {
        "features": "vectors,statistics",
        "method": "spectral",
        "label": "y",
        "fold_by": "id",
        "group_by": "day",
    }
    model = gce.fit(df, "sku,shop", **options)
    assert model.id == gce.fit(sales, "sku,shop", **options).id
    gce.write(df, model, tmp_path / "t", cross_fit=True)
    rows = DeltaTable(tmp_path / "t").to_pandas().sort_values("id")
    expected = gce.encode(sales, model, cross_fit=True)["embedding"]
    assert same_bits(stacked(rows["embedding"]), stacked(expected))


def test_the_obvious_call(spark, sales, tmp_path):
    df = spark.createDataFrame(sales).repartition(2)
    gce.run(df, label="y", model=tmp_path / "m", output=tmp_path / "t")
    model = gce.load(tmp_path / "m")
    assert model.id == gce.fit(sales, label="y").id
    rows = DeltaTable(tmp_path / "t").to_pandas().sort_values("id")
    assert same_bits(stacked(rows["embedding"]), stacked(gce.encode(sales, model)["embedding"]))


def test_affinity(spark, sales, tmp_path):
    options = {"features": "affinity", "affinity_pairs": "sku*shop", "label": "y", "fold_by": "id"}
    df = spark.createDataFrame(sales)
    model = gce.fit(df, "sku,shop", method="spectral", **options)
    assert model.id == gce.fit(sales, "sku,shop", method="spectral", **options).id
    gce.write(df, model, tmp_path / "t", cross_fit=True)
    rows = DeltaTable(tmp_path / "t").to_pandas().sort_values("id")
    expected = gce.encode(sales, model, cross_fit=True)["embedding"]
    assert same_bits(stacked(rows["embedding"]), stacked(expected))


def test_a_write_that_loses_a_race_commits_nothing(
    spark, sales, model, refit, tmp_path, just_before_the_commit
):
    rows = spark.createDataFrame(sales).selectExpr("sku", "if(id < 60, NULL, shop) AS shop")
    gce.write(rows, model, tmp_path / "t")
    spark.sql(f"CREATE TABLE raced USING delta LOCATION '{tmp_path}/t'").collect()
    report = gce.write(rows, model, "raced", mode="append")
    assert (report.rows, report.rates["shop"]["missing"]) == (600, 0.1)
    just_before_the_commit(lambda: gce.write(rows.limit(5), refit, "raced", mode="overwrite"))
    with pytest.raises(gce.errors.StorageError, match="incompatible"):
        gce.write(rows, model, "raced", mode="append")
    assert (spark.table("raced").count(), support.versions(tmp_path / "t")) == (5, 3)


def test_a_backfill_of_a_sample_leaves_its_partitions_to_spark(spark, monkeypatch):
    log = reference.make_log()[["id", "at", "sku"]].eval("shop = id % 3").eval("flag = id % 2")
    log["at"] = log["at"].dt.strftime("%d/%m/%Y")
    drawn = spark.createDataFrame(log).repartition(3).sample(0.6, seed=1)
    model = reference.fit(spark.createDataFrame(log))
    make_large(monkeypatch)
    encoded = gce.encode(drawn, model, events=drawn)
    assert "REPARTITION_BY_COL" in encoded._explain_string()
    assert "REPARTITION_BY_NUM" not in encoded._explain_string()
    found = encoded.toPandas()
    rows = found.drop(columns="embedding")
    assert same_bits(
        reference.floats(found), reference.floats(gce.encode(rows, model, events=rows))
    )


def test_lineage_drift_and_packing(spark, sales, model, tmp_path):
    sales.to_parquet(tmp_path / "in.parquet")
    df = gce.read(tmp_path / "in.parquet", spark=spark).where("day < 3").select("sku", "shop")
    options = {"layout": "packed", "mode": "append", "run_id": "stream", "batch_id": 4}
    first, again = (gce.write(df, model, tmp_path / "t", **options) for _ in range(2))
    assert (first.engine, "Spark Connect" in first.engine_reason, again.skipped) == (
        "spark",
        True,
        True,
    )
    assert f"derived from {tmp_path}/in.parquet" in gce.inspect(tmp_path / "t", spark=spark)
    assert gce.count(df.union(df), "sku,shop").info["source"] is None
    assert gce.drift(df, model).attrs["verdict"] == "keep"
    rows = DeltaTable(tmp_path / "t").to_pandas()
    assert same_bits(model.unpack(rows["embedding"]), model.lookup(rows))


def test_the_commands_need_only_the_thin_client(remote, sales, model, tmp_path):
    rows, folder, table = tmp_path / "in.csv", tmp_path / "m", tmp_path / "t"
    sales.to_csv(rows, index=False)
    fitting = ["--columns=sku,shop", "--method=spectral", "--dim=4"]
    for words in (
        ["run", rows, *fitting, "--model", folder, "--output", table],
        ["extend", rows, "--base", folder, "--model", tmp_path / "extended"],
        ["drift", rows, "--model", folder],
        ["inspect", table],
        ["export", folder, "--output", tmp_path / "lookup"],
        ["neighbors", folder, "--column=sku", "--output", tmp_path / "near"],
    ):
        support.run(THIN_CLIENT / "gce-spark", *words, cwd=tmp_path, SPARK_REMOTE=remote)
    written = DeltaTable(table).to_pandas()
    assert (len(written), gce.load(folder).id) == (600, model.id)
    assert same_bits(stacked(written["embedding"]), model.lookup(written))
    assert set(DeltaTable(tmp_path / "near").to_pandas()["value"]) == set(sales["sku"])


def test_every_module_imports_beside_the_thin_client():
    code = (
        "import importlib, pkgutil, gce_spark.ml, gce_spark._spark as top\n"
        "for found in pkgutil.walk_packages(top.__path__, f'{top.__name__}.'):\n"
        "    print(importlib.import_module(found.name).__name__)"
    )
    assert "delta.writing" in support.run(THIN_CLIENT / "python", "-c", code).stdout
