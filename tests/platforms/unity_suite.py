"""Managed and external tables of Unity Catalog. test_unity_catalog.py starts the server."""

import json
from urllib.request import Request, urlopen

import pytest

import gce_spark as gce
from gce_spark._host.messages import noting
from gce_spark._spark.delta import commit
from gce_spark.errors import InputError, SettingsError, StorageError
from tests import support
from tests.support import ROOT, same_bits, stacked

CATALOG = "my-shop"
TYPES = {"bigint": "LONG", "string": "STRING", "array<float>": "ARRAY"}


@pytest.fixture(scope="module", autouse=True)
def ask(spark, tmp_path_factory):
    """Sends a request to the server itself, which has the schema my-shop.sales from here on."""
    api = f"{spark.conf.get(f'spark.sql.catalog.{CATALOG}.uri')}/api/2.1/unity-catalog"

    def send(path, **body):
        data = json.dumps(body).encode() if body else None
        with urlopen(Request(f"{api}/{path}", data, {"Content-Type": "application/json"})) as reply:
            return json.load(reply)

    send("catalogs", name=CATALOG, storage_root=tmp_path_factory.mktemp("managed").as_uri())
    send("schemas", name="sales", catalog_name=CATALOG)
    return send


@pytest.fixture
def external(spark, ask, frame, model, tmp_path):
    """Writes a table to a folder, and registers that."""

    def register(name, partition_by):
        gce.write(frame, model, tmp_path / name, partition_by=partition_by)
        columns = [
            {"name": field.name, "position": at, "type_json": field.json()}
            | {"type_text": (kind := field.dataType.simpleString()), "type_name": TYPES[kind]}
            | ({"partition_index": 0} if field.name in partition_by else {})
            for at, field in enumerate(gce.encode(frame, model).schema)
        ]
        place = {"catalog_name": CATALOG, "schema_name": "sales", "name": name}
        storage = {"data_source_format": "DELTA", "storage_location": (tmp_path / name).as_uri()}
        ask("tables", table_type="EXTERNAL", columns=columns, **place, **storage)
        return f"{CATALOG}.sales.{name}"

    return register


def check_rows(spark, table, model, ids):
    rows = gce.read(table, spark=spark).toPandas()
    assert sorted(rows["id"]) == sorted(ids)
    assert same_bits(stacked(rows["embedding"]), model.lookup(rows))


def append_and_replace(spark, frame, sales, model, refit, table):
    """To a table of all the sales. Gives the ids that it has then."""
    first, once = frame.where("day = 1"), {"mode": "append", "run_id": "once"}
    report = gce.write(first, model, table, **once)
    assert (report.version, report.rows, report.engine) == (1, 150, "spark")
    assert gce.write(first, model, table, **once).skipped
    with pytest.raises(StorageError, match="incompatible"):
        gce.write(first, refit, table, replace_where="day = 1")
    with pytest.raises(SettingsError, match="The direct engine cannot write"):
        gce.write(first, model, table, mode="append", write_engine="direct")
    part = frame.where("day = 2 AND id < 100")
    assert gce.write(part, model, table, replace_where="day = 2").version == 2
    ids = [*sales.query("day != 2 or id < 100")["id"], *sales.query("day == 1")["id"]]
    check_rows(spark, table, model, ids)
    return ids


