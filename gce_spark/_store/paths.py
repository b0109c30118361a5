"""From the paths that Spark users write to pyarrow file systems."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import pyarrow as pa
from pyarrow import fs

from gce_spark._host.active_spark import hadoop_setting, spark_context
from gce_spark._host.extras import require
from gce_spark.errors import StorageError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+.-]+):/")
_AWS = "s3.amazonaws.com"  # Spark 3.5 sets this endpoint where users have set none.
_DURABLE_ON_DATABRICKS = ("/Volumes/", "/dbfs/", "/Workspace/")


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
        if scheme in ("s3", "s3a", "s3n"):
            inside = path.split(":", 1)[1].strip("/")
            return fs.S3FileSystem(**s3_options(inside.split("/")[0])), inside
        filesystem, inside = fs.FileSystem.from_uri(as_pyarrow_uri(path))
    except (pa.ArrowException, OSError, ValueError) as error:
        raise StorageError(
            f"Cannot open {path}: {error}. Use a local, s3a://, gs://, abfss://, hdfs:// "
            "or dbfs:/ path that this process can reach."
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


def check_durable(path: str) -> None:
    """Refuse a bare path on a driver whose disk ends with the job. `file:` insists on it."""
    if scheme_of(path):
        return
    if "DATABRICKS_RUNTIME_VERSION" in os.environ:
        scratch = not (local_path(path) or "").startswith(_DURABLE_ON_DATABRICKS)
    else:
        scratch = (
            _spark_conf("spark.submit.deployMode") == "cluster"
            or "SPARK_YARN_STAGING_DIR" in os.environ  # YARN sets it in its containers.
            or "SPARK_DRIVER_BIND_ADDRESS" in os.environ  # And Kubernetes this, in a driver pod.
        )
    if scratch:
        raise StorageError(
            f"{path} is on this cluster driver's own disk, which is lost when the job ends. "
            "Use a full path (s3a://, gs://, abfss://, hdfs://, /Volumes/), "
            "or file:///... for a shared mount."
        )


def s3_options(bucket: str, hadoop: Callable[[str], str | None] = hadoop_setting) -> dict[str, Any]:
    """S3 as the running Spark has it configured, else as the AWS environment has."""

    def setting(name: str, *variables: str) -> str | None:
        candidates = [
            hadoop(f"fs.s3a.bucket.{bucket}.{name}"),
            hadoop(f"fs.s3a.{name}"),
            *map(os.environ.get, variables),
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
    return options | {
        "region": region or "us-east-1",
        "scheme": url.scheme,
        "endpoint_override": url.netloc,
    }


def _spark_conf(name: str) -> str | None:
    """A setting of the classic Spark in this process, if any. Never imports or starts one."""
    context = spark_context()
    return None if context is None else context.getConf().get(name)
