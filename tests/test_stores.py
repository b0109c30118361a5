"""Hadoop's settings become pyarrow's, or are refused. No test here makes a connection."""

import os
import pickle
from types import SimpleNamespace

import pytest

from gce_spark._spark.runtime.fallback import UnsupportedError
from gce_spark._spark.runtime.stores.settings import EMRFS, Access, translate
from gce_spark._workers import stores
from tests.support import save

S3A = "org.apache.hadoop.fs.s3a.S3AFileSystem", "b"
EMR = EMRFS, "b"
GCS = "com.google.cloud.hadoop.fs.gcs.GoogleHadoopFileSystem", "b"
ABFS = "org.apache.hadoop.fs.azurebfs.SecureAzureBlobFileSystem", "box@acc.dfs.core.invalid"
HDFS = "org.apache.hadoop.hdfs.DistributedFileSystem", "node.invalid:8020"
PROVIDERS = "fs.s3a.aws.credentials.provider"
USUAL = {
    PROVIDERS: "a.TemporaryAWSCredentialsProvider,\n a.SimpleAWSCredentialsProvider,\n "
    "a.EnvironmentVariableCredentialsProvider, a.IAMInstanceCredentialsProvider\n",
    "fs.s3a.endpoint": "127.0.0.1:1",
    "fs.s3n.endpoint": "127.0.0.1:1",
    "fs.gs.storage.root.url": "http://127.0.0.1:1/",
    "fs.azure.account.key.acc.dfs.core.invalid": "azure-secret",
}
KEYS = {"fs.s3a.access.key": "key", "fs.s3a.secret.key": "secret"}


