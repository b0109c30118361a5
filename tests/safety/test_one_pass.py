"""Spark's writer reads the rows once, and reports and refuses just what two passes would."""

import warnings

import numpy as np
import pyarrow.parquet as pq
import pytest
from pyspark import Accumulator
from pyspark.ml.classification import LogisticRegression
from pyspark.sql import functions as F

import gce_spark as gce
from gce_spark._host import messages
from gce_spark._host.progress import noting
from gce_spark._spark import encoding
from gce_spark._spark.delta import one_pass
from gce_spark._spark.delta.commit import write_rows
from gce_spark.errors import DataCheckError, GceError, GceWarning, InputError
from tests import support
from tests.safety.test_losses import just_before_the_commit  # noqa: F401
from tests.support import read_delta, same_bits, stacked, versions


def write(df, model, table, **options):
    report = {}
    with noting(report):
        return gce.write(df, model, table, write_engine="spark", **options), report["writing"]


@pytest.fixture
def counted(spark, frame):
    """The sales, and how many of their rows have been read."""
    seen = spark.sparkContext.accumulator(0)

    @F.udf("string")
    def read(value):
        seen.add(1)
        return value

    return frame.withColumn("shop", read("shop")), seen


def test_every_kind_of_write_reads_the_rows_once(spark, counted, sales, model, table):
    df, seen = counted
    for options in (
        {},
        {"mode": "append", "run_id": "a"},
        {"mode": "overwrite", "allow_empty": True},
        {"replace_where": "id >= 0", "allow_empty": True},
    ):
        before = seen.value
        report, how = write(df, model, table, **options)
        assert (how["passes"], report.rows, seen.value - before) == (1, 600, 600)
    rows = read_delta(spark, table).sort_values("id")
    assert same_bits(stacked(rows["embedding"]), model.lookup(sales))


@pytest.mark.parametrize(
    ("seed", "engine", "layout"),
    [(0, "arrow", "array"), (1, "pandas", "packed"), (2, "map", "ids"), (3, "pandas", "flat")],
)
def test_one_pass_gives_the_rows_and_rates_of_two(
    spark, new_address, monkeypatch, seed, engine, layout
):
    random = np.random.default_rng(seed)
    rows = support.zipf_table(seed, int(random.integers(2_000, 4_000)), [5, 300]).astype(object)
    rows = rows.mask(random.random(rows.shape) < 0.1, None).assign(id=range(len(rows)))
    model = gce.fit(rows[:500], "c0,c1", method="spectral", dim=2, min_count=2)
    df = spark.createDataFrame(rows).repartition(3).union(spark.createDataFrame(rows).limit(0))
    if engine == "map":
        monkeypatch.setattr(encoding, "version_of", lambda _: (3, 5))
    options = {"layout": layout, "encode_engine": "pandas" if engine == "pandas" else "auto"}
    tables = new_address(), new_address()
    one, how = write(df, model, tables[0], **options)
    two, other = write(df, model, tables[1], **options, max_unseen_rate=1)
    assert (how["passes"], other["passes"]) == (1, 2)
    assert (one.rows, one.rates) == (two.rows, two.rates)
    assert min(one.rates["c1"].values()) > 0
    first, second = (spark.read.load(table, "delta").orderBy("id") for table in tables)
    assert (first.schema, first.collect()) == (second.schema, second.collect())


def test_checks_of_all_rows_come_before_the_write(spark, read, frame, sales, model, tmp_path):
    sales.to_csv(tmp_path / "in.csv", index=False)
    labelled = gce.fit(sales, "sku,shop", features="statistics", label="y", fold_by="id")
    gce.write(frame, model, tmp_path / "old")
    for df, used, table, options, why in (
        (read(tmp_path / "in.csv"), model, tmp_path / "a", {}, "text file"),
        (frame, labelled, tmp_path / "b", {"cross_fit": True}, "folds"),
        (frame.repartition(2), model, tmp_path / "old", {"mode": "overwrite"}, "shuffle"),
        (frame, model, "one_pass", {}, "block the new table's folder"),
    ):
        assert why in write(df, used, table, **options)[1]["passes_reason"]
    spark.sql("DROP TABLE one_pass")


