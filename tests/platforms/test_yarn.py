"""jobs/submit.sh and the DAG against a real YARN, with input, model and table on a real HDFS."""

import ipaddress
import json
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil
import pytest
from deltalake import DeltaTable

import gce_spark as gce
from tests import support
from tests.platforms import servers
from tests.platforms.dag import Deployment
from tests.platforms.servers import EXECUTOR_PYTHON, LOOPBACK, SPARK_HOME
from tests.support import QUICK_JAVA, ROOT, same_bits, stacked

# The minicluster leaves out two libraries that the resource manager needs.
PACKAGES = [
    "org.apache.hadoop:hadoop-client-minicluster:3.4.2",
    "org.bouncycastle:bcpkix-jdk18on:1.87",
    "javax.xml.bind:jaxb-api:2.3.1",
]
NOT_NEEDED = [
    "org.apache.hadoop:hadoop-client-api",
    "org.apache.hadoop:hadoop-client-runtime",
    "org.xerial.snappy:snappy-java",
    "org.hamcrest:hamcrest-core",
]
PROPERTIES = {
    **support.QUICK_SPARK,
    **support.QUICK_DAEMON,
    "spark.executorEnv.PYTHONPATH": support.WORKER_PATH,
    "spark.executor.instances": 1,
    "spark.executor.cores": 2,
    "spark.yarn.jars": f"local:{SPARK_HOME}/jars/*",
    "spark.pyspark.python": EXECUTOR_PYTHON,
    "spark.pyspark.driver.python": sys.executable,
    "spark.ui.enabled": "false",
    "spark.driver.host": LOOPBACK,
    "spark.driver.bindAddress": LOOPBACK,
    "spark.yarn.appMasterEnv.SPARK_LOCAL_IP": LOOPBACK,
    "spark.executorEnv.SPARK_LOCAL_IP": LOOPBACK,
    "spark.scheduler.minRegisteredResourcesRatio": 0,
    "spark.yarn.scheduler.heartbeat.interval-ms": 300,
}
del PROPERTIES["spark.driver.extraJavaOptions"]  # SUBMIT_OPTIONS is split at spaces.
COLUMNS = ["c0", "c1", "c2"]
ROWS = support.zipf_table(0, 60_000, [6, 70, 90]).assign(id=np.arange(60_000))


class Cluster:
    def __init__(self, folder, process):
        self.folder, self.process = folder, psutil.Process(process.pid)
        self.variables = {
            "HADOOP_CONF_DIR": folder / "conf",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "JAVA_TOOL_OPTIONS": QUICK_JAVA,
        }

    def hdfs(self, *arguments):
        """`hdfs dfs`, which shares no code with this package."""
        command = (SPARK_HOME / "bin/spark-class", "org.apache.hadoop.fs.FsShell", *arguments)
        return support.run(*command, **self.variables)

    def logs(self, name):
        return "".join(log.read_text() for log in self.folder.glob(f"yarn/*/*/*logDir*/*/*/{name}"))

    def busy_executor(self):
        """The JVM of the one executor, if it is in the middle of a task."""
        log = self.logs("stderr")
        if log.count("Executor: Running task") == log.count("Executor: Finished task"):
            return None
        for process in self.process.children(recursive=True):
            with suppress(psutil.Error):
                if process.name() == "java" and "--executor-id" in process.cmdline():
                    return process
        return None


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    folder = tmp_path_factory.mktemp("hadoop")
    log = folder / "servers.log"
    support.run(
        *(SPARK_HOME / "bin/spark-submit", "--conf", f"spark.jars.ivy={folder}/ivy"),
        *("--packages", ",".join(PACKAGES), "--exclude-packages", ",".join(NOT_NEEDED)),
        support.save(folder, "", "nothing.py"),
        PYSPARK_PYTHON=sys.executable,
        JAVA_TOOL_OPTIONS=QUICK_JAVA,
    )
    command = [sys.executable, Path(__file__).with_name("hadoop.py"), folder]
    with servers.background(
        *command, *folder.glob("ivy/jars/*.jar"), log=log, JAVA_TOOL_OPTIONS=QUICK_JAVA
    ) as process:

        def is_ready():
            assert process.poll() is None, log.read_text()[-6000:]
            return (folder / "conf").exists()

        support.wait_for(is_ready, "HDFS and YARN")
        found = Cluster(folder, process)
        support.save(folder, ROWS.to_csv(index=False), "data/rows.csv")
        support.save(folder, ROWS.to_parquet(index=False), "data/rows/0.parquet")
        found.hdfs("-put", folder / "data", "/data")
        yield found
        for container in found.process.children(recursive=True):  # Each has its own group.
            with suppress(psutil.Error):
                container.kill()


