import json
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gce_spark as gce
from gce_spark._api.counts import counts_record
from gce_spark._api.model import model_record
from gce_spark._store.paths import local_path
from gce_spark.errors import StorageError
from tests import support
from tests.support import ROOT, as_dicts, expects, same_bits
from tests.typed_tables import to_pandas, typed_table

pytestmark = expects("without a zone")

FIXTURES = ROOT / "tests/fixtures/format1"


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "m")
    return tmp_path / "m"


@pytest.fixture(scope="module")
def other(sales):
    return gce.fit(sales, ["sku", "shop"], method="spectral", dim=3)


@pytest.mark.parametrize("seed", range(6))
@expects("Pruning to max_pairs")
def test_a_round_trip_loses_nothing(seed, tmp_path):
    table, _ = typed_table(seed)
    counts = gce.count(to_pandas(table[:40]), table.column_names, min_count=1 + seed, max_pairs=500)
    model = gce.train(counts, method="spectral", dim=1 + seed, pad=seed % 2 == 0)
    counts.save(tmp_path / "c")
    model.save(tmp_path / "m")
    counts_again, again = gce.load(tmp_path / "c"), gce.load(tmp_path / "m")
    assert (counts_again.id, as_dicts(counts_again), counts_again.info) == (
        counts.id,
        as_dicts(counts),
        counts.info,
    )
    assert same_bits(again.lookup(table), model.lookup(table))
    # A loaded id is the manifest's. That of a copy is a hash of what was really read.
    assert replace(model_record(again)).id == model.id
    assert replace(counts_record(counts_again)).id == counts.id
    assert (again.id, again.space_id, again.slices, again.info) == (
        model.id,
        model.space_id,
        model.slices,
        model.info,
    )


def test_format_1_opens_whole():
    """These folders stand for what users have stored. Never rebuild them."""
    expected = json.loads((FIXTURES / "expected.json").read_text())
    model, counts = gce.load(FIXTURES / "model"), gce.load(FIXTURES / "counts")
    assert same_bits(model.lookup(expected["rows"]), np.array(expected["vectors"], np.float32))
    assert [model.id, model.space_id, model.parent, counts.id] == expected["ids"]
    assert counts.pair(("sku", "A"), ("shop", 1)) == 2
    assert counts.pair(("sku", None), ("shop", 2)) == 2
    assert list(model.vectors("sku")["kind"]) == ["value"] * 4 + ["missing", "rare"]
    assert gce.train(counts, method="spectral").sizes == counts.sizes
    assert "F" in set(
        gce.extend(pd.DataFrame({"sku": ["F"] * 2, "shop": 1}), model).vectors("sku")["value"]
    )
    assert model.id in gce.inspect(model)


def test_a_moved_model_serves_without_the_heavy_libraries(saved, model, sales):
    moved = shutil.move(saved, saved.with_name("elsewhere"))
    code = (
        "import sys, gce_spark as gce\n"
        "print(gce.load(sys.argv[1]).lookup([{'sku': 'g1-p1', 'shop': None}]).tobytes().hex())\n"
        "assert not {'pyspark', 'torch', 'scipy', 'pydantic'} & set(sys.modules)"
    )
    assert (
        support.python(code, moved).strip()
        == model.lookup([{"sku": "g1-p1", "shop": None}]).tobytes().hex()
    )


def test_only_the_same_model_may_be_saved_again(saved, model, other):
    (saved / "notes.txt").write_text("mine")
    before = (saved / "manifest.json").stat().st_mtime_ns
    model.save(saved)
    assert (saved / "manifest.json").stat().st_mtime_ns == before
    with pytest.raises(StorageError, match="a different model"):
        other.save(saved)
    other.save(saved, overwrite=True, keep_versions=1)
    assert gce.load(saved).id == other.id
    assert (len(list(saved.glob("*.parquet"))), (saved / "notes.txt").read_text()) == (4, "mine")


def test_other_things_are_never_replaced(saved, model, sales, tmp_path):
    (tmp_path / "manifest.json").write_text('{"name": "a web app"}')
    with pytest.raises(StorageError, match="another program's"):
        model.save(tmp_path, overwrite=True)
    with pytest.raises(StorageError, match="is a file"):
        model.save(tmp_path / "manifest.json", overwrite=True)
    with pytest.raises(StorageError, match="Give the counts its own"):
        gce.count(sales, "sku,shop").save(saved, overwrite=True)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("vectors-*", lambda data: data[:-50], r"vectors-\w+\.parquet is cut short"),
        ("nodes-*", None, r"nodes-\w+\.parquet is missing"),
        ("manifest.json", lambda data: data[:99], "manifest.json is cut short"),
        ("manifest.json", lambda data: data.replace(b'"sku"', b'"SKU"'), "checksum"),
        ("manifest.json", lambda data: data.replace(b'_version": 4', b'_version": 99'), "Upgrade"),
        ("manifest.json", None, "no model or counts folder"),
    ],
)
def test_damage_is_refused_by_name(saved, model, file, change, message):
    (path,) = saved.glob(file)
    if change:
        path.write_bytes(change(path.read_bytes()))
    else:
        path.unlink()
    with pytest.raises(StorageError, match=message) as caught:
        gce.load(saved)
    assert str(saved) in str(caught.value)
    model.save(saved, overwrite=True)
    assert gce.load(saved).id == model.id


@pytest.mark.parametrize("step", [1, 2, 3])
def test_a_kill_during_a_save_leaves_the_old_model(saved, model, other, tmp_path, step):
    """The process kills itself just before its nth rename. The new vectors, the old
    manifest's copy and the new manifest take one each.
    """
    other.save(tmp_path / "new")
    code = (
        "import itertools, os, sys, gce_spark as gce\n"
        "new, steps = gce.load(sys.argv[1]), itertools.count(1)\n"
        f"sys.addaudithook(lambda e, a: e == 'os.rename' and a[1].startswith(sys.argv[2])"
        f" and next(steps) == {step} and os.kill(os.getpid(), 9))\n"
        "new.save(sys.argv[2], overwrite=True)"
    )
    killed = subprocess.run([sys.executable, "-c", code, tmp_path / "new", saved], cwd=ROOT)
    assert killed.returncode == -signal.SIGKILL
    assert gce.load(saved).id == model.id
    other.save(saved, overwrite=True)
    assert gce.load(saved).id == other.id


@pytest.mark.parametrize(
    "variable",
    ["DATABRICKS_RUNTIME_VERSION", "SPARK_YARN_STAGING_DIR", "SPARK_DRIVER_BIND_ADDRESS"],
)
def test_a_cluster_drivers_disk_must_be_asked_for(model, tmp_path, monkeypatch, variable):
    monkeypatch.setenv(variable, "set")
    with pytest.raises(StorageError, match="lost when the job ends"):
        model.save(tmp_path)
    model.save(f"file://{tmp_path}")
    assert gce.load(tmp_path).id == model.id


def test_dbfs_paths_go_to_their_mounts(model):
    assert local_path("dbfs:/Volumes/a/b") == "/Volumes/a/b"
    assert local_path("dbfs:/models/m") == "/dbfs/models/m"
    with pytest.raises(StorageError, match="needs the /dbfs mount"):
        model.save("dbfs:/models/m")
