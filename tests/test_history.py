"""A folder keeps the models that it has held."""

import shutil

import pytest

import gce_spark as gce
from gce_spark.errors import StorageError
from tests.support import ROOT, same_bits


@pytest.fixture(scope="module")
def models(sales):
    return [gce.fit(sales, "sku,shop", method="spectral", dim=dim) for dim in (1, 2, 3, 4)]


def test_earlier_versions_open_and_can_be_made_current(models, sales, cli, tmp_path):
    for model in [*models, models[-1]]:
        model.save(tmp_path, overwrite=True)
    ids = [model.id for model in models]
    found = gce.history(tmp_path)
    assert (list(found["id"]), list(found["current"])) == (ids, [False, False, False, True])
    assert same_bits(gce.load(tmp_path, version=ids[1]).lookup(sales), models[1].lookup(sales))
    assert len(list(tmp_path.glob("nodes-*"))) == 1  # What has not changed is shared.

    assert cli("rollback", tmp_path, ids[1][:8]).code == 0
    assert (gce.load(tmp_path).id, list(gce.history(tmp_path)["id"])) == (ids[1], ids)
    assert ids[3] in cli("history", tmp_path).out
    assert ids[0] in cli("inspect", tmp_path, "--version", ids[0]).out
    with pytest.raises(StorageError, match="no single version 'xyz'"):
        gce.rollback(tmp_path, "xyz")


def test_retention_deletes_only_what_no_kept_version_names(models, tmp_path):
    for model in models:
        model.save(tmp_path, overwrite=True, keep_versions=2)
    kept = list(gce.history(tmp_path)["id"])
    assert kept == [model.id for model in models[2:]]
    assert [gce.load(tmp_path, version=version).width for version in kept] == [6, 8]
    assert len(list(tmp_path.glob("vectors-*"))) == 2


def test_a_folder_of_the_first_release_becomes_the_first_entry(models, tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/format1/model", tmp_path / "m")
    old = gce.load(folder)
    assert list(gce.history(folder)["id"]) == [old.id]
    models[0].save(folder, overwrite=True)
    assert list(gce.history(folder)["id"]) == [old.id, models[0].id]
    gce.rollback(folder, old.id)
    assert gce.load(folder).sizes == old.sizes


def test_a_lost_manifest_is_mended_by_a_rollback(models, tmp_path):
    for model in models[:2]:
        model.save(tmp_path, overwrite=True)
    (tmp_path / "manifest.json").unlink()
    with pytest.raises(StorageError, match="rollback"):
        gce.load(tmp_path)
    gce.rollback(tmp_path, models[0].id)
    assert gce.load(tmp_path).id == models[0].id
