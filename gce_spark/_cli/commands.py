"""Each command: what it does, and which arguments and groups of options it takes."""

from __future__ import annotations

import dataclasses
import json
from contextlib import ExitStack

import pandas as pd

import gce_spark as gce
from gce_spark._api.counting import count_into
from gce_spark._api.counts import Counts
from gce_spark._api.encoding import write_prepared
from gce_spark._api.evaluating import checked_evaluation
from gce_spark._api.exporting import export_format
from gce_spark._api.extending import extend_record
from gce_spark._api.inspecting import is_table, table_writes
from gce_spark._api.loading import as_model, open_model
from gce_spark._api.model import Model, model_record
from gce_spark._api.running import (
    check_outside_table,
    check_run,
    fit_and_write,
    prepare_output,
)
from gce_spark._api.training import check_fit, check_model_folder, fit_model
from gce_spark._api.updating import check_update, keep_up
from gce_spark._cli.arguments import Command
from gce_spark._cli.context import Run, show
from gce_spark._features.family import families
from gce_spark._host.messages import timings
from gce_spark._inspect.drift import VERDICTS
from gce_spark._inspect.profiles import profiled
from gce_spark._inspect.reading_labels import read_labels
from gce_spark._inspect.text import describe_logs, describe_writes
from gce_spark._model.record import FAMILIES
from gce_spark._options.calls import (
    ForCount,
    ForEvaluate,
    ForExtend,
    ForFit,
    ForRun,
    ForWrite,
    flag,
)
from gce_spark._options.groups import (
    Aligning,
    Counting,
    Drifting,
    Encoding,
    Evaluating,
    Exporting,
    Extending,
    FeatureOptions,
    FrequencyLimits,
    LookupTable,
    NeighborSearch,
    Reading,
    Session,
    Training,
    Writing,
)
from gce_spark._store import folders
from gce_spark._values import names
from gce_spark.errors import DataCheckError, SettingsError


def _run(run: Run) -> None:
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


def _update(run: Run) -> None:
    """Bring a model and its output into agreement with the input. The first call fits."""
    job, settings = run.job, run.settings(ForRun)
    folder, output = str(job.model), str(job.output)
    check_update(folder, output, settings)
    df = run.read()
    with run.timed("update"):
        written = dataclasses.asdict(keep_up(df, job.columns, folder, output, job.start, settings))
    if verdict := written.pop("verdict"):
        run.report["verdict"] = verdict
    run.report |= {"output": written, "model": run.identity(model := as_model(folder))}
    _report_features(run, model)


def _fit(run: Run) -> None:
    """Count and train."""
    settings = run.settings(ForFit)
    check_fit(settings, run.job.start is not None)
    _check_folder(run)
    df = run.read()
    with timings() as seconds:
        model = fit_model(df, run.job.columns, run.job.start, settings, run.job.model)
    _report_stages(run, seconds)
    _save_and_report(run, model)


def _count(run: Run) -> None:
    """Count values and pairs, for training later or elsewhere."""
    if len(run.job.counts) > 1:
        raise SettingsError("count writes one folder. Give --counts once.")
    folder, overwrite = run.job.counts[0], run.job.overwrite_counts
    folders.check_target(folder, "counts", overwrite=overwrite)
    df = run.read()
    with run.timed("count"):
        counts = count_into(folder, df, run.job.columns, run.settings(ForCount))
    counts.save(folder, overwrite=overwrite)
    run.report |= {
        "rows": counts.rows,
        "values": counts.sizes,
        "pairs": counts.n_pairs,
        "dropped_share": counts.dropped_share,
        "counts": {"path": folder, "id": counts.id},
    }


def _train(run: Run) -> None:
    """Train on saved counts, or on their sum. Starts no Spark."""
    _check_folder(run)
    with run.timed("train"):
        model = gce.train(run.job.counts, **run.options(Training, FrequencyLimits, FeatureOptions))
    _save_and_report(run, model)


def _encode(run: Run) -> None:
    """Encode a table into Delta with a saved model."""
    folder, output = str(run.job.model), str(run.job.output)
    folders.versions(folder)  # Refuses a wrong path before Spark starts.
    check_outside_table(folder, output)
    write = prepare_output(run.read(), folder, output, run.settings(ForWrite))
    model = run.model()
    run.report["model"] = run.identity(model)
    with run.timed("encode"):
        run.report["output"] = dataclasses.asdict(
            write_prepared(write, open_model(model), run.events())
        )


def _extend(run: Run) -> None:
    """Add new values to a model, leaving the old vectors as they are."""
    base = as_model(str(run.job.base))
    folders.check_target(str(run.job.model), "model", overwrite=run.job.overwrite_model)
    rows = run.new_rows()
    with run.timed("extend"):
        model = Model(
            extend_record(rows, model_record(base), run.settings(ForExtend), run.job.model)
        )
    _save(run, model)
    added = {name: size - base.sizes[name] for name, size in model.sizes.items()}
    run.report |= {"added": added, "model": run.identity(model)}
    _report_features(run, model)


