"""Real Airflow, in its own venv, submitting to a local Spark."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

import gce_spark as gce
from tests import support
from tests.nights import TEMPORAL, Nights, as_of, make_rows
from tests.platforms.dag import Deployment
from tests.temporal_reference import COLUMNS


def deploy(jars, tmp_path):
    nights, report = Nights(None, tmp_path), tmp_path / "report.json"
    config = {"input": str(nights.input), "output": str(nights.output), "report": str(report)}
    config |= {"columns": COLUMNS, "label_time": "known_at", "partition_by": ["day"], **TEMPORAL}
    deployment = Deployment(
        *(tmp_path, jars, "local[2]", support.QUICK_SPARK | support.QUICK_DAEMON),
        AIRFLOW_VAR_GCE_CONFIG=support.save(tmp_path, json.dumps(config), "job.yaml"),
        AIRFLOW_VAR_GCE_MODEL=nights.model,
    )
    return deployment, nights, report


def test_three_nights_of_which_one_is_retried(jars, tmp_path):
    (deployment, nights, report), rows = deploy(jars, tmp_path), make_rows()
    nights.put(as_of(rows, 30))
    assert deployment.run("2026-01-02") == {"update": 1}
    space = gce.load(nights.model).space_id
    with ThreadPoolExecutor() as pool:  # The night's rows lack their time, until that has failed.
        nights.put((night := as_of(rows, 31)).assign(at=night["at"].mask(night["day"] == 31)))
        running = pool.submit(deployment.run, "2026-01-03")
        support.wait_for(lambda: '"failed"' in report.read_text(), "the first try", 300)
        nights.put(night)
        assert running.result() == {"update": 2}
    nights.check()
    nights.put(as_of(rows, 32))
    assert deployment.run("2026-01-04") == {"update": 1}
    nights.check()
    assert (gce.load(nights.model).space_id, support.versions(nights.output)) == (space, 3)


@pytest.mark.slow
def test_a_refit_starts_a_new_space(jars, tmp_path):
    (deployment, nights, _), rows = deploy(jars, tmp_path), make_rows()
    nights.put(as_of(rows, 30))
    deployment.run("2026-01-04")
    space = gce.load(nights.model).space_id
    nights.put(as_of(rows, 31))
    assert deployment.run("2026-01-05", refit=True) == {"refit": 1, "update": 1}
    nights.check()
    assert gce.load(nights.model).space_id != space
