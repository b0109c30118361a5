"""The direct engines on every release of Delta. A release is a set of jars for one Spark."""

import json

import pytest

from gce_spark._spark.runtime.delta_adapter import RELEASES
from tests import support

# For each Spark: its environment, Delta's artifact for it, and the releases to run there.
SPARKS = {
    "3.5": (".venv-spark35", "delta-spark_2.12", "3.3.0 3.3.1 3.3.2 3.3.3"),
    "4.0": (".venv-spark40", "delta-spark_2.13", "4.0.0 4.0.1"),
    "4.1": (".venv", "delta-spark_4.1_2.13", "4.1.0 4.2.0 4.3.0 4.3.1 4.4.0 4.4.1"),
    "4.2": (".venv-spark42", "delta-spark_4.2_2.13", "4.4.1"),
}
PAIRS = [(delta, spark) for spark, (*_, releases) in SPARKS.items() for delta in releases.split()]


def test_every_release_that_is_allowed_is_listed():
    assert {tuple(map(int, delta.split(".")[:2])) for delta, _ in PAIRS} == set(RELEASES)


@pytest.mark.every_delta
@pytest.mark.parametrize(("delta", "spark_release"), PAIRS)
def test_the_direct_engines(delta, spark_release):
    environment, artifact, _ = SPARKS[spark_release]
    done = support.run(
        *(support.ROOT / environment / "bin/python", "-m", "pytest", "-q", "--tb=short"),
        *("--show-capture=no", "tests/platforms/delta_suite.py"),
        timeout=1_200,
        TEST_DELTA=delta,
        TEST_SPARK_CONF=json.dumps({"spark.jars.packages": f"io.delta:{artifact}:{delta}"}),
    )
    assert " passed" in done.stdout
