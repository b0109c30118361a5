"""S3A's settings, in pyarrow's terms. What cannot be put in them is refused."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from typing import Any

from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._store.paths import s3_options
from gce_spark._workers.stores import Store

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