@pytest.fixture
def submit(cluster, jars, tmp_path):
    def run(mode, job, *arguments, kill_when=None, code=0):
        log, options = tmp_path / f"{job}.log", servers.conf_options(PROPERTIES)
        with servers.background(
            *(ROOT / "jobs/submit.sh", "yarn", job, *arguments),
            log=log,
            GCE_SPARK_JARS=jars,
            SUBMIT_OPTIONS=" ".join(["--deploy-mode", mode, *options]),
            **cluster.variables,
        ) as process:

            def output():
                return log.read_text()[-6000:] + cluster.logs("stdout")[-3000:]

            def victim():
                assert process.poll() is None, output()
                if executor := kill_when() and cluster.busy_executor():
                    executor.suspend()  # So that its task cannot end, and the job can be looked at.
                    time.sleep(0.2)
                    if cluster.busy_executor():
                        return executor
                    executor.resume()
                return None

            if kill_when:
                executor = support.wait_for(victim, "a running task", 400)
                check_on_loopback(cluster.process, psutil.Process(process.pid))
                executor.kill()
            assert process.wait(600) == code, output()
        return log.read_text()

    return run


def check_on_loopback(*roots):
    hosts = set()
    for process in (child for root in roots for child in root.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            found = process.net_connections("tcp")
            hosts |= {one.laddr.ip for one in found if one.status == psutil.CONN_LISTEN}
    assert hosts
    for host in hosts:
        assert ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


def check_run(cluster, name, tmp_path):
    """The report, once the table is known to hold each row once, with the model's vectors."""
    cluster.hdfs("-get", f"/{name}", tmp_path / name)
    model = gce.load(tmp_path / name / "model")
    written = DeltaTable(tmp_path / name / "table").to_pandas().astype({"id": int})
    written = written.sort_values("id")
    assert list(written["id"]) == list(ROWS["id"])
    assert same_bits(stacked(written["embedding"]), model.lookup(ROWS))
    report = json.loads((tmp_path / name / "report.json").read_text())
    assert (report["status"], report["rows"], report["warnings"]) == ("ok", len(ROWS), [])
    return report


def on_hdfs(name):
    paths = {"model": "model", "output": "table", "report": "report.json"}
    return [f"--{key}=hdfs:///{name}/{path}" for key, path in paths.items()]


def test_cluster_mode_survives_losing_a_container(cluster, submit, tmp_path):
    config = support.save(tmp_path, "columns: [c0, c1, c2]\nmethod: spectral\n", "conf/job.yaml")
    submit(
        *("cluster", "run", "/data/rows.csv", "--config", config, *on_hdfs("cluster")),
        kill_when=lambda: "Checking values: done" in cluster.logs("stdout"),
    )
    assert "ExecutorLostFailure" in cluster.logs("stderr")
    assert list(check_run(cluster, "cluster", tmp_path)["values"]) == COLUMNS


def test_client_mode_says_why_spark_reads_and_writes(cluster, submit, tmp_path):
    options = ["--columns=c0,c1,c2", "--method=spectral", *on_hdfs("client")]
    log = submit("client", "run", "hdfs:///data/rows", *options)
    report = check_run(cluster, "client", tmp_path)
    for step in (report["counting"], report["output"]):
        assert step["engine"] == "spark"
        assert "the store is DistributedFileSystem" in step["engine_reason"]
    assert "Lost task" not in log


def test_the_dag_runs_in_cluster_mode(cluster, jars, model, sales, tmp_path):
    rows = sales.assign(day="2026-01-0" + sales["day"].astype(str))
    config = {"input": "/dag/rows", "output": "/dag/table", "partition_by": ["day"]}
    support.save(tmp_path, rows.to_parquet(index=False), "dag/rows/0.parquet")
    support.save(tmp_path, json.dumps(config), "dag/job.yaml")
    model.save(tmp_path / "dag/model")
    cluster.hdfs("-put", tmp_path / "dag", "/dag")
    Deployment(
        *(tmp_path, jars, "yarn", PROPERTIES),
        AIRFLOW_VAR_GCE_CONFIG="hdfs:///dag/job.yaml",
        AIRFLOW_VAR_GCE_MODEL="hdfs:///dag/model",
        **cluster.variables,
    ).run("2026-01-02")
    cluster.hdfs("-get", "/dag/table", tmp_path / "table")
    written = DeltaTable(tmp_path / "table").to_pandas().sort_values("id")
    assert same_bits(stacked(written["embedding"]), model.lookup(sales))
    assert "/dag/table" in cluster.logs("stdout")  # The driver ran in a container.


def test_large_sums_lie_on_hdfs(cluster, jars):
    servers.check_large_sums(
        "hdfs:///large", {"spark.jars": servers.jar_list(jars)}, **cluster.variables
    )


def test_a_refusal_keeps_its_exit_code_in_cluster_mode(cluster, submit):
    log = submit("cluster", "train", "--counts=hdfs:///absent", "--model=model", code=2)
    assert "yarn logs -applicationId application_" in log
    assert "error: model is on this cluster driver's own disk" in cluster.logs("stdout")


def test_a_models_life_on_hdfs_needs_neither_libhdfs_nor_a_session(cluster, model, tmp_path):
    def command(*arguments):
        return support.run(sys.executable, "-m", "gce_spark", *arguments, **cluster.variables)

    model.save(tmp_path / "m")
    gce.count(support.sales().replace("g0-p0", "new"), "sku,shop").save(tmp_path / "c")
    cluster.hdfs("-put", tmp_path / "c", "/counts")
    folder, extended = "hdfs:///my models/é%41", gce.extend([tmp_path / "c"], model)
    code = (
        "import sys, gce_spark as gce\n"
        "from gce_spark._spark.runtime.session import start_jvm\n"
        "base, folder = gce.load(sys.argv[1]), sys.argv[2]\n"
        "try: base.save(folder)\n"
        "except gce.errors.StorageError as error: print(error)\n"
        "start_jvm(verbose=False)\n"
        "base.save(folder)\n"
        "gce.extend(['hdfs:///counts'], folder).save(folder, overwrite=True)\n"
        "print(gce.load(folder).id)"
    )
    refusal, current = support.python(
        code, tmp_path / "m", folder, **cluster.variables
    ).splitlines()
    assert "are reached through Spark" in refusal
    assert current == extended.id
    command("rollback", folder, model.id)
    cluster.hdfs("-get", "/my*", tmp_path / "copy")
    (copy,) = (tmp_path / "copy").iterdir()
    assert (copy.name, gce.load(copy).id, len(gce.history(copy))) == ("é%41", model.id, 2)
    assert not list(copy.rglob("*.tmp"))


def test_every_spelling_of_a_path_is_one_place(cluster, jars, tmp_path):
    gce.fit(ROWS[:99], COLUMNS, method="spectral").save(tmp_path / "m")
    code = """
import sys, pytest, gce_spark as gce
from gce_spark._options.groups import Session
from gce_spark._spark.runtime.session import start
from tests.support import QUICK_SPARK
spark = start(Session(master="local[2]", jars=sys.argv[2], spark_conf=QUICK_SPARK))
node = spark._jsc.hadoopConfiguration().get("fs.defaultFS")
df = gce.read("/data/rows", spark=spark, where="id < 99")
for inside in ("/data/rows/t", "hdfs:///data/rows/t", f"{node}/data/rows/t"):
    with pytest.raises(gce.errors.StorageError, match="is the input, or inside it"):
        gce.write(df, sys.argv[1], inside)
with pytest.raises(gce.errors.SettingsError, match="model is inside the output"):
    gce.run(df, "c0,c1", model="hdfs:///t/m", output="/t", method="spectral")
assert gce.write(df, sys.argv[1], "relative/t").table.startswith(f"{node}/user/")
"""
    support.python(code, tmp_path / "m", jars, **cluster.variables)
