import fcntl
import os
import shutil
import sys
import uuid
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

import gce_spark as gce
from gce_spark._cli.main import main
from tests import support

LONGEST = (
    "test_histories.py",
    "test_spark35.py",
    "test_airflow.py",
    "test_temporal.py",
    "test_unity_catalog.py",
)


def pytest_collection_modifyitems(items):
    """The longest tests come first, so that the other process has the rest to do meanwhile."""
    items.sort(key=lambda item: item.path.name not in LONGEST)


@pytest.fixture(scope="session")
def new_address(tmp_path_factory):
    """Gives places for tables: on this disk, unless the tests are run for another store."""
    root = os.environ.get("TEST_TABLES") or tmp_path_factory.mktemp("tables")
    return lambda: f"{root}/{uuid.uuid4().hex}"


@pytest.fixture
def table(new_address):
    return new_address()


@pytest.fixture(scope="session")
def spark(new_address, tmp_path_factory):
    """The one session that all tests of a process share. Its time zone must not reach any key."""
    from gce_spark._options.groups import Session
    from gce_spark._spark.runtime.session import start

    conf = {
        **support.QUICK_SPARK,
        "spark.sql.session.timeZone": "Asia/Kolkata",
        "spark.sql.warehouse.dir": new_address(),
        "spark.sql.execution.arrow.maxRecordsPerBatch": "700",
    }
    if "spark.master" not in conf:
        conf |= support.QUICK_DAEMON
        conf["spark.executorEnv.PYTHONPATH"] = str(support.WORKER_PATH)
    with (tmp_path_factory.getbasetemp().parent / "spark.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Two JVMs must not fill one Ivy cache at once.
        session = start(Session(master="local[2]", driver_memory="3g", spark_conf=conf))
    yield session
    session.stop()


@pytest.fixture(scope="session")
def jars(spark, tmp_path_factory):
    """Delta's jars in a folder, which spares other processes the look-up in Maven."""
    folder = tmp_path_factory.mktemp("jars")
    for jar in spark.conf.get("spark.jars").split(","):
        shutil.copy(unquote(urlsplit(jar).path), folder)
    return folder


@pytest.fixture(scope="session")
def sales():
    return support.sales()


@pytest.fixture(scope="session")
def model(sales):
    return gce.fit(sales, ["sku", "shop"], method="spectral", dim=4, quiet=True)


@pytest.fixture(scope="session")
def frame(spark, sales, tmp_path_factory):
    """The sales as a Spark frame."""
    path = tmp_path_factory.mktemp("sales") / "sales.parquet"
    sales.to_parquet(path)
    return spark.read.parquet(str(path))


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("GCE_SPARK_DATA")
    if not folder:
        pytest.skip("GCE_SPARK_DATA names no folder of real data")
    return Path(folder)


@pytest.fixture
def folder(spark, sales, tmp_path, monkeypatch):
    """The working directory, with the sales as CSV."""
    sales.to_csv(tmp_path / "sales.csv", index=False)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def read(spark):
    return lambda path, **options: gce.read(path, spark=spark, **options)


@pytest.fixture(scope="session")
def refit(sales):
    """A model of the same columns as `model`, in another space."""
    return gce.fit(sales[100:], ["sku", "shop"], method="spectral", dim=4)


@pytest.fixture
def local_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("MLFLOW_ALLOW_FILE_STORE", "true")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", (tmp_path / "mlruns").as_uri())
    monkeypatch.setattr(sys, "path", sys.path.copy())  # MLflow adds the logged code to it.


@pytest.fixture
def cli(capsys):
    """Run a command in this process. The warnings that it prints are raised as warnings too."""

    def run(*arguments):
        capsys.readouterr()
        try:
            main([str(argument) for argument in arguments])
            code = 0
        except SystemExit as stop:
            code = stop.code
        outcome = support.Outcome(code, *capsys.readouterr())
        support.raise_warnings(outcome.err)
        return outcome

    return run


@pytest.fixture(scope="module")
def sparks_writer(spark):
    """A setting that the direct engine leaves to Spark's writer, however the write is made."""
    spark.conf.set("spark.sql.files.maxRecordsPerFile", str(10**9))
    yield
    spark.conf.unset("spark.sql.files.maxRecordsPerFile")


@pytest.fixture
def just_before_the_commit(monkeypatch):
    """Do something once, after every check."""
    from gce_spark._spark.delta import commit

    def arrange(action):
        real = commit.commit

        def late(*arguments):
            monkeypatch.setattr(commit, "commit", real)
            action()
            real(*arguments)

        monkeypatch.setattr(commit, "commit", late)

    return arrange