def test_a_warning_that_is_an_error_stops_the_write(frame, model, tmp_path, monkeypatch):
    monkeypatch.setattr(one_pass, "raises_warnings", messages.raises_warnings)
    unseen = frame.withColumn("shop", F.lit("new"))
    with warnings.catch_warnings():
        warnings.filters[:] = [rule for rule in warnings.filters if rule[0] != "error"]
        with pytest.warns(GceWarning, match="is unseen"):
            assert write(unseen, model, tmp_path / "a")[1]["passes"] == 1
        warnings.simplefilter("error", UserWarning)
        with pytest.raises(GceWarning, match="is unseen"):
            write(unseen, model, tmp_path / "b")
    assert not (tmp_path / "b").exists()


def test_bad_rows_commit_nothing_and_block_no_later_write(frame, model, table):
    garbled = F.when(F.col("id") == 599, F.unhex(F.lit("ff")).cast("string"))
    with pytest.raises(InputError, match="UTF-8"):
        write(frame.withColumn("shop", F.coalesce(garbled, "shop")), model, table)
    assert write(frame, model, table)[0].version == 0


def test_an_input_that_empties_after_its_check_wipes_nothing(
    spark,
    frame,
    model,
    table,
    tmp_path,
    just_before_the_commit,  # noqa: F811
):
    frame.write.save(str(tmp_path / "in"), "delta")
    gce.write(frame, model, table)
    df = spark.read.load(str(tmp_path / "in"), "delta")
    just_before_the_commit(lambda: spark.sql(f"DELETE FROM delta.`{tmp_path}/in`").collect())
    with pytest.raises(DataCheckError, match=r"none when read.*taken back"):
        write(df, model, table, mode="overwrite")
    assert len(read_delta(spark, table)) == 600


def test_a_file_that_is_replaced_under_sparks_writer_is_taken_back(
    spark, read, sales, model, table, tmp_path, monkeypatch
):
    def replace_and_write(*arguments):
        sales[:200].to_parquet(tmp_path / "in.parquet")
        write_rows(*arguments)

    sales.to_parquet(tmp_path / "in.parquet")
    write(read(tmp_path / "in.parquet"), model, table)
    monkeypatch.setattr(one_pass, "write_rows", replace_and_write)
    with pytest.raises(GceError, match=r"was replaced.*taken back|Replace or remove that file"):
        write(read(tmp_path / "in.parquet"), model, table, mode="overwrite")
    assert len(read_delta(spark, table)) == 600


def test_lost_tallies_cost_only_a_pass(frame, model, table, monkeypatch):
    monkeypatch.setattr(Accumulator, "value", [])
    report, _ = write(frame, model, table)
    assert (report.rows, report.rates["sku"]["unseen"], versions(table)) == (600, 0, 1)


def test_spark_ml_still_works_in_the_session(frame, model, table):
    assert write(frame, model, table)[1]["passes"] == 1
    rows = gce.encode(frame, model, layout="vector")
    fitted = LogisticRegression(featuresCol="embedding", labelCol="y", maxIter=1).fit(rows)
    assert len(fitted.transform(rows).collect()) == 600


def test_only_the_floats_lose_their_statistics(spark, frame, model, tmp_path):
    write(frame, model, tmp_path / "t")
    group = pq.read_metadata(next((tmp_path / "t").glob("*.parquet"))).row_group(0)
    has_statistics = [group.column(at).is_stats_set for at in range(group.num_columns)]
    assert has_statistics == [True] * len(frame.columns) + [spark.version < "4"]
    assert not spark.sql("SET").where("key LIKE 'parquet.%'").collect()
