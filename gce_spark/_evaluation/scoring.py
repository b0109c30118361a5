"""The downstream models, and their metrics."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn import metrics
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from gce_spark._evaluation.candidates import Features
from gce_spark._learn.labels import Labels

LIGHTGBM = {
    "learning_rate": 0.05,
    "num_leaves": 63,
    "feature_fraction": 0.3,
    "max_bin": 63,
    "lambda_l2": 5,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
LIGHTGBM_ROUNDS = 400
# With 0.3 of a few features, a tree has two or three to split on and misses their interactions.
_NARROW_WIDTH, _NARROW_FEATURE_FRACTION = 20, 0.6
CATBOOST_ROUNDS = 1_000  # Its default.
_NEWTON_WEIGHTS = 1_500  # Below this, second-order steps converge in far less time.


def predict_linear(encoded: Features, numbers: Features, labels: Labels) -> NDArray[Any]:
    """Logistic or ridge regression, on standardised features. Indicators stay 0 and 1."""
    if numbers[0].shape[1]:
        imputer = SimpleImputer(strategy="median", keep_empty_features=True)
        numbers = _apply(make_pipeline(imputer, StandardScaler()), numbers)
    if not sp.issparse(encoded[0]):
        encoded = _apply(StandardScaler(), encoded)
    train, test = _joined(encoded, numbers, np.float64)
    if not labels.classes:
        return Ridge().fit(train, labels.values).predict(test)
    small = train.shape[1] * labels.outputs <= _NEWTON_WEIGHTS
    model = LogisticRegression(solver="newton-cholesky" if small else "lbfgs", max_iter=1_000)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        model.fit(train, labels.values)
    chances = np.zeros((test.shape[0], len(labels.classes)))
    chances[:, model.classes_] = model.predict_proba(test)
    return chances


def predict_lightgbm(
    encoded: Features, numbers: Features, labels: Labels, seed: int, categorical: bool
) -> NDArray[Any]:
    import lightgbm

    train, test = _joined(encoded, numbers, np.float32)
    objective: dict[str, Any] = {"objective": "binary" if labels.classes else "regression"}
    if labels.outputs > 1:
        objective = {"objective": "multiclass", "num_class": labels.outputs}
    if sp.issparse(train):  # Leaves of 20 rows, the default, would hide most indicators.
        objective |= {"min_data_in_leaf": 1, "min_data_in_bin": 1}
    if train.shape[1] < _NARROW_WIDTH:
        objective["feature_fraction"] = _NARROW_FEATURE_FRACTION
    categories = list(range(encoded[0].shape[1])) if categorical else []
    data = lightgbm.Dataset(train, labels.values, categorical_feature=categories)
    model = lightgbm.train({**LIGHTGBM, **objective, "seed": seed % 2**31}, data, LIGHTGBM_ROUNDS)
    predicted = np.asarray(model.predict(test))
    return np.column_stack([1 - predicted, predicted]) if len(labels.classes) == 2 else predicted


def predict_catboost(nodes: Features, numbers: Features, labels: Labels, seed: int) -> NDArray[Any]:
    """With its defaults, and its own handling of categories."""
    import catboost

    train, test = (
        pd.concat(
            [pd.DataFrame(np.nan_to_num(a, nan=-1).astype(int)), pd.DataFrame(b)],
            axis=1,
            ignore_index=True,
        )
        for a, b in zip(nodes, numbers, strict=True)
    )
    kind = catboost.CatBoostClassifier if labels.classes else catboost.CatBoostRegressor
    model = kind(
        iterations=CATBOOST_ROUNDS, random_seed=seed, verbose=False, allow_writing_files=False
    )
    model.fit(train, labels.values, cat_features=list(range(nodes[0].shape[1])))
    if not labels.classes:
        return np.asarray(model.predict(test))
    chances = np.zeros((len(test), len(labels.classes)))
    chances[:, model.classes_] = model.predict_proba(test)
    return chances


def score(truth: Labels, predicted: NDArray[Any]) -> dict[str, float]:
    actual = truth.values
    if not truth.classes:
        error = metrics.root_mean_squared_error(actual, predicted)
        return {"rmse": error, "r2": metrics.r2_score(actual, predicted)}
    chosen = predicted.argmax(axis=1)
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        actual, chosen, average="macro", zero_division=0
    )
    # One against the rest, over the classes that the fold holds.
    areas = [metrics.roc_auc_score(actual == c, predicted[:, c]) for c in np.unique(actual)]
    return {
        "accuracy": float(np.mean(chosen == actual)),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "roc_auc": float(np.mean(areas)),
    }


def _apply(transformer: Any, features: Features) -> Features:
    return transformer.fit_transform(features[0]), transformer.transform(features[1])


def _joined(encoded: Features, numbers: Features, dtype: type) -> list[Any]:
    parts = zip(encoded, numbers, strict=True)
    if sp.issparse(encoded[0]):
        return [sp.hstack([a, sp.csr_matrix(b)], "csr", dtype) for a, b in parts]
    return [np.hstack([a, b], dtype=dtype) for a, b in parts]
