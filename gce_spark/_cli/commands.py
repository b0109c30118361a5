"""The commands. Each checks what it can before the expensive work, then calls the public API."""

from __future__ import annotations

import dataclasses
import json
import os
from typing import TYPE_CHECKING

import gce_spark as gce
from gce_spark._api.encoding import prepare_write
from gce_spark._api.evaluating import check_evaluation
from gce_spark._api.models import export_format
from gce_spark._api.training import check_fit
from gce_spark._cli.arguments import Command
from gce_spark._cli.run import Run
from gce_spark._faces.counts import Counts
from gce_spark._faces.loading import as_model, open_model
from gce_spark._faces.model import Model
from gce_spark._host.progress import timings
from gce_spark._options.calls import ForEvaluate, ForFit, ForWrite
from gce_spark._options.groups import (
    Counting,
    Encoding,
    Evaluating,
    Exporting,
    Extending,
    Folding,
    Reading,
    Session,
    Training,
    Writing,
)
from gce_spark._store import folders
from gce_spark._store.paths import local_path
from gce_spark.errors import SettingsError

if TYPE_CHECKING:
    from pyspark.sql import DataFrame

# Settings that bear on where and how fast a model is trained, and not on which.
_INCIDENTAL = ("device", "memory_limit")
_STAGES = {"Sampling": "sample", "Counting": "count", "Training": "train"}


def whole_job(run: Run) -> None:
    """Count, train and encode."""
    _check_fit(run)
    _check_apart(str(run.job.model), str(run.job.output))
    df = run.read()
    prepared = prepare_write(df, str(run.job.output), run.settings(ForWrite))
    model = _fit(run, df)
    from gce_spark._spark.delta.writing import encoded_rows

    encoded_rows(prepared, open_model(model))  # Before the table's own model is replaced.
    _save_model(run, model)
    _write(run, df, model)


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
        model = gce.train(run.job.counts, **run.options(Training, Folding))
    _save_model(run, model)


def encode(run: Run) -> None:
    """Encode a table into Delta with a saved model."""
    _check_apart(str(run.job.model), str(run.job.output))
    model = as_model(str(run.job.model))
    run.report["model"] = _identity(model, run)
    _write(run, run.read(), model)


def extend(run: Run) -> None:
    """Add new values to a model, leaving the old vectors as they are."""
    base = as_model(str(run.job.base))
    folders.check_target(str(run.job.model), "model", overwrite=run.job.overwrite_model)
    df = run.read()
    with run.timed("extend"):
        model = gce.extend(df, base, **run.options(Extending, Counting))
    model.save(str(run.job.model), overwrite=run.job.overwrite_model)
    added = {name: size - base.sizes[name] for name, size in model.sizes.items()}
    run.report |= {"added": added, "model": _identity(model, run)}


def evaluate(run: Run) -> None:
    """Compare embeddings with the usual encodings, and with random vectors."""
    options = run.options(Counting, Training, Evaluating)
    check_evaluation(run.settings(ForEvaluate))
    df = run.read()
    with run.timed("evaluate"):
        evaluation = gce.evaluate(df, run.job.columns, **options)
    run.report["evaluation"] = evaluation.to_dict()
    print(evaluation)


def inspect(run: Run) -> None:
    """Show a model's columns and provenance, or a value's neighbours."""
    found, column, value = gce.load(str(run.job.model)), run.job.column, run.job.value
    if value is not None and column is None:
        raise SettingsError("--value needs --column.")
    if isinstance(found, Counts) and not (column or run.job.html):
        print(found, json.dumps({"values": found.sizes, **found.info}, indent=2), sep="\n")
        return
    model = as_model(found)
    print(gce.inspect(model, html=run.job.html))
    run.report["inspection"] = {**_identity(model, run), "values": model.sizes, **model.info}
    if column is not None:
        if value is None:
            table = model.vectors(column).nlargest(run.job.k, "count").drop(columns="vector")
        else:
            table = model.neighbors(column, value, run.job.k)
        run.report["inspection"]["listed"] = table.to_dict("records")
        print(f"\n{table.to_string(index=False)}")


