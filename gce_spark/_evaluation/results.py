"""From scores on folds to a table, significance and a plain verdict."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from gce_spark._model.record import LOGS

RANDOM = f"{LOGS}, random vectors"
WITHOUT, RANDOM_FOR = f"{LOGS} without ", f"{LOGS}, random vectors for "
NOT_OURS = ("control", "baseline", "ablation")  # the roles that nobody is advised to fit

_METRICS = ("accuracy", "precision", "recall", "f1", "roc_auc", "rmse", "r2")
_SIGNIFICANT = 0.05
# Folds share training rows, which flatters a t-test. A gap must also be this large to count.
_NOTICEABLE = 0.002
_REFRESHED = (
    "Test rows of temporal and logs, and of whatever is marked as refreshed, saw all earlier "
    "periods. Every other encoder was frozen after the training rows."
)
_CLASSIFIERS = {"linear": "a linear model", "lightgbm": "LightGBM", "catboost": "CatBoost"}
_BASELINES = {
    "label": "label encoding",
    "target": "target encoding",
    "native": "LightGBM's own handling of categories",
}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """What `evaluate` found. Printing it gives the table and the verdict.

    Attributes:
        scores: a row for each classifier and encoder, with each metric's mean and `_std`. A
            method also has `gain_` and `p_` against its `control` and the best `baseline`.
        folds: the same metrics for each fold.
        metric: the one that comparisons use: roc_auc, or r2.
        rows: how many rows were used.
        verdict: a sentence for each classifier and method, and then the flags of the best choice.
    """

    scores: pd.DataFrame
    folds: pd.DataFrame
    metric: str
    rows: int
    verdict: str

    def to_dict(self) -> dict[str, Any]:
        """The same, ready for JSON."""
        tables = {
            name: json.loads(getattr(self, name).to_json(orient="records"))
            for name in ("scores", "folds")
        }
        return {"metric": self.metric, "rows": self.rows, "verdict": self.verdict, **tables}

    def __repr__(self) -> str:
        parts = [f"{self.rows:,} rows, {self.folds['fold'].nunique()} folds; mean ± deviation"]
        for classifier, scores in self.scores.groupby("classifier", sort=False):
            table = pd.DataFrame([_shown(row) for _, row in scores.iterrows()])
            parts.append(f"Under {_CLASSIFIERS[classifier]}\n{table.to_string(index=False)}")
        return "\n\n".join([*parts, self.verdict])


def summarise(
    folds: pd.DataFrame, controls: Mapping[str, str], flags: Mapping[str, str], rows: int
) -> Evaluation:
    metrics = [name for name in _METRICS if name in folds]
    metric = metrics[-1]
    scores, verdicts = [], []
    for classifier, runs in folds.groupby("classifier", sort=False):
        by_fold = runs.pivot(index="fold", columns="encoder", values=metric)
        best = by_fold[runs.loc[runs["role"] == "baseline", "encoder"].unique()].mean().idxmax()
        for (encoder, role), own in runs.groupby(["encoder", "role"], sort=False):
            row = {"classifier": classifier, "encoder": encoder, "role": role}
            for name in metrics:
                row |= {name: own[name].mean(), f"{name}_std": own[name].std()}
            row |= own[["fit_seconds", "classifier_seconds"]].mean().to_dict()
            row["width"] = int(own["width"].max())
            if role not in NOT_OURS:
                rivals = {"control": controls.get(encoder), "baseline": best}
                for kind, other in filter(all, rivals.items()):
                    gaps = by_fold[encoder] - by_fold[other]
                    row |= {kind: other, f"gain_{kind}": gaps.mean(), f"p_{kind}": _p_value(gaps)}
                verdicts.append(_verdict(row, metric))
            if role == LOGS:
                verdicts += _describe_parts(by_fold)
            scores.append(row)
    table = pd.DataFrame(scores)
    if flags.keys() & {"temporal", LOGS}:
        verdicts.append(_REFRESHED)
    verdicts.append(_recommendation(table, flags, metric))
    return Evaluation(table, folds, metric, rows, "\n".join(verdicts))


def _recommendation(scores: pd.DataFrame, flags: Mapping[str, str], metric: str) -> str:
    """Of our features, the narrowest that are not noticeably worse than the best."""

    def named(row: pd.Series) -> str:
        under = _CLASSIFIERS[row["classifier"]]
        what = under if row["classifier"] == "catboost" else f"{row['encoder']} under {under}"
        return f"{what} ({row[metric]:.3f})"

    ours = scores[scores["encoder"].isin(flags)]
    others = scores[scores["role"].isin(["control", "baseline"])]
    rival = others.loc[others[metric].idxmax()]
    if ours.empty:
        return f"The best is {named(rival)}."
    near = ours[ours[metric] >= ours[metric].max() - _NOTICEABLE]
    best = near.sort_values(["width", metric], ascending=[True, False]).iloc[0]
    return (
        f"Our best choice is {named(best)}, and the best of the rest is {named(rival)}. "
        f"To fit ours: {flags[best['encoder']]}"
    )


def _describe_parts(by_fold: pd.DataFrame) -> Iterator[str]:
    """What each log and each profile adds to the others."""

    def gain(other: str) -> str:
        gaps = by_fold[LOGS] - by_fold[other]
        return f"{gaps.mean():+.3f} (p = {_p_value(gaps):.2g})"

    for title in (name.removeprefix(WITHOUT) for name in by_fold if name.startswith(WITHOUT)):
        rivals = [name for name in (RANDOM_FOR + title, RANDOM) if name in by_fold]
        beside = f", and {gain(rivals[0])} over random vectors" if " profile " in title else ""
        yield f"  {title[0].upper()}{title[1:]} adds {gain(WITHOUT + title)}{beside}."


def _p_value(gaps: pd.Series) -> float:
    """A paired t-test, two-sided."""
    if np.ptp(gaps) < 1e-12:
        return 1.0 if abs(gaps.mean()) < 1e-12 else 0.0
    return float(stats.ttest_1samp(gaps, 0).pvalue)


def _verdict(row: Mapping[str, Any], metric: str) -> str:
    method, baseline = row["encoder"], _BASELINES.get(row["baseline"], row["baseline"])
    wordings = {
        "baseline": {
            "better": f"{method} beats the best baseline, {baseline}",
            "same": f"{baseline} is as good as {method}",
            "worse": f"{baseline} is better than {method}",
            "unclear": f"these folds cannot tell {method} from {baseline}",
        },
        "control": {
            "better": "What it learned helps: it beats random vectors",
            "same": "What it learned adds nothing: random vectors do as well",
            "worse": "What it learned hurts: random vectors do better",
            "unclear": "It is not shown to differ from random vectors",
        },
    }
    sentences = []
    for kind, wording in wordings.items():
        if kind not in row:
            continue
        gain, p = row[f"gain_{kind}"], row[f"p_{kind}"]
        sentences.append(f"{wording[_outcome(gain, p)]} ({gain:+.3f}, p = {p:.2g}).")
    measure = {"roc_auc": "ROC-AUC", "r2": "R²"}[metric]
    return f"Under {_CLASSIFIERS[row['classifier']]}, by {measure}: {' '.join(sentences)}"


def _outcome(gain: float, p: float) -> str:
    if abs(gain) < _NOTICEABLE:
        return "same"
    if p >= _SIGNIFICANT:
        return "unclear"
    return "better" if gain > 0 else "worse"


def _shown(row: pd.Series) -> dict[str, Any]:
    shown = {"encoder": row["encoder"], "width": row["width"]}
    for name in filter(row.__contains__, _METRICS):
        shown[name] = f"{row[name]:.3f} ±{row[f'{name}_std']:.3f}"
    shown["fit s"] = f"{row['fit_seconds']:.1f}"
    for kind in ("control", "baseline"):
        shown[f"p vs {kind}"] = f"{row[f'p_{kind}']:.2g}" if pd.notna(row.get(f"p_{kind}")) else ""
    return shown