def _drift(run: Run) -> None:
    """Compare new rows or counts with a model, and say whether to keep, extend or refit it."""
    model, rows = run.model(), run.new_rows()
    with run.timed("drift"):
        table = gce.drift(
            rows, model, html=run.job.html, labels=run.job.labels, **run.options(Drifting)
        )
    verdict, reasons = table.attrs["verdict"], table.attrs["reasons"]
    columns = json.loads(table.to_json(orient="records"))
    run.report |= {"verdict": verdict, "drift": columns, "model": run.identity(model)}
    marks = table.pop("label_shift_uncertain").map({True: " (uncertain)", False: ""})
    table["label_shift"] = (
        table["label_shift"].map("{:.3f}".format, na_action="ignore").fillna("").astype(str) + marks
    )
    show(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    if run.job.fail_on in VERDICTS[: VERDICTS.index(verdict) + 1]:
        raise DataCheckError(f"The verdict is {verdict}. {' '.join(reasons)}")


def _evaluate(run: Run) -> None:
    """Compare embeddings with the usual encodings, and with random vectors."""
    options = run.options(Counting, Training, Evaluating)
    checked_evaluation(run.settings(ForEvaluate))
    df = run.read()
    with run.timed("evaluate"):
        evaluation = gce.evaluate(df, run.job.columns, **options)
    run.report["evaluation"] = evaluation.to_dict()
    show(evaluation)


def _inspect(run: Run) -> None:
    """Show a model's columns and provenance, a value's neighbours, or who wrote a table."""
    if is_table(run.job.model):
        _inspect_table(run)
        return
    found, column, value = (
        gce.load(str(run.job.model), version=run.job.version),
        run.job.column,
        run.job.value,
    )
    if value is not None and column is None:
        raise SettingsError("--value needs --column.")
    if isinstance(found, Counts) and not (column or run.job.html or run.job.labels):
        show(f"{found}\n{json.dumps({'values': found.sizes, **found.info}, indent=2)}")
        return
    model = as_model(found)
    labels, is_only_listed = run.job.labels, column is not None and run.job.html is None
    show(gce.inspect(model, html=run.job.html, labels=None if is_only_listed else labels))
    run.report["inspection"] = {**run.identity(model), "values": model.sizes, **model.info}
    if column is not None and value is not None and profiled(model_record(model), column):
        table = model.profile(column, value, run.job.k, labels=labels)
        run.report["inspection"]["listed"] = table.to_dict("records")
        show(f"\n{table.fillna('').to_string(index=False)}")
    elif column is not None:
        if value is None:
            table = model.vectors(column).nlargest(run.job.k, "count").drop(columns="vector")
        else:
            table = model.neighbors(column, value, run.job.k)
        if labels is not None:
            value_names = read_labels(labels, model_record(model).vocabularies, column)
            (name,) = names.resolve([column], model.columns)
            found_names = value_names.find(name, list(table["value"]))
            table["value_label"] = pd.Series(found_names, table.index, object)
        run.report["inspection"]["listed"] = table.to_dict("records")
        show(f"\n{table.fillna({'value_label': ''}).to_string(index=False)}")


def _inspect_table(run: Run) -> None:
    for key in run.job.model_fields_set & {"version", "html", "labels", "column", "value", "k"}:
        raise SettingsError(f"{flag(key)} is for a model, and this is a table. Drop it.")
    run.report["writes"] = table_writes(str(run.job.model), run.spark)
    show(describe_writes(run.report["writes"]))


def _diff(run: Run) -> None:
    """Show the values that model B added and lost, and how far the shared ones moved."""
    a, b = as_model(str(run.job.a)), as_model(str(run.job.b))
    table, same = gce.diff(a, b, **run.options(Aligning)), a.space_id == b.space_id
    run.report |= {"same_space": same, "diff": json.loads(table.to_json(orient="records"))}
    show(table.to_string(index=False, float_format="{:.3f}".format))
    show("\nThey share a space." if same else "\nTheir spaces differ: do not mix their vectors.")


def _export(run: Run) -> None:
    """Write a model's lookup table as Delta or Parquet, for SQL joins."""
    model, output, options = (
        run.model(),
        str(run.job.output),
        run.options(Exporting, LookupTable),
    )
    as_delta = export_format(output, run.settings(Exporting)) == "delta"
    join = gce.export(model, output, spark=run.spark if as_delta else None, **options)
    run.report |= {"exported": output, "join": join}
    show(f"-- With your rows as source_rows, and the export as gce_lookup:\n{join}\n")


def _neighbors(run: Run) -> None:
    """List every value's nearest neighbours, or with counts those most often with it."""
    output, options = run.job.output, run.options(NeighborSearch, Exporting)
    as_delta = output is not None and export_format(output, run.settings(Exporting)) == "delta"
    found = gce.load(str(run.job.model), version=run.job.version)
    spark = run.spark if as_delta else None
    with run.timed("neighbors"):
        table = gce.neighbors(
            found, str(run.job.column), output=output, labels=run.job.labels, spark=spark, **options
        )
    run.report["neighbors"] = len(table)
    if output is None:
        show(table.fillna("").to_string(index=False, max_rows=60))
    else:
        run.report["exported"] = output


def _history(run: Run) -> None:
    """List the versions in a model's folder."""
    table = gce.history(str(run.job.model))
    run.report["history"] = json.loads(table.to_json(orient="records", date_format="iso"))
    show(table.to_string(index=False, na_rep=""))


def _rollback(run: Run) -> None:
    """Make an earlier version of a model the current one."""
    gce.rollback(str(run.job.model), str(run.job.version))
    run.report["model"] = run.identity(as_model(str(run.job.model)))


_REPORTED = ("rows", "pairs", "dropped_share", "training")
_STAGES = {"Sampling": "sample", "Summing": "sum", "Training": "train"}


def _check_folder(run: Run) -> None:
    job = run.job
    check_model_folder(
        str(job.model), run.settings(Training), job.columns, overwrite=job.overwrite_model
    )


def _report_stages(run: Run, seconds: dict[str, float]) -> None:
    for name, spent in seconds.items():
        key, reported = _STAGES.get(name.split()[0], "count"), run.report["seconds"]
        reported[key] = round(reported.get(key, 0) + spent, 2)


def _save_and_report(run: Run, model: Model) -> None:
    _save(run, model)
    _report_model(run, model)


def _save(run: Run, model: Model) -> None:
    job = run.job
    model.save(str(job.model), overwrite=job.overwrite_model, keep_versions=job.keep_versions)


def _report_model(run: Run, model: Model) -> None:
    info = model.info
    run.report |= {key: info[key] for key in _REPORTED if key in info}
    run.report |= {"values": model.sizes, "model": run.identity(model)}
    _report_features(run, model)


def _report_features(run: Run, model: Model) -> None:
    info = model.info
    run.report |= {name: info[name] for name in FAMILIES if name in info}
    lines = {f.name: f.describe(info).line for f in families(model_record(model).parts)}
    run.report["features"] = {name: line for name, line in lines.items() if line}
    run.report["features"] |= describe_logs(model_record(model))


_INPUT, _SPARK = ("input",), (Reading, Session)
_FITTING = ("columns", "start", "overwrite_model", "keep_versions")
COMMANDS = {
    "run": Command(
        _run,
        _INPUT,
        ("model", "output"),
        _FITTING,
        (Counting, Training, Encoding, Writing, *_SPARK),
    ),
    "update": Command(
        _update,
        _INPUT,
        ("model", "output"),
        _FITTING,
        (Counting, Training, Encoding, Writing, *_SPARK),
    ),
    "fit": Command(_fit, _INPUT, ("model",), _FITTING, (Counting, Training, *_SPARK)),
    "count": Command(
        _count, _INPUT, ("counts",), ("columns", "overwrite_counts"), (Counting, *_SPARK)
    ),
    "train": Command(
        _train,
        (),
        ("counts", "model"),
        ("overwrite_model", "keep_versions"),
        (Training, FrequencyLimits, FeatureOptions),
    ),
    "encode": Command(
        _encode,
        _INPUT,
        ("model", "output"),
        ("version", "select", "events"),
        (Encoding, Writing, *_SPARK),
    ),
    "extend": Command(
        _extend,
        _INPUT,
        ("base", "model"),
        ("counts", "overwrite_model", "keep_versions"),
        (Extending, Counting, *_SPARK),
    ),
    "drift": Command(
        _drift,
        _INPUT,
        ("model",),
        ("counts", "version", "select", "html", "labels", "fail_on"),
        (Drifting, *_SPARK),
    ),
    "evaluate": Command(
        _evaluate, _INPUT, (), ("columns",), (Evaluating, Counting, Training, *_SPARK)
    ),
    "inspect": Command(
        _inspect,
        ("model",),
        (),
        ("version", "html", "labels", "column", "value", "k"),
        (Session,),
    ),
    "diff": Command(_diff, ("a", "b"), (), (), (Aligning,)),
    "export": Command(
        _export,
        ("model",),
        ("output",),
        ("version", "select"),
        (Exporting, LookupTable, Session),
    ),
    "neighbors": Command(
        _neighbors,
        ("model",),
        ("column",),
        ("output", "version", "labels"),
        (NeighborSearch, Exporting, Session),
    ),
    "history": Command(_history, ("model",), (), (), ()),
    "rollback": Command(_rollback, ("model", "version"), (), (), ()),
}