def diff(run: Run) -> None:
    """Show the values that model B added and lost, and how far the shared ones moved."""
    a, b = as_model(str(run.job.a)), as_model(str(run.job.b))
    table, same = gce.diff(a, b), a.space_id == b.space_id
    run.report |= {"same_space": same, "diff": json.loads(table.to_json(orient="records"))}
    print(table.to_string(index=False, float_format="{:.3f}".format))
    print("\nThey share a space." if same else "\nTheir spaces differ: do not mix their vectors.")


def export(run: Run) -> None:
    """Write a model's lookup table as Delta or Parquet, for SQL joins."""
    model, output, options = (
        as_model(str(run.job.model)),
        str(run.job.output),
        run.options(Exporting),
    )
    as_delta = export_format(output, run.settings(Exporting)) == "delta"
    gce.export(model, output, spark=run.spark if as_delta else None, **options)
    run.report["exported"] = output


def _check_fit(run: Run) -> None:
    check_fit(run.settings(ForFit), run.job.start is not None)
    _check_model_folder(run)


def _check_model_folder(run: Run) -> None:
    """The same model may be saved again, as a retry does. Other settings cannot give that."""
    folder, overwrite = str(run.job.model), run.job.overwrite_model
    there = folders.check_target(folder, "model", overwrite=overwrite)
    if there is None or overwrite:
        return
    wanted = run.settings(Training).model_dump(exclude=set(_INCIDENTAL))
    columns = list(map(str.lower, there["columns"]))
    if (
        there["parent"]
        or any(there["info"]["settings"].get(key, value) != value for key, value in wanted.items())
        or list(map(str.lower, run.job.columns or columns)) != columns
    ):
        raise folders.occupied(folder, "model")


def _check_apart(model: str, output: str) -> None:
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
    model.save(str(run.job.model), overwrite=run.job.overwrite_model)
    info = model.info
    run.report |= {key: info[key] for key in ("rows", "pairs", "dropped_share", "training")}
    run.report |= {"values": model.sizes, "model": _identity(model, run)}


def _write(run: Run, df: DataFrame, model: Model) -> None:
    with run.timed("encode"):
        written = gce.write(df, model, str(run.job.output), **run.options(Encoding, Writing))
    run.report["output"] = dataclasses.asdict(written)


def _identity(model: Model, run: Run) -> dict[str, object]:
    return {"path": run.job.model, "id": model.id, "space_id": model.space_id, "width": model.width}


_INPUT, _SPARK = ("input",), (Reading, Session)
_FITTING = ("columns", "start", "overwrite_model")
COMMANDS = {
    "run": Command(
        whole_job,
        _INPUT,
        ("model", "output"),
        _FITTING,
        (Counting, Training, Encoding, Writing, *_SPARK),
    ),
    "fit": Command(fit, _INPUT, ("model",), _FITTING, (Counting, Training, *_SPARK)),
    "count": Command(
        count, _INPUT, ("counts",), ("columns", "overwrite_counts"), (Counting, *_SPARK)
    ),
    "train": Command(train, (), ("counts", "model"), ("overwrite_model",), (Training, Folding)),
    "encode": Command(encode, _INPUT, ("model", "output"), (), (Encoding, Writing, *_SPARK)),
    "extend": Command(
        extend, _INPUT, ("base", "model"), ("overwrite_model",), (Extending, Counting, *_SPARK)
    ),
    "evaluate": Command(
        evaluate, _INPUT, (), ("columns",), (Evaluating, Counting, Training, *_SPARK)
    ),
    "inspect": Command(inspect, ("model",), (), ("html", "column", "value", "k"), ()),
    "diff": Command(diff, ("a", "b"), (), (), ()),
    "export": Command(export, ("model",), ("output",), (), (Exporting, Session)),
}
