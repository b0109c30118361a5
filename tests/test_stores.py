"""S3A's settings become pyarrow's, or are refused. No test here makes a connection."""

import os
import pickle
from types import SimpleNamespace

import pytest

from gce_spark._spark.runtime.failures import UnsupportedError
from gce_spark._spark.runtime.stores import translate
from gce_spark._workers import stores
from tests.support import save

PROVIDERS = "fs.s3a.aws.credentials.provider"
USUAL = {
    PROVIDERS: "a.TemporaryAWSCredentialsProvider,\n a.SimpleAWSCredentialsProvider,\n "
    "a.EnvironmentVariableCredentialsProvider, a.IAMInstanceCredentialsProvider\n",
    "fs.s3a.endpoint": "127.0.0.1:1",
}
KEYS = {"fs.s3a.access.key": "key", "fs.s3a.secret.key": "secret"}


@pytest.fixture(autouse=True)
def bare_host(monkeypatch, tmp_path):
    """It has no credentials, and pyarrow's class only returns what it is given."""
    for name in [name for name in os.environ if name.startswith("AWS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(stores, "fs", SimpleNamespace(S3FileSystem=dict))


def store_of(settings=(), writing=False):
    store = translate("b", USUAL | dict(settings), writing=writing)
    assert "secret" not in repr(store)
    return pickle.loads(pickle.dumps(store))


def test_s3a_gives_its_own_endpoint_and_keys_and_not_the_environments(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    assert store_of(KEYS | {"fs.s3a.bucket.b.access.key": "own"}).open() == {
        "region": "us-east-1",
        "scheme": "https",
        "endpoint_override": "127.0.0.1:1",
        "access_key": "own",
        "secret_key": "secret",
    }
    assert store_of(KEYS | {"fs.s3a.session.token": "t"}).open()["session_token"] == "t"
    with pytest.raises(OSError, match="AWS_ENDPOINT_URL names an endpoint"):
        store_of(KEYS | {"fs.s3a.endpoint": "", "fs.s3a.endpoint.region": "eu-west-1"}).open()


def test_an_endpoints_name_tells_its_region():
    store = store_of({"fs.s3a.endpoint": "s3.us-gov-west-1.amazonaws.invalid"})
    assert store.options["region"] == "us-gov-west-1"


def test_keys_that_s3a_does_not_use_are_not_used():
    anonymous = store_of(KEYS | {PROVIDERS: "a.AnonymousAWSCredentialsProvider"}).open()
    assert (anonymous["anonymous"], "access_key" in anonymous) == (True, False)
    assert "access_key" not in store_of(KEYS | {PROVIDERS: "a.DefaultCredentialsProvider"}).open()


@pytest.mark.parametrize("file", [".aws/credentials", ".aws/config"])
def test_credentials_that_only_pyarrow_would_find_are_not_used(tmp_path, file):
    assert store_of().open()["endpoint_override"] == "127.0.0.1:1"
    save(tmp_path, "[default]\naws_access_key_id = other\n", file)
    with pytest.raises(OSError, match="credentials of the profile"):
        store_of().open()
    assert store_of({PROVIDERS: "a.DefaultAWSCredentialsProviderChain"}).open()


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("fs.s3a.encryption.algorithm", "SSE-KMS"),
        ("fs.s3a.bucket.b.server-side-encryption-algorithm", "AES256"),
        ("fs.s3a.acl.default", "Private"),
        ("fs.s3a.create.storage.class", "glacier"),
    ],
)
def test_what_only_hadoop_would_write_rules_out_writing(key, value):
    assert store_of({key: value}) == store_of(writing=True)
    with pytest.raises(UnsupportedError, match=f"the session sets {key}"):
        store_of({key: value}, writing=True)


@pytest.mark.parametrize(
    ("key", "value", "reason"),
    [
        ("fs.s3a.assumed.role.arn", "arn", None),
        ("fs.s3a.proxy.host", "proxy.invalid", None),
        ("hadoop.security.credential.provider.path", "jceks://file/keys", None),
        (PROVIDERS, "our.OwnProvider", "from OwnProvider"),
    ],
)
def test_a_login_or_route_that_only_hadoop_has_rules_out_both(key, value, reason):
    for writing in (False, True):
        with pytest.raises(UnsupportedError, match=reason or f"the session sets {key}"):
            store_of({key: value}, writing)


def test_another_buckets_settings_do_not_matter():
    settings = {"fs.s3a.bucket.other.assumed.role.arn": "arn"}
    assert store_of(settings, writing=True) == store_of()
