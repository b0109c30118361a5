"""Models on Azurite, which like a plain storage account has no hierarchical namespace."""

import base64

import pytest
from pyarrow import fs

import gce_spark as gce
from gce_spark._store import files
from tests import support
from tests.platforms import servers
from tests.support import same_bits

pytestmark = pytest.mark.azurite
ACCOUNT, KEY = "tests", base64.b64encode(b"test-key").decode()


@pytest.fixture
def azure(tmp_path, monkeypatch):
    """A path cannot carry the account's key, so pyarrow's file system is made here."""
    support.run("npm", "install", "--no-audit", "--prefix", tmp_path, "azurite@3.35.0")
    port, log = servers.free_port(), tmp_path / "azurite.log"
    with servers.background(
        *(tmp_path / "node_modules/.bin/azurite-blob", "--inMemoryPersistence"),
        *("--blobHost", servers.LOOPBACK, "--blobPort", port),
        *("--disableTelemetry", "--skipApiVersionCheck"),
        log=log,
        AZURITE_ACCOUNTS=f"{ACCOUNT}:{KEY}",
    ) as server:
        servers.wait_for_port(port, server, log)
        address = {"authority": f"{servers.LOOPBACK}:{port}", "scheme": "http"}
        options = {f"{api}_storage_{k}": v for api in ("blob", "dfs") for k, v in address.items()}
        store = fs.AzureFileSystem(ACCOUNT, account_key=KEY, **options)
        store.create_dir("models")
        monkeypatch.setattr(files, "locate", lambda path: (store, path.removeprefix("abfs://")))
        yield store


def test_a_models_life_without_renames(azure, model, refit, sales):
    folder = "abfs://models/shop sales/m"
    model.save(folder)
    refit.save(folder, overwrite=True)
    assert same_bits(gce.load(folder).lookup(sales), refit.lookup(sales))
    gce.rollback(folder, model.id)
    assert same_bits(gce.load(folder).lookup(sales), model.lookup(sales))
    assert len(gce.history(folder)) == 2
    found = azure.get_file_info(fs.FileSelector("models", recursive=True))
    assert not [file.path for file in found if file.base_name.startswith(".")]
