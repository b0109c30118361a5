import json

import pyarrow.parquet as pq
import pytest
from pyarrow import fs

import gce_spark as gce
from gce_spark.errors import DataCheckError, SettingsError, StorageError
from tests.support import (
    names_in,
    opened,
    read_delta,
    same_bits,
    stacked,
    store_of,
    versions,
    write_day,
)


@pytest.fixture(scope="module")
def guarded(frame, model, new_address):
    """A table that no test may succeed in changing."""
    table = f"{new_address()}/table"
    report = gce.write(frame, model, table, partition_by=["day"])
    assert (report.version, report.rows, report.skipped) == (0, 600, False)
    yield table
    assert versions(table) == 1


def test_the_engine_that_runs_here(frame, model, table, request):
    expected = "spark" if "sparks_writer" in request.fixturenames else "direct"
    assert gce.write(frame, model, table).engine == expected


def test_one_commit_holds_the_vectors_and_their_provenance(spark, guarded, sales, model):
    rows = read_delta(spark, guarded).sort_values("id")
    assert same_bits(stacked(rows["embedding"]), model.lookup(sales))
    actions = {}
    for line in opened(f"{guarded}/_delta_log/{0:020}.json").read().splitlines():
        actions |= json.loads(line)
    assert json.loads(actions["commitInfo"]["userMetadata"])["model_id"] == model.id
    assert model.space_id in actions["metaData"]["schemaString"]
    footer = pq.read_metadata(opened(f"{guarded}/{actions['add']['path']}"))
    assert footer.row_group(0).column(0).compression == "ZSTD"


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({}, StorageError, "exists. Say what to do"),
        ({"mode": "append", "keep": ["id"]}, StorageError, "Only in the table: shop string"),
        ({"mode": "append", "layout": "flat"}, StorageError, "Check --output-column"),
        ({"mode": "append", "partition_by": ["y"]}, StorageError, "partitioned by day"),
        ({"replace_where": "day = 1"}, DataCheckError, "outside --replace-where"),
        ({"replace_where": "dya = 1"}, SettingsError, "--replace-where failed"),
        ({"replace_where": "day = 1", "mode": "append"}, SettingsError, "drop mode"),
    ],
)
def test_refusals(frame, model, guarded, options, error, message):
    with pytest.raises(error, match=message):
        gce.write(frame, model, guarded, **options)


@pytest.mark.parametrize("options", [{"mode": "append"}, {"replace_where": "day > 0"}])
def test_two_spaces_never_share_a_table(frame, refit, guarded, options):
    with pytest.raises(StorageError, match="incompatible"):
        gce.write(frame, refit, guarded, **options)


def test_the_input_is_never_the_output(spark, model, guarded):
    df = spark.read.format("delta").load(guarded).drop("embedding")
    with pytest.raises(StorageError, match="is the input"):
        gce.write(df, model, f"{guarded}/../table/", mode="overwrite")


def test_other_files_are_left_alone(frame, model, table):
    store, path = store_of(table)
    store.create_dir(path)
    with store.open_output_stream(f"{path}/notes.txt") as notes:
        notes.write(b"mine")
    with pytest.raises(StorageError, match="not a Delta table"):
        gce.write(frame, model, table, mode="overwrite")
    assert names_in(table) == {"notes.txt"}


def test_an_empty_input_wipes_nothing(frame, model, guarded):
    with pytest.raises(DataCheckError, match="--allow-empty"):
        write_day(frame.where("id < 0"), model, guarded, 1)
    with pytest.raises(DataCheckError, match="wipe all of"):
        gce.write(frame.where("id < 0"), model, guarded, mode="overwrite")


def test_rates_and_their_limit(spark, sales, table):
    model = gce.fit(sales, ["sku", "shop"], method="spectral", max_values=29)
    (rare,) = set(sales["sku"]) - set(model.vectors("sku")["value"])
    cells = f"'{rare}', NULL, NULL, 'new', 'new', 'newer', 'newest', '{sales['sku'].mode()[0]}'"
    df = spark.sql(f"SELECT explode(array({cells})) AS sku, 'g0-s0' AS shop")
    with pytest.raises(DataCheckError, match=r"sku 50\.00%"):
        gce.write(df, model, table, max_unseen_rate=0.4)
    store, path = store_of(table)
    assert store.get_file_info(path).type == fs.FileType.NotFound
    report = gce.write(df, model, table, max_unseen_rate=0.5)
    assert report.rates["sku"] == {"missing": 0.25, "rare": 0.125, "unseen": 0.5}


def test_the_exported_table_joins_to_the_same_vectors(spark, sales, model, tmp_path):
    gce.export(model, tmp_path / "delta")
    gce.export(model, tmp_path / "lookup.parquet")
    rows = [{"sku": sku, "shop": None} for sku in ("g2-p3", None, "new")]
    for table in (
        read_delta(spark, tmp_path / "delta"),
        pq.read_table(tmp_path / "lookup.parquet").to_pandas(),
    ):
        found = table.query("column == 'sku' and (value == 'g2-p3' or kind != 'value')")
        found = found.set_index("kind").loc[["value", "missing", "unseen"], "vector"]
        assert same_bits(stacked(found), model.lookup(rows)[:, model.slices["sku"]])
    for output in ("delta", "lookup.parquet"):
        with pytest.raises(StorageError, match="--mode overwrite"):
            gce.export(model, tmp_path / output)


def test_run_saves_and_writes_or_does_neither(spark, frame, sales, table, tmp_path):
    options = {"features": "statistics", "label": "y", "fold_by": "id"}
    places = {"model": tmp_path / "m", "output": table}
    report = gce.run(frame, ["sku", "shop"], **places, **options)
    model, rows = gce.load(tmp_path / "m"), read_delta(spark, table).sort_values("id")
    assert (report.model_id, report.rows) == (model.id, 600)
    expected = gce.encode(sales, model, cross_fit=True)["embedding"]
    assert same_bits(stacked(rows["embedding"]), stacked(expected))
    with pytest.raises(StorageError, match="a different model"):
        gce.run(frame, ["sku", "day"], mode="overwrite", **places, **options)
    with pytest.raises(StorageError, match="incompatible"):
        gce.run(frame, "sku,day", mode="append", overwrite_model=True, **places, **options)
    assert (gce.load(tmp_path / "m").id, versions(table)) == (model.id, 1)
