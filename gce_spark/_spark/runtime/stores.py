"""Find a path's store in pyarrow's terms, and try whether an executor sees what Spark does."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from pyspark.sql import SparkSession

from gce_spark._spark.runtime.failures import UnsupportedError, explain, from_spark
from gce_spark._spark.runtime.java import FileStatus, Java
from gce_spark._spark.runtime.session import is_local
from gce_spark._spark.runtime.shipping import ship_package
from gce_spark._store.paths import s3_options
from gce_spark._workers.stores import UNREACHABLE, Probe, Store, digest_of

_S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem"
_TAIL = 1 << 14  # bytes. A Parquet file ends with the offsets and statistics of its columns.

_OFF = ("", "false", "none", "disabled")
_AWS_CHAIN = ("environment", "web identity", "profile", "machine")
# Where each of S3A's providers looks, if it does not take its keys from the settings.
_AWS_PROVIDERS = {
    "EnvironmentVariableCredentialsProvider": ("environment",),
    "WebIdentityTokenCredentialsProvider": ("web identity",),
    "WebIdentityTokenFileCredentialsProvider": ("web identity",),
    "IAMInstanceCredentialsProvider": ("machine",),
    "InstanceProfileCredentialsProvider": ("machine",),
    "EC2ContainerCredentialsProviderWrapper": ("machine",),
    "DefaultAWSCredentialsProviderChain": _AWS_CHAIN,
    "DefaultCredentialsProvider": _AWS_CHAIN,
}
# Settings that only Hadoop would follow. A key store's secrets override the others.
_KEY_STORES = r"hadoop\.security\.credential\.provider\.path"
_LOGINS_AND_ROUTES = (
    r"assumed\.role\.arn|delegation\.token\.binding|proxy\.host"
    r"|security\.credential\.provider\.path|accesspoint\.arn|endpoint\.fips|custom\.signers"
    r"|s3\.client\.factory\.impl|requester\.pays|(s3)?access\.?grants\.enabled"
    r"|client\.s3\.custom\.headers|authorization\.roleMapping|credentials\.resolver"
)
_OF_NEW_FILES = (
    r"(server-side-)?encryption[.-](algorithm|key)|acl\.default|create\.(storage\.class|header\.)"
)


def describe_store(java: Java, conf: Any, scheme: str, authority: str, *, writing: bool) -> Store:
    """From Hadoop's configuration `conf`. Raises UnsupportedError if pyarrow cannot follow it."""
    if scheme == "file":
        return Store()
    connector = java.jvm.org.apache.hadoop.fs.FileSystem.getFileSystemClass(scheme, conf)
    if connector.getName() != _S3A:
        raise UnsupportedError(f"the store is {connector.getSimpleName()}, and not local or S3A")
    # In one call to the JVM, and not in one for each of a thousand settings.
    mapper = java.jvm.com.fasterxml.jackson.databind.ObjectMapper()
    found = json.loads(mapper.writeValueAsString(conf.getPropsWithPrefix("")))
    settings = {key: value for key, value in found.items() if value is not None}
    return translate(authority, settings, writing=writing)


def probe_of_input(java: Java, conf: Any, store: Store, file: FileStatus, path: str) -> Probe:
    """Nothing may be written beside an input, so the end of one of its files is the proof."""
    tail, seen = min(_TAIL, file.length), java.path(file.path)
    with closing(seen.getFileSystem(conf).open(seen)) as stream:
        stream.seek(file.length - tail)
        digest = digest_of(java.jvm.org.apache.commons.io.IOUtils.toByteArray(stream, tail))
    return Probe(store, "the input's files", path, file.length, tail, digest)


def try_probe(spark: SparkSession, probe: Probe) -> None:
    """In one task that does not fail, before the many that Spark would retry if they did."""
    if probe.store.is_local and is_local(spark):
        return

    def report(_: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([pa.array([probe.find_fault()], pa.string())], ["fault"])

    ship_package(spark)
    ((fault,),) = spark.range(1, numPartitions=1).mapInArrow(report, "fault string").collect()
    if fault:
        raise UnsupportedError(fault)


@contextmanager
def stepping_aside() -> Iterator[None]:
    """Every task checks the probe again, since executors may differ."""
    try:
        yield
    except Exception as error:
        reason = str(explain(error, "it") if from_spark(error) else error)
        if reason.startswith(UNREACHABLE):
            raise UnsupportedError(reason) from None
        raise


def translate(bucket: str, settings: Mapping[str, str], *, writing: bool) -> Store:
    names = f"{_LOGINS_AND_ROUTES}|{_OF_NEW_FILES}" if writing else _LOGINS_AND_ROUTES
    pattern = re.compile(rf"{_KEY_STORES}|fs\.s3a\.(bucket\.{re.escape(bucket)}\.)?({names})")
    for key in sorted(filter(pattern.match, settings)):
        if settings[key].strip().lower() not in _OFF:
            raise UnsupportedError(f"the session sets {key}")

    def setting(name: str) -> str:
        return settings.get(f"fs.s3a.bucket.{bucket}.{name}") or settings.get(f"fs.s3a.{name}", "")

    keys = {"access_key": setting("access.key"), "secret_key": setting("secret.key")}
    given = {
        "SimpleAWSCredentialsProvider": keys,
        "TemporaryAWSCredentialsProvider": keys | {"session_token": setting("session.token")},
        "AnonymousAWSCredentialsProvider": {"anonymous": True},
    }
    places: list[str] = []
    for provider in re.findall(r"(\w+)\s*(?:,|$)", setting("aws.credentials.provider")):
        login: Any = given.get(provider)
        if provider in _AWS_PROVIDERS:
            places += _AWS_PROVIDERS[provider]
        elif login is None or (places and all(login.values())):
            raise UnsupportedError(f"S3A may get its credentials from {provider}")
        elif all(login.values()):
            return _s3(bucket, settings, login, ())
    if not places:
        raise UnsupportedError("S3A's settings do not tell where its credentials come from")
    return _s3(bucket, settings, {}, tuple(places))


def _s3(
    bucket: str, settings: Mapping[str, str], login: dict[str, Any], places: tuple[str, ...]
) -> Store:
    regions = {name: value for name, value in os.environ.items() if name.endswith("_REGION")}
    found = s3_options(bucket, settings.get, regions)
    options = {key: found[key] for key in ("region", "scheme", "endpoint_override") if key in found}
    variables = () if "endpoint_override" in found else ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
    return Store(options | login, bucket, places, variables)
