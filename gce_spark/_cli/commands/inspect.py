"""gce-spark inspect"""

from __future__ import annotations

import json

import pandas as pd

import gce_spark as gce
from gce_spark._api.counts import Counts
from gce_spark._api.inspecting import is_table, table_writes
from gce_spark._api.loading import as_model
from gce_spark._api.model import model_record
from gce_spark._cli.context import Run
from gce_spark._cli.summary import show
from gce_spark._inspect.reading_labels import read_labels
from gce_spark._inspect.text import describe_writes
from gce_spark._options.resolving import flag
from gce_spark._values import names
from gce_spark.errors import SettingsError


def execute(run: Run) -> None:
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
    if column is not None:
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
