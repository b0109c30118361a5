"""Log a model to MLflow as a pyfunc, which serves without Spark or torch."""

from __future__ import annotations

import io
import re
import tempfile
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import Any

import pandas as pd

from gce_spark._api.loading import ModelLike, as_model, open_model
from gce_spark._host.environment import require
from gce_spark._model.block import Matrix
from gce_spark.errors import InputError

__all__ = ["log_model"]

_EXACT_FLOATS = 2**53


def log_model(
    model: ModelLike, name: str = "model", *, named: bool | None = None, **options: Any
) -> Any:
    """Log to the active run. `predict` takes a pandas frame and gives `Model.lookup`'s matrix.

    With `named`, it gives a frame with a column for each feature. That is the default for a model
    with temporal features, whose time column is optional.

    This package travels with the model, which then needs only numpy, pandas and pyarrow.
    `options`, such as `registered_model_name`, go to `mlflow.pyfunc.log_model`, whose ModelInfo
    is returned.
    """
    require("mlflow", "mlflow", "gce_spark.mlflow")
    import mlflow
    from mlflow.types import ColSpec, DataType, Schema
    from mlflow.types.schema import AnyType, Array

    model = as_model(model)
    # Any type, because 4, 4.0 and "4" are one value, and MLflow would refuse or cast them.
    specs, clock = (
        [ColSpec(AnyType(), c) for c in model.columns],
        open_model(model).lookup.clock,
    )
    if clock and clock.column not in model.columns:
        specs.append(ColSpec(AnyType(), clock.column, required=False))
    # As a tensor, `spark_udf` would expect a matrix for each row.
    outputs = Schema([ColSpec(Array(DataType.float))])
    if named := bool(clock) if named is None else named:
        outputs = Schema([ColSpec(DataType.float, feature) for feature in model.feature_names])
        options["model_config"] = {"named": True, **options.get("model_config", {})}
    identity = {"id": model.id, "space_id": model.space_id, "width": model.width}
    defaults = {
        "artifact_path" if mlflow.__version__.startswith("2.") else "name": name,
        "signature": mlflow.models.ModelSignature(Schema([*specs]), outputs),
        "code_paths": [str(Path(__file__).parent)],
        "pip_requirements": [f"{p}=={metadata.version(p)}" for p in ("numpy", "pandas", "pyarrow")],
        "metadata": identity | {"feature_names": model.feature_names},
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/model"
        model.save(f"file:{folder}")
        return mlflow.pyfunc.log_model(
            loader_module=__name__, data_path=folder, **defaults | options
        )


class _Served:
    def __init__(self, path: str, named: bool) -> None:
        self._model, self._named = as_model(path), named
        self._rounded: dict[str, dict[float, list[Any]]] = {}
        _leave_any_type_alone()

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> Matrix | pd.DataFrame:
        restored = {
            name: self._exact_ids(name, model_input[name])
            for name in self._model.columns
            if name in model_input and model_input[name].dtype == float
        }
        found = self._model.lookup(model_input.assign(**restored))
        if self._named:
            return pd.DataFrame(found, model_input.index, self._model.feature_names)
        return found

    def _exact_ids(self, column: str, cells: pd.Series) -> pd.Series:
        """MLflow reads JSON integers beside a null as floats, which round those past 2**53."""
        if not (cells.abs() >= _EXACT_FLOATS).any():
            return cells
        if column not in self._rounded:
            vocabulary = open_model(self._model).described.vocabularies[
                self._model.columns.index(column)
            ]
            self._rounded[column] = {}
            for key in vocabulary.index:
                if key and re.fullmatch(r"-?\d{16,20}", key):
                    self._rounded[column].setdefault(float(key), []).append(key)
        candidates = [self._rounded[column].get(cell, [cell]) for cell in cells]
        if clash := next((keys for keys in candidates if len(keys) > 1), None):
            raise InputError(
                f"Column {column!r} arrived as floats, which cannot tell {clash[0]} from "
                f"{clash[1]}. Send such ids as text."
            )
        return pd.Series([keys[0] for keys in candidates], cells.index, object)


@cache
def _leave_any_type_alone() -> None:
    """Have MLflow pass on unchanged what a signature of nothing but AnyType accepts.

    It has no setting for that. It rebuilds each column in a way that turns integers beside a null
    into floats. It refuses CSV requests, and in a CSV file reads `NA` as missing and `007` as 7.
    """
    from mlflow.models import utils
    from mlflow.pyfunc import scoring_server
    from mlflow.types.schema import AnyType

    def is_free(schema: Any) -> bool:
        return all(isinstance(spec.type, AnyType) for spec in schema.inputs)

    def parse(csv_input: Any, schema: Any = None) -> Any:
        # `mlflow models predict` loads this model alone, and gives a file without its signature.
        is_ours = is_free(schema) if schema else not isinstance(csv_input, io.StringIO)
        return _read_text_cells(csv_input) if is_ours else parsed(csv_input, schema)

    def enforce(frame: Any, schema: Any) -> Any:
        return frame if is_free(schema) else enforced(frame, schema)  # type: ignore[misc]

    parsed, enforced = (
        scoring_server.parse_csv_input,
        getattr(utils, "_enforce_named_col_schema", None),
    )
    setattr(scoring_server, "parse_csv_input", parse)  # noqa: B010
    setattr(utils, "_enforce_named_col_schema", enforce)  # noqa: B010


def _read_text_cells(csv: Any) -> pd.DataFrame:
    """Only empty fields are missing. The header is read as a row, so a longer row is an error."""
    from mlflow import MlflowException

    try:
        cells = pd.read_csv(csv, header=None, dtype=object, keep_default_na=False, na_values=[""])
    except ValueError as error:
        raise MlflowException.invalid_parameter_value(f"The input is not CSV: {error}") from error
    return pd.DataFrame(cells[1:].to_numpy(), columns=list(cells.iloc[0].fillna("")))


def _load_pyfunc(path: str, model_config: dict[str, Any] | None = None) -> _Served:
    """MLflow calls this, by name."""
    return _Served(path, bool((model_config or {}).get("named")))
