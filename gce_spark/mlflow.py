"""Log a model to MLflow as a pyfunc, which serves without Spark or torch."""

from __future__ import annotations

import tempfile
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gce_spark._faces.loading import ModelLike, as_model
from gce_spark._host.extras import require
from gce_spark._model.block import Matrix

__all__ = ["log_model"]


def log_model(model: ModelLike, name: str = "model", **options: Any) -> Any:
    """Log to the active run. `predict` takes a pandas frame and gives `Model.lookup`'s matrix.

    This package travels with the model, which then needs only numpy, pandas and pyarrow.
    `options`, such as `registered_model_name`, go to `mlflow.pyfunc.log_model`, whose ModelInfo
    is returned.
    """
    require("mlflow", "mlflow", "gce_spark.mlflow")
    import mlflow
    from mlflow.types import ColSpec, Schema, TensorSpec
    from mlflow.types.schema import AnyType

    model = as_model(model)
    # Any type, because 4, 4.0 and "4" are one value, and MLflow would refuse or cast them.
    inputs = Schema([ColSpec(AnyType(), column) for column in model.columns])
    outputs = Schema([TensorSpec(np.dtype(np.float32), (-1, model.width))])
    defaults = {
        "signature": mlflow.models.ModelSignature(inputs, outputs),
        "code_paths": [str(Path(__file__).parent)],
        "pip_requirements": [f"{p}=={metadata.version(p)}" for p in ("numpy", "pandas", "pyarrow")],
        "metadata": {"id": model.id, "space_id": model.space_id},
    }
    with tempfile.TemporaryDirectory() as scratch:
        folder = f"{scratch}/model"
        model.save(f"file:{folder}")
        return mlflow.pyfunc.log_model(
            name=name, loader_module=__name__, data_path=folder, **defaults | options
        )


class _Served:
    def __init__(self, path: str) -> None:
        self._model = as_model(path)

    def predict(self, model_input: pd.DataFrame, params: Any = None) -> Matrix:
        return self._model.lookup(model_input)


def _load_pyfunc(path: str) -> _Served:
    """MLflow calls this, by name."""
    return _Served(path)