def test_a_managed_table(spark, ask, frame, sales, model, refit, monkeypatch):
    table, creation = f"{CATALOG}.sales.by-day", {"mode": "append", "run_id": "first"}
    assert gce.write(frame, model, table, partition_by="day", **creation).version == 0
    entry = ask(f"tables/{table}")
    assert entry["table_type"] == "MANAGED"
    assert entry["properties"]["delta.feature.catalogManaged"] == "supported"
    assert gce.write(frame, model, table, **creation).skipped
    ids = append_and_replace(spark, frame, sales, model, refit, table)

    with noting(report := {}):
        assert gce.count(gce.read(table, spark=spark), "sku,shop").rows == len(ids)
    assert report["counting"]["engine"] == "spark"
    with pytest.raises(InputError, match="access the table via its name"):
        gce.read(entry["storage_location"], spark=spark)
    with pytest.raises(StorageError, match="access the table via its name"):
        gce.write(frame, model, entry["storage_location"], mode="append", write_engine="direct")

    real = commit.commit

    def after_another_overwrite(*arguments):
        monkeypatch.setattr(commit, "commit", real)
        assert gce.write(frame.where("id < 9"), refit, table, mode="overwrite").version == 3
        real(*arguments)

    monkeypatch.setattr(commit, "commit", after_another_overwrite)
    with pytest.raises(StorageError, match="incompatible"):
        gce.write(frame, model, table, mode="append")
    with pytest.raises(StorageError, match="no type for Spark ML's vectors"):
        gce.write(frame, model, table, mode="overwrite", layout="vector")
    check_rows(spark, table, refit, range(9))
    assert refit.space_id in ask(f"tables/{table}")["columns"][-1]["type_json"]


def test_a_partitioned_external_table(spark, frame, sales, model, refit, external, tmp_path):
    table, few = external("days", ["day"]), frame.where("id < 9")
    append_and_replace(spark, frame, sales, model, refit, table)
    with pytest.raises(StorageError, match=f"another model's vectors.* file:{tmp_path}/days"):
        gce.write(few, refit, table, mode="overwrite")
    assert gce.write(few, model, table, mode="overwrite").version == 3
    check_rows(spark, table, model, range(9))
    detail = spark.sql(f"DESCRIBE DETAIL `{CATALOG}`.sales.days").first()
    assert detail["partitionColumns"] == ["day"]


def test_an_external_table_takes_new_vectors_but_no_new_columns(spark, frame, refit, external):
    table, few = external("whole", []), frame.where("id < 9")
    with pytest.raises(StorageError, match="other columns or partitions"):
        gce.write(few.drop("y"), refit, table, mode="overwrite")
    assert gce.write(few, refit, table, mode="overwrite").version == 1
    assert refit.space_id in gce.read(table, spark=spark).schema.json()
    check_rows(spark, table, refit, range(9))


def test_from_table_to_table(spark, frame, sales, model, tmp_path):
    """In Python on this session, and then from the thin client's command line over Connect."""
    source, output, folder = f"{CATALOG}.sales.raw", f"{CATALOG}.sales.features", tmp_path / "m"
    writer = frame.writeTo(f"`{CATALOG}`.sales.raw")
    writer.using("delta").create()
    rows = gce.read(source, spark=spark)
    writer.append()  # The frame stays at the version that it was opened at.
    fitting = {"method": "spectral", "dim": 4}
    assert gce.fit(rows, "sku,shop", **fitting).id == model.id
    assert gce.run(rows, "sku,shop", model=folder, output=output, **fitting).rows == 600

    remote = f"sc://127.0.0.1:{spark.conf.get('spark.connect.grpc.binding.port')}"
    support.run(
        *(ROOT / ".venv-client/bin/python", "-m", "gce_spark", "encode", source, "--where=day = 1"),
        *("--model", folder, "--output", output, "--replace-where=day = 1"),
        SPARK_REMOTE=remote,
    )
    check_rows(spark, output, model, [*sales["id"], *sales.query("day == 1")["id"]])
    history = spark.sql(f"DESCRIBE HISTORY `{CATALOG}`.sales.features").collect()
    created = json.loads(history[1]["operationParameters"]["properties"])["gce_spark.created"]
    sources = [json.loads(note)["source"] for note in (created, history[0]["userMetadata"])]
    assert [(s["input"], s["version"]) for s in sources] == [(source, 0), (source, 1)]
    assert gce.inspect(output).count(model.id) == 2


def test_names_that_lead_nowhere(frame, model):
    with pytest.raises(StorageError, match="There is no schema `my-shop`"):
        gce.write(frame, model, f"{CATALOG}.absent.features")
    with pytest.raises(StorageError, match="no catalog of that name"):
        gce.write(frame, model, "other-shop.sales.features")
