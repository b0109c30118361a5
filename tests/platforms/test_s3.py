"""Models, counts and tables on an S3-compatible server."""

import sys

import pytest
from pyarrow import fs

import gce_spark as gce
from gce_spark.errors import StorageError
from tests import support
from tests.platforms import servers
from tests.platforms.servers import LOOPBACK
from tests.support import ROOT, same_bits

KEY, SECRET, REGION = "test-key", "test-secret", "us-east-1"
# The parts of the AWS SDK that S3A uses, in the place of its bundle of 600 MB.
SDK = ["s3", "s3-transfer-manager", "apache-client", "netty-nio-client", "sts", "kms"]
S3A = ["org.apache.hadoop:hadoop-aws:3.4.2", *(f"software.amazon.awssdk:{p}:2.59.7" for p in SDK)]


@pytest.fixture
def endpoint(tmp_path, monkeypatch):
    log, port = tmp_path / "s3.log", servers.free_port()
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with servers.background(
        ROOT / ".venv-s3/bin/moto_server", "-H", LOOPBACK, "-p", port, log=log
    ) as server:
        servers.wait_for_port(port, server, log)
        url = f"http://{LOOPBACK}:{port}"
        options = {
            "access_key": KEY,
            "secret_key": SECRET,
            "region": REGION,
            "endpoint_override": url,
        }
        fs.S3FileSystem(allow_bucket_creation=True, **options).create_dir("models")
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


@pytest.mark.parametrize(
    "only", ["the_engine_that_runs or one_commit", pytest.param("", marks=pytest.mark.whole_suite)]
)
def test_the_writing_suite_passes(endpoint, monkeypatch, jars, only):
    settings = {"endpoint": endpoint, "endpoint.region": REGION, "path.style.access": "true"}
    settings |= {"access.key": KEY, "secret.key": SECRET}
    properties = {f"spark.hadoop.fs.s3a.{key}": value for key, value in settings.items()}
    properties |= {
        "spark.jars": servers.jar_list(jars),
        "spark.jars.packages": ",".join(S3A),
        "spark.jars.excludes": "software.amazon.awssdk:bundle,org.slf4j:slf4j-api",
    }
    use(monkeypatch, endpoint)
    servers.run_writing_suite(
        properties, only, TEST_TABLES="s3a://models/tables", AWS_ALLOW_HTTP="true"
    )
