"""Servers that the tests start on loopback, and stop by their process group."""

import json
import os
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

import pyspark
from pyarrow import fs

from tests import support
from tests.support import ROOT

LOOPBACK = "127.0.0.1"
SPARK_HOME = Path(pyspark.__file__).parent
EXECUTOR_PYTHON = ROOT / ".venv-executor/bin/python"  # It has neither torch nor this package.
S3_KEY, S3_SECRET, S3_REGION = "test-key", "test-secret", "us-east-1"
# The parts of the AWS SDK that S3A uses, in the place of its bundle of 600 MB.
SDK = ["s3", "s3-transfer-manager", "apache-client", "netty-nio-client", "sts", "kms"]
S3A = ["org.apache.hadoop:hadoop-aws:3.4.2", *(f"software.amazon.awssdk:{p}:2.59.7" for p in SDK)]


def free_port():
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        return probe.getsockname()[1]


@contextmanager
def background(*command, log, **variables):
    with log.open("w") as output:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=log.parent,
            env=support.clean_environment(**variables),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def wait_for_port(port, process, log):
    def listening():
        assert process.poll() is None, log.read_text()[-4000:]
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, port)) == 0

    support.wait_for(listening, f"port {port}")


@contextmanager
def s3_server(log, bucket):
    """The URL of an S3-compatible server that has this bucket."""
    port = free_port()
    command = (ROOT / ".venv-s3/bin/moto_server", "-H", LOOPBACK, "-p", port)
    with background(*command, log=log) as server:
        wait_for_port(port, server, log)
        url = f"http://{LOOPBACK}:{port}"
        s3_client(url).create_dir(bucket)
        yield url


def s3_client(url):
    keys = {"access_key": S3_KEY, "secret_key": S3_SECRET, "region": S3_REGION}
    return fs.S3FileSystem(endpoint_override=url, allow_bucket_creation=True, **keys)


def s3a_properties(url):
    """What a Spark needs to use that server, apart from Delta's jars."""
    settings = {"endpoint": url, "endpoint.region": S3_REGION, "path.style.access": "true"}
    settings |= {"access.key": S3_KEY, "secret.key": S3_SECRET}
    return {f"spark.hadoop.fs.s3a.{key}": value for key, value in settings.items()} | {
        "spark.jars.packages": ",".join(S3A),
        "spark.jars.excludes": "software.amazon.awssdk:bundle,org.slf4j:slf4j-api",
    }


def jar_list(jars):
    return ",".join(map(str, sorted(jars.glob("*.jar"))))


def conf_options(properties):
    return [word for key, value in properties.items() for word in ("--conf", f"{key}={value}")]


def run_writing_suite(properties, only="", **variables):
    """Run the tests of writing on both engines, with Spark's `properties` in every session."""
    done = support.run(
        *(sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", "-k", only),
        "tests/safety/writing_suite.py",
        "tests/safety/test_sparks_writer.py",
        "tests/safety/test_processes.py::test_a_kill_during_a_write_leaves_the_old_version",
        timeout=3_600,
        TEST_SPARK_CONF=json.dumps(properties),
        PYSPARK_PYTHON=EXECUTOR_PYTHON,
        **variables,
    )
    assert " passed" in done.stdout


def check_large_sums(root, properties, **variables):
    """Have executors write a model's shards below `root`, and join them."""
    test = "test_sums.py::test_the_broadcast_the_join_and_lookup_give_the_same_floats[2-periods]"
    done = support.run(
        *(sys.executable, "-m", "pytest", "-q", "--tb=short", "--show-capture=no", f"tests/{test}"),
        TEST_SPARK_CONF=json.dumps(properties),
        TEST_MODELS=root,
        **variables,
    )
    assert "1 passed" in done.stdout
