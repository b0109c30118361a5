"""Hadoop's settings for a store, in pyarrow's terms. What cannot be put in them is refused."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._store.paths import s3_options
from gce_spark._workers.stores import Store

EMRFS = "com.amazon.ws.emr.hadoop.fs.EmrFileSystem"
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
_GCS_CREDENTIALS = {
    "COMPUTE_ENGINE": ("machine",),
    "APPLICATION_DEFAULT": ("environment", "profile", "machine"),
    "UNAUTHENTICATED": (),
}
_KEY_STORES = r"hadoop\.security\.credential\.provider\.path"  # Their secrets override the others.
_AZURE_LOGIN = re.compile(r"https://login\.microsoftonline\.com/([^/]+)/oauth2/(v2\.0/)?token")


@dataclass(frozen=True)
class Access:
    """What Spark is to do in a store, and with which settings."""

    authority: str  # the bucket, the container and account, or the name node
    settings: Mapping[str, str]
    user: str
    is_writing: bool

    def refuse(self, always: str, in_writing: str) -> None:
        """Step aside if any key that starts as these patterns do is turned on."""
        pattern = re.compile(f"{always}|{in_writing}" if self.is_writing else always)
        for key in sorted(filter(pattern.match, self.settings)):
            if self.settings[key].strip().lower() not in _OFF:
                raise _only_hadoop_error(key)


def translate(connector: str, access: Access) -> Store:
    """`connector` is the class that Hadoop opens the path with, whatever its scheme is."""
    if connector not in _CONNECTORS:
        raise UnsupportedError(f"pyarrow has no counterpart of {connector.rpartition('.')[2]}")
    return _CONNECTORS[connector](access)


def _s3a(access: Access) -> Store:
    bucket, settings = access.authority, access.settings
    start = rf"fs\.s3a\.(bucket\.{re.escape(bucket)}\.)?"
    access.refuse(
        rf"{_KEY_STORES}|{start}(assumed\.role\.arn|delegation\.token\.binding|proxy\.host"
        r"|security\.credential\.provider\.path|accesspoint\.arn|endpoint\.fips|custom\.signers"
        r"|s3\.client\.factory\.impl|requester\.pays|(s3)?access\.?grants\.enabled"
        r"|client\.s3\.custom\.headers|authorization\.roleMapping|credentials\.resolver)",
        rf"{start}((server-side-)?encryption[.-](algorithm|key)|acl\.default"
        r"|create\.(storage\.class|header\.))",
    )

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


def _emrfs(access: Access) -> Store:
    """Only with the credentials of the environment or the machine, as a plain cluster has."""
    access.refuse(
        rf"(?i:{_KEY_STORES}|fs\.s3n?\.(aws\w*Key|customAWSCredentialsProvider|\w*proxy"
        r"|credentialsResolverClass|authorization\.(enabled|role)|s3AccessGrants\.enabled"
        r"|useRequesterPaysHeader|cse\.enabled))",
        r"fs\.s3n?\.(enableServerSideEncryption|serverSideEncryption\.kms|canned\.acl|storageClass)",
    )
    endpoint = access.settings.get("fs.s3.endpoint") or access.settings.get("fs.s3n.endpoint", "")
    return _s3(access.authority, {"fs.s3a.endpoint": endpoint}, {}, ("environment", "machine"))


def _s3(
    bucket: str, settings: Mapping[str, str], login: dict[str, Any], places: tuple[str, ...]
) -> Store:
    regions = {name: value for name, value in os.environ.items() if name.endswith("_REGION")}
    found = s3_options(bucket, settings.get, regions)
    options = {key: found[key] for key in ("region", "scheme", "endpoint_override") if key in found}
    variables = () if "endpoint_override" in found else ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3")
    return Store("S3FileSystem", options | login, bucket, places, variables)


def _gcs(access: Access) -> Store:
    settings = access.settings
    access.refuse(
        r"(fs\.gs|google\.cloud)\.(auth\.(?!type$|service\.account\.enable$)|authorization\."
        r"|proxy\.address|delegation\.token\.binding|token\.server\.url|universe\.domain"
        r"|storage\.(service\.path|http\.headers)|requester\.pays\.mode|config\.override\.file"
        r"|encryption\.key)",
        r"fs\.gs\.(encryption|kms)\.",
    )
    for start in ("fs.gs", "google.cloud"):
        if settings.get(key := f"{start}.auth.service.account.enable", "true").lower() != "true":
            raise _only_hadoop_error(key)
    kind = settings.get("fs.gs.auth.type") or settings.get("google.cloud.auth.type")
    places = _GCS_CREDENTIALS.get(kind or "COMPUTE_ENGINE")
    if places is None:
        raise UnsupportedError(f"the GCS connector logs in by {kind}")
    url = urlsplit(settings.get("fs.gs.storage.root.url") or "https://storage.googleapis.com/")
    if url.path.strip("/"):
        raise _only_hadoop_error("fs.gs.storage.root.url")
    options = {
        "anonymous": not places,
        "scheme": url.scheme,
        "endpoint_override": url.netloc,
        "retry_time_limit": timedelta(seconds=15),  # in the place of a quarter of an hour
    }
    variables = ("CLOUD_STORAGE_EMULATOR_ENDPOINT", "CLOUD_STORAGE_TESTBENCH_ENDPOINT")
    return Store("GcsFileSystem", options, access.authority, places, variables)


def _abfs(access: Access) -> Store:
    container, _, host = access.authority.partition("@")
    account, is_dfs, cloud = host.partition(".dfs.")
    if not is_dfs:
        raise UnsupportedError(f"{host} is no Data Lake endpoint")
    access.refuse(
        rf"{_KEY_STORES}|fs\.azure\.(abfs\.endpoint|account\.keyprovider|enable\.delegation\.token)",
        r"fs\.azure\.(client-provided-encryption|encryption\.|appendblob\.directories)",
    )
    if access.is_writing and access.settings.get("fs.permissions.umask-mode", "022") != "022":
        raise _only_hadoop_error("fs.permissions.umask-mode")

    def setting(name: str) -> str:
        keys = (f"fs.azure.{name}{end}" for end in (f".{container}.{host}", f".{host}", ""))
        return next(filter(None, map(access.settings.get, keys)), "")

    kind, login = setting("account.auth.type") or "SharedKey", {}
    if kind == "SharedKey":
        login = {"account_key": setting("account.key")}
    elif kind == "SAS" and not setting("sas.token.provider.type"):
        token = setting("sas.fixed.token").lstrip("?")
        login = {"sas_token": token and f"?{token}"}
    elif kind == "OAuth" and setting("account.oauth.provider.type").endswith(
        ".ClientCredsTokenProvider"
    ):
        tenant = _AZURE_LOGIN.fullmatch(setting("account.oauth2.client.endpoint"))
        login = {
            "tenant_id": tenant[1] if tenant else "",
            "client_id": setting("account.oauth2.client.id"),
            "client_secret": setting("account.oauth2.client.secret"),
        }
    if not login or not all(login.values()):  # pyarrow would try every identity that it can find.
        raise UnsupportedError(f"pyarrow cannot be given Spark's {kind} credentials for {account}")
    options = {
        "account_name": account,
        "dfs_storage_authority": f".dfs.{cloud}",
        "blob_storage_authority": f".blob.{cloud}",
    }
    return Store("AzureFileSystem", options | login, container, (), ("AZURE_AUTHORITY_HOST",))


def _hdfs(access: Access) -> Store:
    """libhdfs runs Hadoop's own client, which honours encryption zones, ACLs and the umask."""
    settings = access.settings
    if settings.get("hadoop.security.authentication", "simple").lower() != "simple":
        raise _only_hadoop_error("hadoop.security.authentication")
    host, _, port = access.authority.partition(":")
    passed = ("dfs.", "fs.permissions.", "hadoop.security.", "hadoop.rpc.", "hadoop.socks.")
    options = {
        "host": host,
        "port": int(port or 0),
        "user": access.user,
        "replication": int(settings.get("dfs.replication", 3)),
        "extra_conf": {key: value for key, value in settings.items() if key.startswith(passed)},
    }
    return Store("HadoopFileSystem", options)


def _only_hadoop_error(key: str) -> UnsupportedError:
    return UnsupportedError(f"the session sets {key}")


_CONNECTORS: dict[str, Callable[[Access], Store]] = {
    "org.apache.hadoop.fs.s3a.S3AFileSystem": _s3a,
    EMRFS: _emrfs,
    "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem": _gcs,
    "org.apache.hadoop.fs.gs.GoogleHadoopFileSystem": _gcs,
    "org.apache.hadoop.fs.azurebfs.AzureBlobFileSystem": _abfs,
    "org.apache.hadoop.fs.azurebfs.SecureAzureBlobFileSystem": _abfs,
    "org.apache.hadoop.hdfs.DistributedFileSystem": _hdfs,
}
