"""The commands that make counts, models and tables. Each checks what it can before it works."""

from __future__ import annotations

import dataclasses
from contextlib import ExitStack

import gce_spark as gce
from gce_spark._api.encoding import write_prepared
from gce_spark._api.running import check_run, fit_and_write, prepare_output
from gce_spark._api.saving import check_model_folder, check_outside_table
from gce_spark._api.training import check_fit
from gce_spark._cli.run import Run
from gce_spark._faces.loading import as_model, open_model
from gce_spark._faces.model import Model
from gce_spark._host.progress import timings
from gce_spark._options.calls import ForFit, ForRun, ForWrite
from gce_spark._options.groups import (
    Counting,
    Extending,
    Featuring,
    Folding,
    Training,
)
from gce_spark._store import folders
from gce_spark.errors import SettingsError

_REPORTED = ("rows", "pairs", "dropped_share", "training", "statistics")
_STAGES = {"Sampling": "sample", "Counting": "count", "Summing": "sum", "Training": "train"}


def whole_job(run: Run) -> None:
    """Count, train and encode."""
    job, settings = run.job, run.settings(ForRun)
    folder, output = str(job.model), str(job.output)
    check_run(job.columns, folder, output, job.start, settings)
    df, writing = run.read(), ExitStack()

    def on_model(model: Model) -> None:
        _report_model(run, model)
        _report_stages(run, seconds)
        writing.enter_context(run.timed("encode"))

    with timings() as seconds, writing:
        written = fit_and_write(df, job.columns, folder, output, job.start, settings, on_model)
    run.report["output"] = dataclasses.asdict(written)


def fit(run: Run) -> None:
    """Count and train."""
    check_fit(run.settings(ForFit), run.job.start is not None)
    _check_model_folder(run)
    df = run.read()
    with timings() as seconds:
        model = gce.fit(df, run.job.columns, start=run.job.start, **run.options(Counting, Training))
    _report_stages(run, seconds)
    _save_model(run, model)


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
    folder, output = str(run.job.model), str(run.job.output)
    folders.versions(folder)  # Refuses a wrong path before Spark starts.
    check_outside_table(folder, output)
    write = prepare_output(run.read(), folder, output, run.settings(ForWrite))
    model = run.model()
    run.report["model"] = run.identity(model)
    with run.timed("encode"):
        run.report["output"] = dataclasses.asdict(write_prepared(write, open_model(model)))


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


def _check_model_folder(run: Run) -> None:
    job = run.job
    check_model_folder(
        str(job.model), run.settings(Training), job.columns, overwrite=job.overwrite_model
    )


def _report_stages(run: Run, seconds: dict[str, float]) -> None:
    for name, spent in seconds.items():
        run.report["seconds"][_STAGES[name.split()[0]]] = round(spent, 2)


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
