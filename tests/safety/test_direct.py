"""The direct engine gives the table that Spark's writer does, or leaves the write to it."""

import datetime as dt
import json
from decimal import Decimal
from urllib.parse import unquote

import pytest

import gce_spark as gce
from gce_spark._spark.delta.transaction import DeltaFolder
from gce_spark.errors import DataCheckError, SettingsError
from tests.support import rows_of, versions

SCHEMA = (
    "id int, sku string, shop string, part string, on date, flag boolean, tiny byte, f float, "
    "d double, money decimal(20, 3), at timestamp, clock timestamp_ntz, "
    "raw binary, tags array<string>"
)
TIME, OLD = dt.datetime(2026, 3, 1, 12, 0, 0, 999_999), dt.datetime(1500, 1, 5)
NAN, LONG = float("nan"), "z" * 40
DAY, ODD, INF = TIME.date(), "a/b=c %41:é", float("inf")
ROWS = [
    (1, "g0-p0", "g0-s0", ODD, DAY, True, 1, 0.1, 1.0, Decimal("1.5"), TIME, TIME, b"a", ["x"]),
    (2, "g0-p0", LONG, ODD, DAY, True, -2, 0.3, NAN, Decimal(10**16), TIME, TIME, b"", []),
    (3, "new", "g1-s0", " ", DAY, False, 0, NAN, INF, Decimal(0), OLD, OLD, b"b", [None]),
    (4, *[None] * 13),
]
FILTERS = [
    "d > 5", "f = CAST(0.3 AS float)", f"shop = '{LONG}'", "money > 100", "sku IS NULL", "tiny < 0",
    f"clock >= TIMESTAMP_NTZ '{TIME}'", "at > '2026-01-01'", "at < '1600-01-01'", "part = ' '",
]  # fmt: skip


def actions(table, kind, version=0):
    lines = (table / f"_delta_log/{version:020}.json").read_text().splitlines()
    return [action[kind] for action in map(json.loads, lines) if kind in action]


def unlogged(table):
    logged = {unquote(a["path"]) for v in range(versions(table)) for a in actions(table, "add", v)}
    files = (p for p in table.rglob("*") if p.is_file() and "_delta_log" not in p.parts)
    return {str(p.relative_to(table)) for p in files if p.suffix != ".crc"} - logged


@pytest.fixture(scope="module")
def both(spark, model, tmp_path_factory):
    """Every type, written by each engine."""
    folder, df = tmp_path_factory.mktemp("both"), spark.createDataFrame(ROWS, SCHEMA).coalesce(1)
    for engine in ("direct", "spark"):
        options = {"write_engine": engine, "partition_by": "part,on,flag", "model_column": "by"}
        spark.conf.set("spark.sql.parquet.int96RebaseModeInWrite", "CORRECTED")
        assert gce.write(df, model, folder / engine, **options).engine == engine
    spark.conf.unset("spark.sql.parquet.int96RebaseModeInWrite")
    return folder / "direct", folder / "spark"


def test_the_tables_are_alike_and_skip_no_row_that_is_wanted(spark, both):
    ours, theirs = (spark.read.format("delta").load(str(table)) for table in both)
    assert repr(rows_of(ours)) == repr(rows_of(theirs))
    for kind, key in [("metaData", "schemaString"), ("protocol", "writerFeatures")]:
        assert actions(both[0], kind)[0][key] == actions(both[1], kind)[0][key]
    for condition in FILTERS:
        found = [
            sorted(row["id"] for row in df.where(condition).collect()) for df in (ours, theirs)
        ]
        assert found[0] == found[1] != [], condition
    for condition in (
        "id = 3",
        "sku = 'new'",
        "money > 100",
        "clock > TIMESTAMP_NTZ '2030-01-01'",
    ):
        assert len(ours.where(condition).inputFiles()) == 1, condition
    assert not unlogged(both[0])


def test_other_readers_open_both(both):
    deltalake, pl = pytest.importorskip("deltalake"), pytest.importorskip("polars")
    columns = [
        name
        for name in deltalake.DeltaTable(both[0]).to_pyarrow_table().column_names
        if name != "at"
    ]
    for read in (  # Neither can read a year as early as 1500 in the INT96 that Spark writes.
        lambda table: deltalake.DeltaTable(table).to_pyarrow_table(columns=columns),
        lambda table: pl.scan_delta(str(table)).select(columns).collect().to_arrow(),
    ):
        ours, theirs = (read(table).sort_by("id").to_pylist() for table in both)
        assert repr(ours) == repr(theirs)
        assert [row["part"] for row in ours] == [row[3] for row in ROWS]


@pytest.mark.parametrize("layout", ["columns", "flat", "packed", "ids"])
def test_every_layout_equals_encode(spark, frame, sales, tmp_path, layout):
    options = {"method": "spectral", "features": "vectors,statistics", "label": "y", "dim": 2}
    counted = sales.assign(id=sales["id"] + 1_000 * (layout == "ids"))  # It serves new rows alone.
    model = gce.fit(counted, "sku,shop", fold_by="id", **options)
    options = {"layout": layout, "keep": "shop", "cross_fit": layout != "ids"}
    assert gce.write(frame, model, tmp_path / "t", **options).engine == "direct"
    assert rows_of(spark.read.format("delta").load(f"{tmp_path}/t")) == rows_of(
        gce.encode(frame, model, **options)
    )


