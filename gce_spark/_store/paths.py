"""From the paths that Spark users write to pyarrow file systems."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from gce_spark._host.environment import (
    driver_jvm,
    hadoop_conf,
    hadoop_setting,
    require,
    spark_context,
)
from gce_spark._store.hadoop import open_through_jvm
from gce_spark.errors import StorageError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_AWS = "s3.amazonaws.com"  # Spark 3.5 sets this endpoint where users have set none.
_AWS_REGION = re.compile(r"s3[.-](?:dualstack\.)?([a-z]{2}(?:-[a-z]+)+-\d)\.(?:vpce\.)?amazonaws")
_S3 = ("s3", "s3a", "s3n")
_WITHOUT_HADOOP = ("", "file", "dbfs", *_S3, "gs", "abfs", "abfss")
_DURABLE_ON_DATABRICKS = ("/Volumes/", "/dbfs/", "/Workspace/")
_REACHABLE = (
    "Use a local, s3a://, gs://, abfss://, hdfs:// or dbfs:/ path that this process can reach."
)
_THROUGH_SPARK = (
    "Check the scheme. HDFS and Hadoop's other file systems are reached through Spark: start a "
    "classic session first, or use spark-submit. Without Spark, hdfs:// needs libhdfs."
)


def scheme_of(path: str) -> str:
    match = _SCHEME.match(path)
    return match[1].lower() if match else ""


def local_path(path: str) -> str | None:
    """The absolute path on this machine, if `path` names one."""
    scheme = scheme_of(path)
    if not scheme:
        return os.path.abspath(os.path.expanduser(path))
    if scheme not in ("file", "dbfs"):
        return None
    rest = "/" + path[len(scheme) + 1 :].lstrip("/")
    return rest if scheme == "file" or rest.startswith("/Volumes/") else "/dbfs" + rest


def is_hadoops(path: str) -> bool:
    """Whether the driver's JVM, if there is one, is asked for this path before pyarrow is."""
    return scheme_of(path) not in _WITHOUT_HADOOP


def qualify(path: str) -> str:
    """A path of Spark's in full, if it leaves the name node or the folder to Hadoop's defaults."""
    if scheme_of(path) and (not is_hadoops(path) or urlsplit(path).netloc):
        return path
    default = hadoop_setting("fs.defaultFS") or ""
    if not is_hadoops(default) or scheme_of(path) not in ("", scheme_of(default)):
        return path
    if scheme_of(path) or path.startswith("/"):
        rest = path.partition(":")[2] if scheme_of(path) else path
        return f"{default.rstrip('/')}/{rest.lstrip('/')}"
    home = driver_jvm().org.apache.hadoop.fs.FileSystem.get(hadoop_conf()).getWorkingDirectory()
    return f"{home.toString()}/{path.removeprefix('./')}"


def name_of(path: str | os.PathLike[str]) -> str:
    """One spelling for one folder, without the scheme, since s3 and s3a are one store."""
    if local := local_path(text := os.fspath(path)):
        return os.path.realpath(local)
    return qualify(text).partition(":")[2].rstrip("/")


def locate(path: str) -> tuple[fs.FileSystem, str]:
    if not path.strip():
        raise StorageError("The path is empty. Name a folder.")
    scheme, local = scheme_of(path), local_path(path)
    if local is not None:
        mount = "/" + local.split("/")[1] if scheme == "dbfs" else "/"
        if not os.path.isdir(mount):
            raise StorageError(
                f"{path} needs the {mount} mount, which this machine lacks. "
                "Use a Unity Catalog volume on Databricks, or an object store."
            )
        return fs.LocalFileSystem(), local
    try:
        if scheme in _S3:
            inside = path.split(":", 1)[1].strip("/")
            return fs.S3FileSystem(**s3_options(inside.split("/")[0])), inside
        if is_hadoops(path) and (found := open_through_jvm(path)):
            return found
        filesystem, inside = fs.FileSystem.from_uri(as_pyarrow_uri(path))
    except (pa.ArrowException, OSError, ValueError) as error:
        needs_jvm = is_hadoops(path) and driver_jvm() is None
        raise StorageError(
            f"Cannot open {path}: {str(error).rstrip('. ')}. "
            + (_THROUGH_SPARK if needs_jvm else _REACHABLE)
        ) from error
    return filesystem, inside.rstrip("/")


