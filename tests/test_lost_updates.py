"""A save never undoes what another job has saved meanwhile."""

import pickle
import sys

import pytest

import gce_spark as gce
from gce_spark._api.loading import open_model
from gce_spark._store import codecs, folders
from gce_spark.errors import StorageError
from tests import support

KINDS = {
    "vectors": {"method": "spectral", "dim": 2},
    "statistics": {"features": "statistics", "label": "y", "fold_by": "id"},
}


def day(number):
    return support.sales(seed=number).assign(id=lambda rows: rows["id"] + 1_000 * number)


def rows_in(folder):
    return gce.load(folder).vectors("shop")["count"].sum()


def refused(model, folder, **options):
    before = support.contents(folder)
    with pytest.raises(StorageError, match=r"has moved on.*repeat the extension"):
        model.save(folder, overwrite=True, **options)
    assert support.contents(folder) == before


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "m")
    return tmp_path / "m"


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("keep", [1, None])
def test_the_second_of_two_extensions_is_refused_and_a_redo_works(sales, tmp_path, kind, keep):
    base = gce.fit(sales, "sku,shop", **KINDS[kind])
    base.save(tmp_path)
    sixth, seventh = gce.extend(day(6), tmp_path), gce.extend(day(7), tmp_path)
    for _ in range(2):  # With a retry.
        sixth.save(tmp_path, overwrite=True, keep_versions=keep)
    for stale in (seventh, gce.extend(day(7), base), pickle.loads(pickle.dumps(seventh))):
        refused(stale, tmp_path)
    gce.extend(day(7), tmp_path).save(tmp_path, overwrite=True, keep_versions=keep)
    assert gce.load(tmp_path).id == gce.extend(day(7), sixth).id
    refused(sixth, tmp_path)


def test_several_extensions_are_saved_at_once_or_now_and_then(saved):
    model = gce.load(saved)
    for number in range(1, 6):
        model = gce.extend(day(number), model)
        if number in (2, 3, 5):
            model.save(saved, overwrite=True)
    assert rows_in(saved) == 6 * 600


def test_a_refit_replaces_an_extension_and_no_slow_job_replaces_the_refit(saved, sales, refit):
    repeated = gce.extend(sales, saved)  # It adds nothing, and so is the folder's own model.
    slow = [gce.extend(day(7), saved, anchor=anchor) for anchor in (1, 0.8)]
    gce.extend(day(6), saved).save(saved, overwrite=True)
    refit.save(saved, overwrite=True)
    for model in (repeated, *slow, slow[0].select("sku")):
        refused(model, saved)


def test_a_rollback_is_not_undone_and_its_nights_can_be_redone(saved, model):
    gce.extend(day(6), saved).save(saved, overwrite=True)
    slow = gce.extend(day(7), saved)
    gce.rollback(saved, model.id)
    refused(slow, saved)
    gce.extend(day(7), gce.extend(day(6), saved)).save(saved, overwrite=True)
    assert gce.load(saved).id == slow.id


def test_an_extension_that_keeps_the_id_is_kept_too(sales, tmp_path):
    base = gce.fit(sales, "sku,shop", min_count=2, **KINDS["vectors"])
    base.save(tmp_path)
    record = open_model(base)
    backlogged = codecs.pack(record)
    backlogged.fields["info"] = record.info | {"counted": ["other rows"]}
    stale = gce.extend(day(7), tmp_path)
    folders.save(tmp_path, backlogged, overwrite=True)
    refused(stale, tmp_path)


def test_a_candidate_is_replaced_at_will_but_promoted_only_over_its_base(cli, saved, tmp_path):
    def try_out(number):
        gce.count(day(number), "sku,shop").save(counts := tmp_path / str(number))
        words = ["--counts", counts, "--base", saved, "--model", tmp_path / "candidate"]
        assert cli("extend", *words, "--overwrite-model").code == 0
        return gce.load(tmp_path / "candidate")

    sixth, seventh = try_out(6), try_out(7)
    sixth.save(saved, overwrite=True)
    refused(seventh, saved)
    try_out(8).save(saved, overwrite=True)
    assert rows_in(saved) == 3 * 600


def test_without_locks_a_save_that_lands_during_the_upload_is_kept(saved, monkeypatch):
    sixth, seventh, put = gce.extend(day(6), saved), gce.extend(day(7), saved), folders.put_version

    def overtaken(*arguments):
        monkeypatch.setattr(folders, "put_version", put)
        sixth.save(saved, overwrite=True)
        return put(*arguments)

    monkeypatch.setitem(sys.modules, "fcntl", None)
    monkeypatch.setattr(folders, "put_version", overtaken)
    with pytest.raises(StorageError, match="has moved on"):
        seventh.save(saved, overwrite=True)
    assert gce.load(saved).id == sixth.id


def test_a_late_publication_leaves_an_extension_of_the_staged_model(saved, refit):
    staged = folders.stage(saved, codecs.pack(open_model(refit)), overwrite=True, keep=None)
    assert folders.left_staged(saved, refit.space_id).publish()  # As another job's `encode` does.
    gce.extend(day(6), saved).save(saved, overwrite=True)
    assert (staged.publish(), gce.load(saved).parent) == (True, refit.id)
