"""The commands that look at models, or hand them on."""

from __future__ import annotations

import json

import gce_spark as gce
from gce_spark._api.evaluating import checked_evaluation
from gce_spark._api.exporting import export_format
from gce_spark._api.models import is_table, table_writes
from gce_spark._cli.run import Run
from gce_spark._faces.counts import Counts
from gce_spark._faces.loading import as_model
from gce_spark._host.messages import printable
from gce_spark._inspect.drift.verdict import VERDICTS
from gce_spark._inspect.text import describe_writes
from gce_spark._options.calls import ForEvaluate
from gce_spark._options.groups import (
    Aligning,
    Counting,
    Drifting,
    Evaluating,
    Exporting,
    Neighboring,
    Tabling,
    Training,
)
from gce_spark._options.resolving import flag
from gce_spark.errors import DataCheckError, SettingsError


def evaluate(run: Run) -> None:
    """Compare embeddings with the usual encodings, and with random vectors."""
    options = run.options(Counting, Training, Evaluating)
    checked_evaluation(run.settings(ForEvaluate))
    df = run.read()
    with run.timed("evaluate"):
        evaluation = gce.evaluate(df, run.job.columns, **options)
    run.report["evaluation"] = evaluation.to_dict()
    _show(evaluation)


def inspect(run: Run) -> None:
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
    if isinstance(found, Counts) and not (column or run.job.html):
        _show(f"{found}\n{json.dumps({'values': found.sizes, **found.info}, indent=2)}")
        return
    model = as_model(found)
    _show(gce.inspect(model, html=run.job.html))
    run.report["inspection"] = {**run.identity(model), "values": model.sizes, **model.info}
    if column is not None:
        if value is None:
            table = model.vectors(column).nlargest(run.job.k, "count").drop(columns="vector")
        else:
            table = model.neighbors(column, value, run.job.k)
        run.report["inspection"]["listed"] = table.to_dict("records")
        _show(f"\n{table.to_string(index=False)}")


def _inspect_table(run: Run) -> None:
    for key in run.job.model_fields_set & {"version", "html", "column", "value", "k"}:
        raise SettingsError(f"{flag(key)} is for a model, and this is a table. Drop it.")
    run.report["writes"] = table_writes(str(run.job.model), run.spark)
    _show(describe_writes(run.report["writes"]))


def drift(run: Run) -> None:
    """Compare new rows or counts with a model, and say whether to keep, extend or refit it."""
    model, rows = run.model(), run.new_rows()
    with run.timed("drift"):
        table = gce.drift(rows, model, html=run.job.html, **run.options(Drifting))
    verdict, reasons = table.attrs["verdict"], table.attrs["reasons"]
    columns = json.loads(table.to_json(orient="records"))
    run.report |= {"verdict": verdict, "drift": columns, "model": run.identity(model)}
    marks = table.pop("label_shift_uncertain").map({True: " (uncertain)", False: ""})
    table["label_shift"] = (
        table["label_shift"].map("{:.3f}".format, na_action="ignore").fillna("").astype(str) + marks
    )
    _show(table.to_string(index=False, float_format="{:.3f}".format, na_rep=""))
    if run.job.fail_on in VERDICTS[: VERDICTS.index(verdict) + 1]:
        raise DataCheckError(f"The verdict is {verdict}. {' '.join(reasons)}")


def diff(run: Run) -> None:
    """Show the values that model B added and lost, and how far the shared ones moved."""
    a, b = as_model(str(run.job.a)), as_model(str(run.job.b))
    table, same = gce.diff(a, b, **run.options(Aligning)), a.space_id == b.space_id
    run.report |= {"same_space": same, "diff": json.loads(table.to_json(orient="records"))}
    _show(table.to_string(index=False, float_format="{:.3f}".format))
    _show("\nThey share a space." if same else "\nTheir spaces differ: do not mix their vectors.")


def export(run: Run) -> None:
    """Write a model's lookup table as Delta or Parquet, for SQL joins."""
    model, output, options = (
        run.model(),
        str(run.job.output),
        run.options(Exporting, Tabling),
    )
    as_delta = export_format(output, run.settings(Exporting)) == "delta"
    join = gce.export(model, output, spark=run.spark if as_delta else None, **options)
    run.report |= {"exported": output, "join": join}
    _show(f"-- With your rows as source_rows, and the export as gce_lookup:\n{join}\n")


def neighbors(run: Run) -> None:
    """List every value's nearest neighbours, or with counts those most often with it."""
    output, options = run.job.output, run.options(Neighboring, Exporting)
    as_delta = output is not None and export_format(output, run.settings(Exporting)) == "delta"
    found = gce.load(str(run.job.model), version=run.job.version)
    spark = run.spark if as_delta else None
    with run.timed("neighbors"):
        table = gce.neighbors(found, str(run.job.column), output=output, spark=spark, **options)
    run.report["neighbors"] = len(table)
    if output is None:
        _show(table.to_string(index=False, max_rows=60))
    else:
        run.report["exported"] = output


def history(run: Run) -> None:
    """List the versions in a model's folder."""
    table = gce.history(str(run.job.model))
    run.report["history"] = json.loads(table.to_json(orient="records", date_format="iso"))
    _show(table.to_string(index=False, na_rep=""))


def rollback(run: Run) -> None:
    """Make an earlier version of a model the current one."""
    gce.rollback(str(run.job.model), str(run.job.version))
    run.report["model"] = run.identity(as_model(str(run.job.model)))


def _show(text: object) -> None:
    print(printable(str(text)))
