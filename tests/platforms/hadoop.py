"""HDFS and YARN from Hadoop's minicluster, on loopback: `python hadoop.py FOLDER JAR...`.

They run until this process is killed. FOLDER/conf appears when they are ready, and is what
HADOOP_CONF_DIR should name.
"""

import os
import signal
import sys
from pathlib import Path

import pyspark
from py4j.java_gateway import JavaGateway

LOOPBACK = "127.0.0.1"
SPARK_JARS = Path(pyspark.__file__).parent / "jars/*"  # They include Hadoop's client.
SERVERS = {
    "yarn.resourcemanager.bind-host": LOOPBACK,
    "yarn.nodemanager.bind-host": LOOPBACK,
    "yarn.nodemanager.hostname": LOOPBACK,
    # The most for one container stays at YARN's default, which yarn.conf must fit.
    "yarn.minicluster.yarn.nodemanager.resource.memory-mb": "65536",
    "yarn.nodemanager.disk-health-checker.enable": "false",
    "yarn.nodemanager.vmem-check-enabled": "false",
    "yarn.resourcemanager.nodemanagers.heartbeat-interval-ms": "100",
    "yarn.scheduler.capacity.root.queues": "default",
    "yarn.scheduler.capacity.root.default.capacity": "100",
    "yarn.scheduler.capacity.maximum-am-resource-percent": "1",
}
CLIENTS = {
    "core-site.xml": ["fs.defaultFS", "dfs.replication"],
    "yarn-site.xml": [
        f"yarn.resourcemanager.{name}address" for name in ("", "scheduler.", "webapp.")
    ],
}


def main(folder, *jars):
    jvm = JavaGateway.launch_gateway(
        classpath=os.pathsep.join([*jars, str(SPARK_JARS)]),
        javaopts=[
            "-Xmx1g",
            "--add-opens=java.base/java.lang=ALL-UNNAMED",
            f"-Dtest.build.data={folder}/yarn",
        ],
        java_path=None,  # by JAVA_HOME, or else PATH
        redirect_stdout=sys.stdout,
        redirect_stderr=sys.stderr,
        die_on_exit=True,
    ).jvm
    hadoop = jvm.org.apache.hadoop
    conf = hadoop.yarn.conf.YarnConfiguration()
    for key, value in SERVERS.items():
        conf.set(key, value)
    hadoop.hdfs.MiniDFSCluster.Builder(conf, jvm.java.io.File(f"{folder}/hdfs")).build()
    yarn = hadoop.yarn.server.MiniYARNCluster("yarn", 1, 1, 1)
    yarn.init(conf)
    yarn.start()
    assert yarn.waitForNodeManagersToConnect(60_000)
    (draft := Path(folder, "draft")).mkdir()
    for name, keys in CLIENTS.items():
        pairs = (f"<name>{key}</name><value>{yarn.getConfig().get(key)}</value>" for key in keys)
        properties = "".join(f"<property>{pair}</property>" for pair in pairs)
        (draft / name).write_text(f"<configuration>{properties}</configuration>")
    draft.rename(draft.with_name("conf"))
    signal.pause()


if __name__ == "__main__":
    main(*sys.argv[1:])
