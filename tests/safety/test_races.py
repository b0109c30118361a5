"""Real processes that race, and are stopped."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack

import pytest

import gce_spark as gce
from tests import support
from tests.support import QUICK_FLAGS, read_delta

SAVER = """
import sys, gce_spark as gce
model = gce.load(sys.argv[1])
if sys.argv[2] == "no locks":
    sys.modules["fcntl"] = None
print("ready", flush=True)
for line in sys.stdin:
    path, overwrite = line.split()
    try:
        model.save(path, overwrite=overwrite == "True", keep_versions=1)
        print("saved", flush=True)
    except gce.errors.StorageError:
        print("refused", flush=True)
"""


@pytest.fixture
def race(model, refit, tmp_path):
    """Two processes that save a model each to one path, at the same moment."""
    with ExitStack() as stack:

        def start(locks):
            savers = []
            for each in (model, refit):
                each.save(tmp_path / each.id)
                command = [sys.executable, "-c", SAVER, tmp_path / each.id, locks]
                pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
                savers.append(stack.enter_context(subprocess.Popen(command, text=True, **pipes)))
            assert [saver.stdout.readline() for saver in savers] == ["ready\n"] * 2

            def save(path, overwrite):
                for saver in savers:
                    print(path, overwrite, file=saver.stdin, flush=True)
                return [saver.stdout.readline().strip() for saver in savers]

            return save

        yield start


@pytest.mark.parametrize("locks", ["locks", "no locks"])
def test_two_saves_at_once_leave_one_of_the_two(race, model, refit, sales, tmp_path, locks):
    save = race(locks)
    for _ in range(100):
        assert save(tmp_path / "m", True) == ["saved"] * 2
        found = gce.load(tmp_path / "m")
        winner = {model.id: model, refit.id: refit}[found.id]
        assert support.same_bits(found.lookup(sales), winner.lookup(sales))


def test_a_new_folder_has_one_winner(race, model, refit, tmp_path):
    save = race("locks")
    for at in range(100):
        outcomes = save(tmp_path / str(at), False)
        assert sorted(outcomes) == ["refused", "saved"]
        assert gce.load(tmp_path / str(at)).id == (model, refit)[outcomes.index("saved")].id


def test_another_process_overwrites_during_an_append(
    spark, jars, frame, model, refit, table, tmp_path, monkeypatch
):
    from gce_spark._spark.delta import commit

    real = commit.commit
    gce.write(frame, model, table)
    refit.save(tmp_path / "m")

    def late(*arguments):
        support.run(
            *(
                sys.executable,
                "-m",
                "gce_spark",
                "encode",
                frame.inputFiles()[0],
                "--mode=overwrite",
            ),
            *(f"--model={tmp_path}/m", f"--output={table}", f"--jars={jars}", *QUICK_FLAGS),
        )
        real(*arguments)

    monkeypatch.setattr(commit, "commit", late)
    with pytest.raises(gce.errors.StorageError, match="incompatible"):
        gce.write(frame, model, table, mode="append")
    rows = read_delta(spark, table)
    assert support.same_bits(support.stacked(rows["embedding"]), refit.lookup(rows))


def test_sigterm_is_reported_and_leaves_no_litter(jars, frame, tmp_path):
    report, scratch, log = tmp_path / "r.json", tmp_path / "tmp", tmp_path / "log"
    report.write_text('{"status": "ok", "exit_code": 0}')
    scratch.mkdir()
    arguments = [frame.inputFiles()[0], "--model=m", "--output=./t", "--report=r.json"]
    with log.open("w") as output:
        job = subprocess.Popen(
            [sys.executable, "-m", "gce_spark", "run", *arguments, f"--jars={jars}", *QUICK_FLAGS],
            cwd=tmp_path,
            env=support.clean_environment(TMPDIR=scratch),
            stderr=output,
        )
    try:
        support.wait_for(lambda: job.poll() or "Counting ..." in log.read_text(), "counting")
        assert json.loads(report.read_text())["status"] == "running"
    finally:
        job.send_signal(signal.SIGTERM)
    assert job.wait(60) == 143
    found = json.loads(report.read_text())
    assert (found["status"], found["error"]) == ("failed", "The run was stopped by SIGTERM.")
    assert not [*scratch.glob("gce_spark*"), *tmp_path.glob("[mt]")]
