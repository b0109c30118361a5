"""Find the Spark that is there, or else start a quiet local one with Delta."""

from __future__ import annotations

import atexit
import locale
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import metadata
from pathlib import Path

import pyspark
from pyspark.sql import SparkSession

from gce_spark._host.environment import is_submitted, require, spark_context
from gce_spark._host.memory import total_memory
from gce_spark._host.messages import stage, warn
from gce_spark._options.groups import Session
from gce_spark.errors import GceError, SettingsError

_DELTA_EXTENSION = "io.delta.sql.DeltaSparkSessionExtension"
_DELTA = {
    "spark.sql.extensions": _DELTA_EXTENSION,
    "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
}
# Delta's POM asks for these, but Spark ships them: 70 MB less to download.
SHIPPED_WITH_SPARK = (
    "org.apache.hadoop:hadoop-client-api",
    "org.apache.hadoop:hadoop-client-runtime",
    "org.apache.parquet:parquet-hadoop",
    "org.apache.logging.log4j:log4j-api",
    "org.apache.logging.log4j:log4j-core",
    "org.apache.logging.log4j:log4j-slf4j2-impl",
    "com.fasterxml.jackson.core:jackson-annotations",
    "com.fasterxml.jackson.core:jackson-core",
    "com.fasterxml.jackson.core:jackson-databind",
    "org.roaringbitmap:RoaringBitmap",
    "org.slf4j:slf4j-api",
    "com.google.code.findbugs:jsr305",
)


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def is_local(spark: SparkSession) -> bool:
    return not is_connect(spark) and str(spark.sparkContext.master).startswith("local")


def version_of(spark: SparkSession) -> tuple[int, int]:
    """The older of the server's and the client's: a feature needs both."""
    releases = (text.split(".") for text in (spark.version, pyspark.__version__))
    return min((int(parts[0]), int(parts[1])) for parts in releases)