def test_an_append_takes_the_tables_spelling_and_refusals_leave_no_file(frame, model, tmp_path):
    table, packed = tmp_path / "t", {"layout": "packed", "mode": "append"}
    gce.write(frame, model, table, **packed)
    gce.write(frame.withColumnRenamed("id", "ID"), model, table, **packed)
    assert all("id" in json.loads(add["stats"])["minValues"] for add in actions(table, "add", 1))
    assert actions(table, "commitInfo", 1)[0]["operationMetrics"]["numOutputRows"] == "600"
    with pytest.raises(DataCheckError, match="outside"):
        gce.write(frame, model, table, layout="packed", replace_where="day = 1")
    with pytest.raises(gce.errors.StorageError, match="packed as float32"):
        gce.write(frame, model, table, dtype="float16", **packed)
    assert (versions(table), unlogged(table)) == (2, set())


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ("ADD CONSTRAINT positive CHECK (id >= 0)", "constraints"),
        ("SET TBLPROPERTIES (delta.enableChangeDataFeed = true)", "a change feed"),
        ("SET TBLPROPERTIES (delta.enableDeletionVectors = true)", "deletion vectors"),
        ("SET TBLPROPERTIES (delta.columnMapping.mode = 'name')", "column mapping"),
    ],
)
def test_what_a_table_asks_for_is_left_to_spark(spark, frame, model, tmp_path, change, reason):
    gce.write(frame, model, tmp_path / "t")
    spark.sql(f"ALTER TABLE delta.`{tmp_path}/t` {change}").collect()
    with pytest.raises(SettingsError, match=f"since the table has {reason}"):
        gce.write(frame, model, tmp_path / "t", mode="append", write_engine="direct")


@pytest.mark.parametrize(
    ("definition", "reason"),
    [
        ({"nullable": False}, "a constraint on 'id'"),
        ({"generatedAlwaysAs": "day + 0"}, "generatedColumns"),
    ],
)
def test_so_is_what_its_columns_ask_for(spark, frame, model, tmp_path, definition, reason):
    from delta import DeltaTable

    encoded = gce.encode(frame, model).schema
    builder = DeltaTable.create(spark).location(f"{tmp_path}/t").addColumns(encoded.fields[1:])
    builder.addColumn("id", "bigint", **definition).execute()
    report = gce.write(frame.withColumn("id", frame["day"]), model, tmp_path / "t", mode="append")
    assert (report.engine, reason in report.engine_reason, report.rows) == ("spark", True, 600)


def test_a_sessions_defaults_are_honoured(spark, frame, model, tmp_path):
    key = "spark.databricks.delta.properties.defaults.enableChangeDataFeed"
    spark.conf.set(key, "true")
    try:
        with pytest.raises(SettingsError, match=key):
            gce.write(frame, model, tmp_path / "t", write_engine="direct")
    finally:
        spark.conf.unset(key)


def test_a_folder_that_executors_cannot_see(frame, model, tmp_path, monkeypatch):
    monkeypatch.setattr(DeltaFolder, "touch", lambda *_: None)
    report = gce.write(frame, model, tmp_path / "t")
    assert (report.engine, report.rows) == ("spark", 600)
    assert "cannot see the table's folder" in report.engine_reason


def test_a_table_in_the_catalog_is_appended_to_directly(spark, frame, model):
    engines = [gce.write(frame, model, "default.direct", mode="append").engine]
    assert spark.table("default.direct").cache().count() == 600
    engines.append(gce.write(frame, model, "default.direct", mode="append").engine)
    assert (engines, spark.table("default.direct").count()) == (["spark", "direct"], 1_200)
    assert gce.inspect("default.direct").count(model.id) == 2
    spark.catalog.clearCache()


def test_a_cached_table_is_read_anew(spark, frame, model, tmp_path):
    gce.write(frame, model, tmp_path / "t")
    assert spark.read.format("delta").load(f"{tmp_path}/t").cache().count() == 600
    gce.write(frame, model, tmp_path / "t", mode="append")
    assert len(spark.read.format("delta").load(f"{tmp_path}/t").collect()) == 1_200
    spark.catalog.clearCache()


def test_a_file_that_was_replaced_since_it_was_opened(read, sales, model, tmp_path):
    for name in "abcdef":  # Folders beside it must not pass for a change.
        (tmp_path / name).mkdir()
    sales[:200].to_csv(tmp_path / "in.csv", index=False)
    df = read(tmp_path / "in.csv")
    assert gce.write(df, model, tmp_path / "t").rows == 200
    sales.to_csv(tmp_path / "in.csv", index=False)
    with pytest.raises(DataCheckError, match="input changed"):
        gce.write(df, model, tmp_path / "t", mode="overwrite")


def test_another_partition_of_the_input_may_change(spark, sales, model, tmp_path):
    sales.to_parquet(tmp_path / "in", partition_cols=["day"], index=False)
    df = spark.read.parquet(f"{tmp_path}/in")
    next((tmp_path / "in/day=2").iterdir()).unlink()
    assert gce.write(df.where("day = 1"), model, tmp_path / "t", write_engine="direct").rows == 150