@pytest.fixture(autouse=True)
def bare_host(monkeypatch, tmp_path):
    """It has no credentials, and pyarrow's classes only return what they are given."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_", "AZURE_"))]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    classes = (f"{kind}FileSystem" for kind in ("S3", "Gcs", "Azure", "Hadoop"))
    monkeypatch.setattr(stores, "fs", SimpleNamespace(**dict.fromkeys(classes, dict)))


def store_of(place, settings=(), writing=False):
    store = translate(place[0], Access(place[1], USUAL | dict(settings), "ann", writing))
    assert "secret" not in repr(store)
    return pickle.loads(pickle.dumps(store))


def test_s3a_gives_its_own_endpoint_and_keys_and_not_the_environments(monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:2")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "other")
    assert store_of(S3A, KEYS | {"fs.s3a.bucket.b.access.key": "own"}).open() == {
        "region": "us-east-1",
        "scheme": "https",
        "endpoint_override": "127.0.0.1:1",
        "access_key": "own",
        "secret_key": "secret",
    }
    assert store_of(S3A, KEYS | {"fs.s3a.session.token": "t"}).open()["session_token"] == "t"
    with pytest.raises(OSError, match="AWS_ENDPOINT_URL names an endpoint"):
        store_of(S3A, KEYS | {"fs.s3a.endpoint": "", "fs.s3a.endpoint.region": "eu-west-1"}).open()


def test_an_endpoints_name_tells_its_region():
    store = store_of(S3A, {"fs.s3a.endpoint": "s3.us-gov-west-1.amazonaws.invalid"})
    assert store.options["region"] == "us-gov-west-1"


def test_keys_that_s3a_does_not_use_are_not_used():
    anonymous = store_of(S3A, KEYS | {PROVIDERS: "a.AnonymousAWSCredentialsProvider"}).open()
    assert (anonymous["anonymous"], "access_key" in anonymous) == (True, False)
    assert (
        "access_key" not in store_of(S3A, KEYS | {PROVIDERS: "a.DefaultCredentialsProvider"}).open()
    )


@pytest.mark.parametrize(
    ("place", "file", "wider"),
    [
        (S3A, ".aws/credentials", {PROVIDERS: "a.DefaultAWSCredentialsProviderChain"}),
        (EMR, ".aws/config", None),
        (
            GCS,
            ".config/gcloud/application_default_credentials.json",
            {"fs.gs.auth.type": "APPLICATION_DEFAULT"},
        ),
    ],
)
def test_credentials_that_only_pyarrow_would_find_are_not_used(tmp_path, place, file, wider):
    assert store_of(place).open()["endpoint_override"] == "127.0.0.1:1"
    save(tmp_path, "[default]\naws_access_key_id = other\n", file)
    with pytest.raises(OSError, match="credentials of the profile"):
        store_of(place).open()
    if wider:
        assert store_of(place, wider).open()


def test_azure_gets_the_accounts_own_login():
    assert store_of(ABFS).prefix == "box"
    assert store_of(ABFS, {"fs.azure.account.key": "any"}).open() == {
        "account_name": "acc",
        "account_key": "azure-secret",
        "dfs_storage_authority": ".dfs.core.invalid",
        "blob_storage_authority": ".blob.core.invalid",
    }
    sas = {"fs.azure.account.auth.type": "SAS", "fs.azure.sas.fixed.token": "sig=1"}
    assert store_of(ABFS, sas).open()["sas_token"] == "?sig=1"
    oauth = {
        "auth.type": "OAuth",
        "oauth.provider.type": "a.ClientCredsTokenProvider",
        "oauth2.client.id": "app",
        "oauth2.client.secret": "secret",
        "oauth2.client.endpoint": "https://login.microsoftonline.com/us/oauth2/token",
    }
    found = store_of(ABFS, {f"fs.azure.account.{key}": text for key, text in oauth.items()}).open()
    assert (found["tenant_id"], found["client_id"], "account_key" in found) == ("us", "app", False)


def test_hdfs_gets_the_user_and_the_clients_settings():
    settings = {"dfs.replication": "2", "fs.permissions.umask-mode": "077"}
    options = {"user": "ann", "replication": 2, "extra_conf": settings}
    assert store_of(HDFS, settings).open() == {"host": "node.invalid", "port": 8020, **options}
    assert store_of((HDFS[0], "service"), settings).open()["port"] == 0


@pytest.mark.parametrize(
    ("place", "key", "value"),
    [
        (S3A, "fs.s3a.encryption.algorithm", "SSE-KMS"),
        (S3A, "fs.s3a.bucket.b.server-side-encryption-algorithm", "AES256"),
        (S3A, "fs.s3a.acl.default", "Private"),
        (S3A, "fs.s3a.create.storage.class", "glacier"),
        (EMR, "fs.s3.enableServerSideEncryption", "true"),
        (EMR, "fs.s3.canned.acl", "BucketOwnerFullControl"),
        (GCS, "fs.gs.encryption.algorithm", "AES256"),
        (ABFS, "fs.azure.encryption.encoded.client-provided-key", "k"),
        (ABFS, "fs.permissions.umask-mode", "077"),
    ],
)
def test_what_only_hadoop_would_write_rules_out_writing(place, key, value):
    assert store_of(place, {key: value}) == store_of(place, writing=True)
    with pytest.raises(UnsupportedError, match=f"the session sets {key}"):
        store_of(place, {key: value}, writing=True)


@pytest.mark.parametrize(
    ("place", "key", "value", "reason"),
    [
        (S3A, "fs.s3a.assumed.role.arn", "arn", None),
        (S3A, "fs.s3a.proxy.host", "proxy.invalid", None),
        (S3A, "hadoop.security.credential.provider.path", "jceks://file/keys", None),
        (S3A, PROVIDERS, "our.OwnProvider", "from OwnProvider"),
        (EMR, "fs.s3.authorization.roleMapping", "{}", None),
        (EMR, "fs.s3.customAWSCredentialsProvider", "our.OwnProvider", None),
        (GCS, "fs.gs.auth.impersonation.service.account", "robot", None),
        (GCS, "google.cloud.auth.service.account.json.keyfile", "key.json", None),
        (GCS, "fs.gs.auth.service.account.enable", "false", None),
        (GCS, "fs.gs.auth.type", "USER_CREDENTIALS", "by USER_CREDENTIALS"),
        (ABFS, "fs.azure.account.auth.type", "Custom", "Custom credentials"),
        (ABFS, "fs.azure.account.key.acc.dfs.core.invalid", "", "SharedKey credentials"),
        (HDFS, "hadoop.security.authentication", "kerberos", None),
    ],
)
def test_a_login_or_route_that_only_hadoop_has_rules_out_both(place, key, value, reason):
    for writing in (False, True):
        with pytest.raises(UnsupportedError, match=reason or f"the session sets {key}"):
            store_of(place, {key: value}, writing)


def test_a_connector_that_pyarrow_lacks():
    with pytest.raises(UnsupportedError, match="no counterpart of OzoneFileSystem"):
        store_of(("org.apache.hadoop.fs.ozone.OzoneFileSystem", "b"))


def test_another_buckets_settings_do_not_matter():
    settings = {"fs.s3a.bucket.other.assumed.role.arn": "arn"}
    assert store_of(S3A, settings, writing=True) == store_of(S3A)
