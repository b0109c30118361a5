"""What the direct engines ask of Delta's private classes. See test_delta_releases.py."""

import os

import pytest

import gce_spark as gce
from gce_spark._spark.delta.log import EarlierRun
from gce_spark._spark.runtime import delta_adapter
from gce_spark._spark.runtime.delta_adapter import DeltaWrite
from gce_spark._spark.runtime.java import Java
from gce_spark.errors import SettingsError
from tests.safety.test_direct import actions, unlogged
from tests.safety.test_fast_paths import ROWS, check_counts
from tests.support import rows_of, versions

DIRECT = {"write_engine": "direct"}


def load(spark, table):
    return spark.read.format("delta").load(str(table))


def logged(table, version):
    """What a commit says that it did. How rows are spread over files is each engine's affair."""
    (info,) = actions(table, "commitInfo", version)
    info["operationParameters"].pop("partitionBy")  # Spark's writer omits a table's own.
    said = [info[key] for key in ("operation", "operationParameters", "isBlindAppend")]
    metrics = info["operationMetrics"]
    miscounted_files = int(metrics["numFiles"]) - len(actions(table, "add", version))
    kinds = [kind for kind in ("add", "remove", "txn", "metaData") if actions(table, kind, version)]
    return said, metrics["numOutputRows"], miscounted_files, kinds


def test_the_release_is_the_one_that_was_asked_for(spark):
    assert Java(spark).companion("io.delta.package").VERSION() == os.environ["TEST_DELTA"]


def test_every_mode_logs_and_holds_what_sparks_writer_does(spark, frame, model, tmp_path):
    ours, theirs = tmp_path / "direct", tmp_path / "spark"
    steps = [
        ("true", {"partition_by": "day"}, 600),
        ("day = 1", {"mode": "append", "run_id": "once"}, 750),
        ("day = 2 AND id < 100", {"replace_where": "day BETWEEN 2 AND 3"}, 475),
        ("id < 10", {"replace_where": "id < 20"}, 465),  # Delta rewrites the rest of those files.
        ("id < 50", {"mode": "overwrite", "partition_by": "y", "keep": "id,y"}, 50),
    ]
    for version, (where, options, total) in enumerate(steps):
        for table in (ours, theirs):
            report = gce.write(frame.where(where), model, table, write_engine=table.name, **options)
            assert (report.engine, report.version) == (table.name, version)
        assert logged(ours, version) == logged(theirs, version)
        found = rows_of(load(spark, ours))
        assert (len(found), found) == (total, rows_of(load(spark, theirs)))
    assert actions(ours, "metaData", 4)[0]["partitionColumns"] == ["y"]
    assert actions(ours, "protocol") == actions(theirs, "protocol")
    assert not unlogged(ours)


def test_delta_itself_skips_a_run_that_it_has(frame, model, tmp_path, monkeypatch):
    table, options = tmp_path / "t", {"mode": "append", "run_id": "once", **DIRECT}
    assert not gce.write(frame, model, table, **options).skipped
    assert len(actions(table, "add")) == 1
    monkeypatch.setattr("gce_spark._spark.delta.plan.find_run", lambda *_: EarlierRun(None, 0))
    assert gce.write(frame, model, table, **options).skipped
    assert (versions(table), unlogged(table)) == (1, set())


def test_a_conflict_is_seen_and_the_write_is_tried_again(
    spark, frame, model, tmp_path, monkeypatch
):
    table, commit, tries = tmp_path / "t", DeltaWrite.commit, []
    gce.write(frame, model, table, **DIRECT)

    def late(write):
        if not tries:
            load(spark, table).limit(5).write.save(str(table), "delta", "append")
        tries.append(write.read_version)
        commit(write)

    monkeypatch.setattr(DeltaWrite, "commit", late)
    report = gce.write(frame.where("day = 1"), model, table, mode="overwrite", **DIRECT)
    assert (tries, report.version, len(rows_of(load(spark, table)))) == ([0, 1], 2, 150)


def test_a_table_in_the_sessions_catalog(spark, frame, model):
    gce.write(frame, model, "default.named")
    assert gce.write(frame, model, "default.named", mode="append", **DIRECT).version == 1
    assert len(rows_of(spark.table("default.named"))) == 1_200


@pytest.mark.parametrize(
    ("properties", "engine"), [({}, "direct"), ({"delta.columnMapping.mode": "name"}, "spark")]
)
def test_counting_reads_only_plain_tables_directly(spark, tmp_path, properties, engine):
    spark.createDataFrame(ROWS).write.save(str(tmp_path), "delta", **properties)
    check_counts(gce.read(tmp_path, spark=spark), engine)


def test_a_release_that_is_not_known_is_left_to_spark(frame, model, tmp_path, monkeypatch):
    release = tuple(map(int, os.environ["TEST_DELTA"].split(".")[:2]))
    monkeypatch.setattr(delta_adapter, "RELEASES", set(delta_adapter.RELEASES) - {release})
    with pytest.raises(SettingsError, match=f"Delta {os.environ['TEST_DELTA']} is not known"):
        gce.write(frame, model, tmp_path / "t", **DIRECT)
