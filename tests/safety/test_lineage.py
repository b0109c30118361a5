"""A table knows the line of models that wrote it."""

import json
from functools import partial

import pytest

import gce_spark as gce
from gce_spark.errors import StorageError
from tests import support
from tests.support import versions

write_day = partial(support.write_day, partition_by="day")


def with_new(model, seed, name="new"):
    return gce.extend(support.sales(seed=seed).replace(f"g{seed}-p0", name), model)


@pytest.fixture(scope="module")
def siblings(model):
    return with_new(model, 1), with_new(model, 2)


def test_a_sibling_is_refused_until_the_others_rows_are_gone(frame, model, siblings, tmp_path):
    (ours, theirs), table = siblings, tmp_path / "t"
    later, recounted = with_new(ours, 3, "newer"), gce.extend(support.sales(seed=4), ours)
    for day, writer in [(1, later), (2, recounted), (3, model)]:
        write_day(frame, writer, table, day)
    with pytest.raises(StorageError, match=r"Version 1 .* another line"):
        gce.write(frame, theirs, table, mode="append")
    with pytest.raises(StorageError, match=r"Version 0 .* another line"):
        write_day(frame, theirs, table, 2)
    assert versions(table) == 3
    write_day(frame, model, table, 1)
    assert write_day(frame, theirs, table, 2).version == 4
    assert write_day(frame, ours, table, 4, allow_sibling=True).version == 5


def test_a_model_column_settles_whose_rows_are_left(spark, frame, siblings, tmp_path):
    (ours, theirs), table = siblings, tmp_path / "t"
    options = {"mode": "append", "model_column": "by"}
    gce.write(frame, ours, table, **options)
    with pytest.raises(StorageError, match="another line"):
        gce.write(frame, theirs, table, **options)
    spark.sql(f"DELETE FROM delta.`{table}`").collect()
    gce.write(frame, theirs, table, **options)
    assert set(support.read_delta(spark, table)["by"]) == {theirs.id}


def test_inspect_lists_the_writes_and_the_source_survives(cli, read, frame, model, refit, tmp_path):
    frame.write.format("delta").save(f"{tmp_path}/in")
    rows = read(tmp_path / "in").where("day = 1").select("sku", "shop")
    gce.write(rows, model, tmp_path / "t")
    gce.write(rows.union(rows), refit, tmp_path / "t", mode="overwrite")
    first, second = cli("inspect", tmp_path / "t", f"--report={tmp_path}/r").out.splitlines()[1:3]
    assert model.id in first
    assert f"rows derived from {tmp_path}/in at version 0" in first
    assert refit.id in second
    assert second.endswith("a DataFrame")
    assert [w["rows"] for w in json.loads((tmp_path / "r").read_text())["writes"]] == [150, 300]
    assert gce.count(rows, "sku,shop").info["source"]["version"] == 0
    assert "no table, named no.such" in cli("inspect", "no.such").err


def test_a_stream_is_encoded(spark, frame, sales, model, tmp_path):
    sales.to_parquet(tmp_path / "in.parquet")
    stream = spark.readStream.schema(frame.schema).parquet(f"{tmp_path}/*.parquet")
    writer = gce.encode(stream, model).writeStream.format("memory").queryName("encoded")
    writer.option("checkpointLocation", f"{tmp_path}/_c").trigger(
        availableNow=True
    ).start().awaitTermination()
    rows = spark.table("encoded").toPandas().sort_values("id")
    assert support.same_bits(support.stacked(rows["embedding"]), model.lookup(sales))
    with pytest.raises(gce.errors.InputError, match="foreachBatch"):
        gce.write(stream, model, tmp_path / "t")


def test_a_batch_that_is_named_is_written_once(frame, model, tmp_path):
    def append(batch):
        return gce.write(frame, model, tmp_path / "t", mode="append", run_id="s", batch_id=batch)

    assert [append(batch).skipped for batch in (0, 1, 1, 0)] == [False, False, True, True]
