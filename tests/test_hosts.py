"""What differs on clusters, as far as one machine can show it."""

import os
import pickletools
import subprocess

import pytest

from gce_spark._api.model import model_record
from gce_spark._host import environment, memory
from gce_spark._spark.runtime import persist
from gce_spark._store import files
from gce_spark._store.paths import as_pyarrow_uri
from gce_spark._workers.broadcast import pack
from gce_spark.errors import GceWarning, MissingExtraError
from tests.support import ROOT, save


def submit(tmp_path, manager, script, *arguments, **variables):
    """With a spark-submit that prints what Spark's does, since there is no cluster here."""
    save(tmp_path, f"#!/bin/sh\n{script}\n", "spark-submit").chmod(0o755)
    variables |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "GCE_SPARK_ZIP": __file__}
    command = [ROOT / "jobs/submit.sh", manager, "fit", *arguments]
    return subprocess.run(command, env=variables, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("log", "code"),
    [(r"\t exit code: 3", 3), (r"\t exit code: 0", 0), ("with submission ID a:b finished", 1)],
)
def test_a_failed_kubernetes_driver_fails_the_submission(tmp_path, log, code):
    assert submit(tmp_path, "kubernetes", f"printf '{log}\\n' >&2").returncode == code


def test_files_on_yarn_keep_the_gpu_script(tmp_path):
    words = submit(tmp_path, "yarn", 'echo "$@"', SUBMIT_OPTIONS="--files job.yaml").stdout.split()
    assert words[-2] == f"{ROOT}/conf/spark/find_gpus.sh,job.yaml"


def test_lists_in_the_submit_options_join_ours(tmp_path):
    jar, options = save(tmp_path, "", "jars/delta.jar"), "--jars=a.jar --py-files b.zip"
    done = submit(tmp_path, "local", 'echo "$@"', SUBMIT_OPTIONS=options, GCE_SPARK_JARS=jar.parent)
    assert done.stdout.split()[-5:-1] == [
        "--py-files",
        f"{__file__},b.zip",
        "--jars",
        f"{jar},a.jar",
    ]


@pytest.mark.parametrize(
    ("options", "is_sent"), [("", True), ("--files {}", True), ("--deploy-mode client", False)]
)
def test_a_config_is_sent_once_to_a_driver_on_yarn(tmp_path, options, is_sent):
    config = save(tmp_path, "", "conf/job.yaml")
    options = {"SUBMIT_OPTIONS": options.format(config)}
    words = submit(tmp_path, "yarn", 'echo "$@"', f"--config={config}", **options).stdout.split()
    assert words[-3].split(",")[1:] == [str(config)] * is_sent
    assert words[-1] == f"--config={config.name if is_sent else config}"


def test_a_report_on_a_cluster_drivers_disk_is_warned_of(cli, model, tmp_path, monkeypatch):
    model.save(tmp_path / "m")
    monkeypatch.setenv("SPARK_YARN_STAGING_DIR", "set")
    assert cli("history", tmp_path / "m", f"--report=file://{tmp_path}/r.json").code == 0
    with pytest.warns(GceWarning, match="--report .* lost when the job ends"):
        cli("history", tmp_path / "m", f"--report={tmp_path}/r.json")


def test_a_nested_cgroups_limit_is_found(tmp_path):
    save(tmp_path, "0::/yarn/container_1\n", "proc/self/cgroup")
    for group, limit in (("", "max"), ("yarn", "9000"), ("yarn/container_1", "4000")):
        save(tmp_path, limit, f"sys/fs/cgroup/{group}/memory.max")
        save(tmp_path, "anon 100\n", f"sys/fs/cgroup/{group}/memory.stat")
    assert sorted(memory._containers(tmp_path)) == [(4_000, 100), (9_000, 100)]


@pytest.mark.parametrize(
    ("mount", "is_kept"),
    [
        ("fuse /dev/fuse rw,user_id=0", True),
        ("fuse.gcsfuse bucket rw", True),
        ("nfs host:/models rw,nolock,local_lock=all,addr=127.0.0.1", True),
        ("nfs4 host:/fuse rw,local_lock=none", False),
        ("ext4 /dev/sda1 rw", False),
    ],
)
def test_a_lock_that_other_hosts_may_not_see_frees_no_files(
    model, refit, tmp_path, monkeypatch, mount, is_kept
):
    device = f"{os.major(tmp_path.stat().st_dev)}:{os.minor(tmp_path.stat().st_dev)}"
    mounts = f"7 1 {device}9 / /other rw - fuse x rw\n8 1 {device} / / rw shared:1 - {mount}\n"
    monkeypatch.setattr(files, "_MOUNTS", save(tmp_path, mounts, "mountinfo"))
    model.save(tmp_path / "m")
    (vectors,) = tmp_path.glob("m/vectors-*")
    refit.save(tmp_path / "m", overwrite=True, keep_versions=1)
    assert vectors.exists() == is_kept


@pytest.mark.parametrize(
    ("line", "is_shuffle"),
    [
        ("Exchange RoundRobinPartitioning(3), REPARTITION_BY_NUM", True),
        ("   +- CometExchange hashpartitioning(a#1, 200), CometNativeShuffle", True),
        (":  +- CometColumnarExchange RoundRobinPartitioning(3)", True),
        ("   +- PhotonShuffleExchangeSink hashpartitioning(a#1, 200)", True),
        ("+- CometCollectLimit 5", True),
        ("+- CometBroadcastExchange [a#1]", False),
        ("+- ReusedExchange [a#2], BroadcastExchange HashedRelationBroadcastMode", False),
        ("+- *(1) Project [Exchange#1, StockExchange#2]", False),
    ],
)
def test_a_shuffle_is_found_in_any_engines_plan(monkeypatch, line, is_shuffle):
    monkeypatch.setattr(persist, "_plan_of", "AdaptiveSparkPlan isFinalPlan=false\n{}".format)
    assert persist.is_reshuffled(line) == is_shuffle


def test_an_old_library_is_refused_at_once(monkeypatch):
    monkeypatch.setattr(environment.metadata, "version", lambda _: "15.0.2")
    with pytest.raises(MissingExtraError, match="needs pyarrow 16 or later"):
        as_pyarrow_uri("abfss://box@account.invalid/m")


def test_paths_go_where_hadoops_would():
    assert as_pyarrow_uri("hdfs:///models/m") == "hdfs://default/models/m"
    assert as_pyarrow_uri("hdfs://node:8020/m") == "hdfs://node:8020/m"
    assert as_pyarrow_uri("gs://bucket/m") == "gs://bucket/m?retry_limit_seconds=30"


def test_what_executors_get_names_no_module_of_numpy_or_pyarrow(model):
    words = [str(word) for _, word, _ in pickletools.genops(pack(model_record(model).lookup).data)]
    assert "gce_spark._model.lookup" in words
    assert not [word for word in words if word.startswith(("numpy", "pyarrow"))]