@cache
def scratch() -> Path:
    """A folder on the driver that lasts as long as the process."""
    folder = tempfile.mkdtemp(prefix="gce_spark-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


def existing_session() -> SparkSession | None:
    """A session that someone else made, and that is not ours to configure or stop."""
    spark = SparkSession.getActiveSession()
    if spark is None and any(
        (
            "DATABRICKS_RUNTIME_VERSION" in os.environ,
            "SPARK_REMOTE" in os.environ,
            spark_context(),
        )
    ):
        return SparkSession.builder.getOrCreate()
    return spark


@contextmanager
def session(settings: Session, *, catalog: bool, verbose: bool) -> Iterator[SparkSession]:
    """A session for one command. It is stopped afterwards only if it was started here."""
    spark = existing_session()
    if spark is not None:
        if settings != Session():
            warn("Spark is running already, so master, jars and its other settings are ignored.")
        yield spark
        return
    spark = start(settings, catalog=catalog, verbose=verbose)
    try:
        yield spark
    finally:
        spark.stop()


def start(settings: Session, *, catalog: bool = False, verbose: bool = False) -> SparkSession:
    """`catalog` gives a local Spark a metastore on disk, so that its tables outlive it."""
    if is_submitted():
        return _create({**_submitted_conf(), **settings.spark_conf})
    conf = {**_DELTA, **_jar_conf(settings), **_own_conf(settings, catalog), **settings.spark_conf}
    variables = {"PYSPARK_PYTHON": os.environ.get("PYSPARK_PYTHON", sys.executable), **_java()}
    if conf["spark.master"].startswith("local"):
        variables["SPARK_LOCAL_IP"] = "127.0.0.1"
    if locale.getpreferredencoding(False).lower() != "utf-8" or sys.flags.utf8_mode:
        variables["LC_ALL"] = "C.UTF-8"  # Java could not open files with other than ASCII names.
    with stage("Starting Spark"), _environment(variables):
        if verbose:
            return _create(conf)
        with _captured_output():
            return _create(conf)


def start_jvm(*, verbose: bool) -> None:
    """Hadoop's client and no session, for a command that needs only files. None can follow it."""
    with _environment(_java()), nullcontext() if verbose else _captured_output():
        pyspark.SparkContext._ensure_initialized()


def delta_package() -> str:
    """The Maven coordinates of the jar that matches the installed pyspark and delta-spark."""
    require("delta", "local", "Starting Spark with Delta")
    version = metadata.version("delta-spark")
    major, minor = map(int, version.split(".")[:2])
    spark = "_" + ".".join(pyspark.__version__.split(".")[:2]) if (major, minor) >= (4, 1) else ""
    return f"io.delta:delta-spark{spark}_{'2.13' if major >= 4 else '2.12'}:{version}"


def _java() -> dict[str, str]:
    own = Path(sys.prefix, "java", "lib", "jvm")  # `make setup` puts one there if it has to.
    if own.is_dir():
        return {"JAVA_HOME": str(own)}
    if not shutil.which("java") and not os.environ.get("JAVA_HOME"):
        raise SettingsError(
            "Spark needs Java 17 or 21, and there is none on PATH or in JAVA_HOME. "
            "Install it, for example with: sudo apt-get install openjdk-17-jre-headless"
        )
    return {}


def _create(conf: dict[str, str]) -> SparkSession:
    return SparkSession.builder.config(map=dict(conf)).getOrCreate()


def _submitted_conf() -> dict[str, str]:
    """Under spark-submit the JVM runs already: switch Delta on if its jars came along."""
    pyspark.SparkContext._ensure_initialized()
    jvm, given = pyspark.SparkContext._jvm, pyspark.SparkConf()
    assert jvm is not None
    if not jvm.org.apache.spark.util.Utils.classIsLoadable(_DELTA_EXTENSION):
        return {}
    return {key: value for key, value in _DELTA.items() if not given.contains(key)}


def _jar_conf(settings: Session) -> dict[str, str]:
    folder = settings.jars or os.environ.get("GCE_SPARK_JARS")
    if not folder:
        excluded = ",".join(SHIPPED_WITH_SPARK)
        return {"spark.jars.packages": delta_package(), "spark.jars.excludes": excluded}
    jars = sorted(Path(folder).resolve().glob("*.jar"))
    if not any("delta-spark" in jar.name for jar in jars):
        raise SettingsError(
            f"The jars folder {folder} holds no delta-spark jar. "
            "Fill it with `make jars` on a machine that reaches Maven."
        )
    return {"spark.jars": ",".join(jar.as_uri() for jar in jars)}


def _own_conf(settings: Session, catalog: bool) -> dict[str, str]:
    # The rest of the machine is for torch and the Python workers, which live outside the heap.
    megabytes = min(max(total_memory() // 3 >> 20, 1024), 16_384)
    conf = {
        "spark.app.name": "gce_spark",
        "spark.master": settings.master or "local[*]",
        "spark.driver.memory": settings.driver_memory or f"{megabytes}m",
        "spark.ui.showConsoleProgress": "false",
    }
    if conf["spark.master"].startswith("local"):
        cores = os.cpu_count() or 1
        conf |= {
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.extraJavaOptions": "-XX:+UseParallelGC",
            "spark.ui.enabled": "false",
            # Over TCP, a kernel that overfills a receive buffer can stall a Python worker for good.
            "spark.python.unix.domain.socket.enabled": "true",
            "spark.sql.shuffle.partitions": str(4 * cores),
            "spark.databricks.delta.snapshotPartitions": str(min(cores, 4)),
        }
    if catalog:
        conf["spark.sql.catalogImplementation"] = "hive"
    elif conf["spark.master"].startswith("local"):  # Or Spark litters the working directory.
        conf["spark.sql.warehouse.dir"] = (scratch() / "warehouse").as_uri()
    return conf


@contextmanager
def _environment(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


@contextmanager
def _captured_output() -> Iterator[None]:
    """Give a JVM started here a scratch file as stdout and stderr, for all its life."""
    sys.stdout.flush()
    sys.stderr.flush()
    saved = {descriptor: os.dup(descriptor) for descriptor in (1, 2)}
    with tempfile.TemporaryFile() as log:
        for descriptor in saved:
            os.dup2(log.fileno(), descriptor)
        try:
            yield
        except Exception as error:
            log.seek(0)
            raise _start_failure(f"{log.read().decode(errors='replace')}\n{error}") from error
        finally:
            for descriptor, original in saved.items():
                os.dup2(original, descriptor)
                os.close(original)


def _start_failure(log: str) -> GceError:
    if "unresolved dependency" in log or "download failed" in log:
        return GceError(
            "Delta's jars could not be fetched from Maven. Fetch them elsewhere with "
            "`make jars`, and name the folder in --jars."
        )
    if "UnsupportedClassVersionError" in log:
        return GceError("This Java is too old for Spark. Point JAVA_HOME at Java 17 or later.")
    lines = [line for line in log.splitlines() if line.strip()]
    cause = next((line for line in lines if "Error" in line or "Exception" in line), lines[0])
    return GceError(f"Spark did not start: {cause.strip()[:300]}. --debug shows its whole log.")
