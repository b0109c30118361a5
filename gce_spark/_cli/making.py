"""The commands that make counts, models and tables. Each checks what it can before it works."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING

import gce_spark as gce
from gce_spark._api.encoding import prepare_write, write_prepared
from gce_spark._api.training import check_fit
from gce_spark._cli.run import Run
from gce_spark._faces.loading import as_model, open_model
from gce_spark._faces.model import Model
from gce_spark._host.messages import warn
from gce_spark._host.progress import say, timings
from gce_spark._options.calls import ForFit, ForWrite
from gce_spark._options.groups import (
    Counting,
    Extending,
    Featuring,
    Folding,
    Training,
)
from gce_spark._spark.delta.report import WriteReport
from gce_spark._store import codecs, folders
from gce_spark._store.paths import local_path
from gce_spark.errors import DataCheckError, InputError, SettingsError, StorageError, WriteError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

    from gce_spark._spark.delta.writing import Write

# Settings that bear on where and how fast a model is trained, and not on which.
_INCIDENTAL = ("device", "memory_limit")
_REPORTED = ("rows", "pairs", "dropped_share", "training", "statistics")
_STAGES = {"Sampling": "sample", "Counting": "count", "Summing": "sum", "Training": "train"}


def whole_job(run: Run) -> None:
    """Count, train and encode."""
    _check_fit(run)
    folder = str(run.job.model)
    df, prepared = _prepared(run)
    from gce_spark._spark.delta.writing import skipped

    if prepared.plan.written_as is not None:
        there = folders.check_target(folder, "model", overwrite=True)
        if there:
            _report_model(run, as_model(folder))
        run.report["output"] = dataclasses.asdict(
            skipped(prepared.plan, there["id"] if there else "")
        )
        return
    model, staged = _fit(run, df), []
    if open_model(model).sums:  # These rows were counted, whatever the config says for `encode`.
        if prepared.settings.cross_fit is False:
            warn("run encodes the rows that it has counted, so it cross-fits them all the same.")
        told = prepared.settings.model_copy(update={"cross_fit": True})
        prepared = dataclasses.replace(prepared, settings=told)

    def stage() -> None:
        stored, job = codecs.pack(open_model(model)), run.job
        staged.append(
            folders.stage(folder, stored, overwrite=job.overwrite_model, keep=job.keep_versions)
        )

    # The model is stored before the table's commit, and becomes current after it.
    _report_model(run, model)
    try:
        written = _write(run, prepared, model, stage)
    except (DataCheckError, InputError, SettingsError, StorageError, WriteError):
        for version in staged:  # After any other error the commit may have landed.
            version.drop()
        raise
    for version in staged:
        (version.drop if written.skipped else version.publish)()


def fit(run: Run) -> None:
    """Count and train."""
    _check_fit(run)
    _save_model(run, _fit(run, run.read()))


def count(run: Run) -> None:
    """Count values and pairs, for training later or elsewhere."""
    if len(run.job.counts) > 1:
        raise SettingsError("count writes one folder. Give --counts once.")
    folder, overwrite = run.job.counts[0], run.job.overwrite_counts
    folders.check_target(folder, "counts", overwrite=overwrite)
    df = run.read()
    with run.timed("count"):
        counts = gce.count(df, run.job.columns, **run.options(Counting))
    counts.save(folder, overwrite=overwrite)
    run.report |= {
        "rows": counts.rows,
        "values": counts.sizes,
        "pairs": counts.n_pairs,
        "dropped_share": counts.dropped_share,
        "counts": {"path": folder, "id": counts.id},
    }


def train(run: Run) -> None:
    """Train on saved counts, or on their sum. Starts no Spark."""
    _check_model_folder(run)
    with run.timed("train"):
        model = gce.train(run.job.counts, **run.options(Training, Folding, Featuring))
    _save_model(run, model)


def encode(run: Run) -> None:
    """Encode a table into Delta with a saved model."""
    folders.versions(str(run.job.model))  # Refuses a wrong path before Spark starts.
    _, prepared = _prepared(run)
    model = run.model()
    run.report["model"] = run.identity(model)
    _write(run, prepared, model)


def extend(run: Run) -> None:
    """Add new values to a model, leaving the old vectors as they are."""
    base = as_model(str(run.job.base))
    folders.check_target(str(run.job.model), "model", overwrite=run.job.overwrite_model)
    rows = run.new_rows()
    with run.timed("extend"):
        model = gce.extend(rows, base, **run.options(Extending, Counting))
    _save(run, model)
    added = {name: size - base.sizes[name] for name, size in model.sizes.items()}
    run.report |= {"added": added, "model": run.identity(model)}


def _check_fit(run: Run) -> None:
    check_fit(run.settings(ForFit), run.job.start is not None)
    _check_model_folder(run)


def _check_model_folder(run: Run) -> None:
    """The same model may be saved again, as a retry does. Other settings cannot give that."""
    folder, overwrite = str(run.job.model), run.job.overwrite_model
    there = folders.check_target(folder, "model", overwrite=overwrite)
    if there is None or overwrite:
        return
    training, stored = run.settings(Training), there["info"]["settings"]
    wanted = training.model_dump(exclude=set(_INCIDENTAL))
    wanted["normalization"] = training.normalization_for(stored)
    columns = list(map(str.lower, there["columns"]))
    if (
        there["parent"]
        or any(stored.get(key, value) != value for key, value in wanted.items())
        or list(map(str.lower, run.job.columns or columns)) != columns
    ):
        raise folders.occupied(folder, "model")


def _check_outside_table(model: str, output: str) -> None:
    inner, outer = (os.path.join(local_path(path) or path, "") for path in (model, output))
    if inner.startswith(outer):
        raise SettingsError(
            "The model is inside the output, where VACUUM would delete it. Move it."
        )


def _fit(run: Run, df: DataFrame) -> Model:
    with timings() as seconds:
        model = gce.fit(df, run.job.columns, start=run.job.start, **run.options(Counting, Training))
    for name, spent in seconds.items():
        run.report["seconds"][_STAGES[name.split()[0]]] = round(spent, 2)
    return model


def _save_model(run: Run, model: Model) -> None:
    _save(run, model)
    _report_model(run, model)


def _save(run: Run, model: Model) -> None:
    job = run.job
    model.save(str(job.model), overwrite=job.overwrite_model, keep_versions=job.keep_versions)


def _report_model(run: Run, model: Model) -> None:
    info = model.info
    run.report |= {key: info[key] for key in _REPORTED if key in info}
    run.report |= {"values": model.sizes, "model": run.identity(model)}


def _prepared(run: Run) -> tuple[DataFrame, Write]:
    folder, output = str(run.job.model), str(run.job.output)
    _check_outside_table(folder, output)
    df = run.read()
    prepared = prepare_write(df, output, run.settings(ForWrite))
    from gce_spark._spark.delta.checks import space_of

    table = prepared.plan.table
    space = space_of(table.schema) if table else None
    if space and (staged := folders.left_staged(folder, space)):
        say(f"A run was killed after its commit to {output}. Its model becomes current now.")
        staged.publish()
    return df, prepared


def _write(
    run: Run, prepared: Write, model: Model, before_commit: Callable[[], None] = lambda: None
) -> WriteReport:
    with run.timed("encode"):
        written = write_prepared(prepared, open_model(model), before_commit)
    run.report["output"] = dataclasses.asdict(written)
    return written
