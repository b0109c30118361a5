"""What the commands that make a model share: checking its folder, saving it and reporting it."""

from __future__ import annotations

from gce_spark._api.model import Model
from gce_spark._api.saving import check_model_folder
from gce_spark._cli.context import Run
from gce_spark._options.groups import (
    Training,
)

_REPORTED = ("rows", "pairs", "dropped_share", "training", "statistics", "temporal", "affinity")
_STAGES = {"Sampling": "sample", "Summing": "sum", "Training": "train", "Finding": "periods"}


def check_folder(run: Run) -> None:
    job = run.job
    check_model_folder(
        str(job.model), run.settings(Training), job.columns, overwrite=job.overwrite_model
    )


def report_stages(run: Run, seconds: dict[str, float]) -> None:
    for name, spent in seconds.items():
        key, reported = _STAGES.get(name.split()[0], "count"), run.report["seconds"]
        reported[key] = round(reported.get(key, 0) + spent, 2)


def save_and_report(run: Run, model: Model) -> None:
    save(run, model)
    report_model(run, model)


def save(run: Run, model: Model) -> None:
    job = run.job
    model.save(str(job.model), overwrite=job.overwrite_model, keep_versions=job.keep_versions)


def report_model(run: Run, model: Model) -> None:
    info = model.info
    run.report |= {key: info[key] for key in _REPORTED if key in info}
    run.report |= {"values": model.sizes, "model": run.identity(model)}