def as_pyarrow_uri(path: str) -> str:
    """What pyarrow needs to be told, to go where Hadoop would."""
    scheme = scheme_of(path)
    rest = path[len(scheme) + 1 :]
    if scheme == "hdfs" and not urlsplit(path).netloc:
        default = hadoop_setting("fs.defaultFS") or ""
        node = default.rstrip("/") if scheme_of(default) == "hdfs" else "hdfs://default"
        return f"{node}/{rest.lstrip('/')}"
    if scheme in ("abfs", "abfss"):
        require("pyarrow", "", f"A path of scheme {scheme}", at_least=(16,))
    # GCS would otherwise retry a bad path for a quarter of an hour.
    return f"{scheme}:{rest}" + "?retry_limit_seconds=30" * (scheme == "gs" and "?" not in rest)


def is_scratch(path: str) -> bool:
    """Whether this is a bare path on a driver whose disk ends with the job."""
    if scheme_of(path):
        return False
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        return not (local_path(path) or "").startswith(_DURABLE_ON_DATABRICKS)
    return (
        _spark_conf("spark.submit.deployMode") == "cluster"
        or "SPARK_YARN_STAGING_DIR" in os.environ  # YARN sets it in its containers.
        or "SPARK_DRIVER_BIND_ADDRESS" in os.environ  # And Kubernetes this, in a driver pod.
    )


def check_durable(path: str) -> None:
    """Refuse a path whose files would be lost. `file:` insists on it."""
    if is_scratch(path):
        raise StorageError(
            f"{path} is on this cluster driver's own disk, which is lost when the job ends. "
            "Use a full path (s3a://, gs://, abfss://, hdfs://, /Volumes/), "
            "or file:///... for a shared mount."
        )


def s3_options(
    bucket: str,
    hadoop: Callable[[str], str | None] = hadoop_setting,
    environment: Mapping[str, str] = os.environ,
) -> dict[str, Any]:
    """S3 as the running Spark has it configured, else as the AWS environment has."""

    def setting(name: str, *variables: str) -> str | None:
        candidates = [
            hadoop(f"fs.s3a.bucket.{bucket}.{name}"),
            hadoop(f"fs.s3a.{name}"),
            *map(environment.get, variables),
        ]
        return next((found for found in candidates if found and found != _AWS), None)

    endpoint = setting("endpoint", "AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL")
    region = setting("endpoint.region", "AWS_REGION", "AWS_DEFAULT_REGION")
    options: dict[str, Any] = {
        "access_key": setting("access.key"),
        "secret_key": setting("secret.key"),
        "session_token": setting("session.token"),
    }
    if endpoint is None:
        # AWS_REGION is where this machine runs, and the bucket may be elsewhere.
        if not setting("endpoint.region"):
            with suppress(OSError):
                region = fs.resolve_s3_region(bucket)
        return options | {"region": region}
    secure = setting("connection.ssl.enabled") != "false"
    url = urlsplit(endpoint if "://" in endpoint else f"http{'s' * secure}://{endpoint}")
    if not setting("endpoint.region") and (named := _AWS_REGION.search(endpoint)):
        region = named[1]
    return options | {
        "region": region or "us-east-1",
        "scheme": url.scheme,
        "endpoint_override": url.netloc,
    }


def _spark_conf(name: str) -> str | None:
    """A setting of the classic Spark in this process, if any. Never imports or starts one."""
    context = spark_context()
    return None if context is None else context.getConf().get(name)
