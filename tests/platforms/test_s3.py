"""Models, counts and tables on an S3-compatible server."""

import json
import sys

import pytest
from deltalake import DeltaTable
from pyarrow import fs

import gce_spark as gce
from gce_spark.errors import StorageError
from tests import support
from tests.platforms import servers
from tests.support import same_bits

KEY, SECRET, REGION = servers.S3_KEY, servers.S3_SECRET, servers.S3_REGION


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with servers.s3_server(tmp_path / "s3.log", "models") as url:
        yield url


def use(monkeypatch, endpoint):
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_REGION", REGION)
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


def test_with_the_aws_environment(endpoint, monkeypatch, cli, model, sales):
    use(monkeypatch, endpoint)
    model.save("s3a://models/shop sales/m")
    assert same_bits(gce.load("s3://models/shop sales/m/").lookup(sales), model.lookup(sales))
    gce.count(sales, "sku,shop").save("s3a://models/c")
    train = [
        "train",
        "--counts=s3a://models/c",
        "--model=s3a://models/shop sales/m",
        "--method=spectral",
    ]
    assert "a different model" in cli(*train).err
    assert cli(*train, "--overwrite-model", "--report=s3a://models/r.json").code == 0
    assert gce.load("s3a://models/shop sales/m").width == 40
    with pytest.raises(StorageError, match="no model or counts folder"):
        gce.load("s3a://models/absent")


def test_with_sparks_own_s3a_settings(endpoint, monkeypatch, jars, sales, tmp_path):
    settings = {
        "endpoint": endpoint,
        "endpoint.region": REGION,
        "access.key": KEY,
        "secret.key": SECRET,
    }
    flags = [f"--spark-conf=spark.hadoop.fs.s3a.{key}={value}" for key, value in settings.items()]
    sales.to_parquet(tmp_path / "in.parquet")
    support.run(
        *(sys.executable, "-m", "gce_spark", "fit", "in.parquet", "--columns=sku,shop"),
        *(
            "--method=spectral",
            "--model=s3a://models/m",
            f"--jars={jars}",
            *flags,
            *support.QUICK_FLAGS,
        ),
        cwd=tmp_path,
    )
    use(monkeypatch, endpoint)
    assert gce.load("s3a://models/m").sizes == {"sku": 30, "shop": 12}


def test_both_fast_paths_run_on_an_s3_path_with_sparks_settings_alone(
    endpoint, jars, sales, tmp_path
):
    client = servers.s3_client(endpoint)
    with client.open_output_stream("models/in/a b%41.parquet") as file:
        file.write(sales.to_parquet())
    properties = servers.s3a_properties(endpoint) | support.QUICK_SPARK
    properties["spark.hadoop.fs.s3.impl"] = "org.apache.hadoop.fs.s3a.S3AFileSystem"
    support.run(
        *(sys.executable, "-m", "gce_spark", "run", "s3://models/in", "--columns=sku,shop"),
        *("--method=spectral", f"--model={tmp_path}/m", "--output=s3://models/t"),
        *(f"--report={tmp_path}/r.json", f"--jars={jars}"),
        *(f"--spark-conf={key}={value}" for key, value in properties.items()),
    )
    report = json.loads((tmp_path / "r.json").read_text())
    assert [report[step]["engine"] for step in ("counting", "output")] == ["direct", "direct"]
    fs.copy_files("models/t", str(tmp_path / "t"), source_filesystem=client)
    written, model = (
        DeltaTable(tmp_path / "t").to_pandas().sort_values("id"),
        gce.load(tmp_path / "m"),
    )
    assert model.id == gce.fit(sales, "sku,shop", method="spectral").id
    assert same_bits(support.stacked(written["embedding"]), model.lookup(sales))


def test_large_sums_lie_on_s3(endpoint, jars):
    properties = servers.s3a_properties(endpoint) | {"spark.jars": servers.jar_list(jars)}
    servers.check_large_sums("s3a://models/large", properties)


@pytest.mark.parametrize(
    "only", ["the_engine_that_runs or one_commit", pytest.param("", marks=pytest.mark.whole_suite)]
)
def test_the_writing_suite_passes(endpoint, monkeypatch, jars, only):
    properties = servers.s3a_properties(endpoint) | {"spark.jars": servers.jar_list(jars)}
    use(monkeypatch, endpoint)
    servers.run_writing_suite(
        properties, only, TEST_TABLES="s3a://models/tables", AWS_ALLOW_HTTP="true"
    )
