"""What the embeddings learn, each figure beside a random-vector control."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import gce_spark as gce
from benchmarks import datasets


def neighbour_accuracy(
    vectors: np.ndarray, truth: np.ndarray, asked: np.ndarray | None = None
) -> float:
    """How often the nearest other value, by cosine, shares the truth.

    With `asked`, only those values ask, and only the others may answer.
    """
    directions = vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-12)
    similarity = directions @ directions.T
    np.fill_diagonal(similarity, -np.inf)
    if asked is None:
        return float(np.mean(truth[similarity.argmax(axis=1)] == truth))
    similarity[:, asked] = -np.inf
    return float(np.mean(truth[similarity.argmax(axis=1)][asked] == truth[asked]))


def usual(rows: pd.DataFrame, column: str, other: str) -> pd.Series:
    """For each value of `column`, the value of `other` that it has most often."""
    tally = rows.groupby([column, other]).size().sort_values(ascending=False, kind="stable")
    return tally.reset_index().drop_duplicates(column).set_index(column)[other]


def vectors_of(model: gce.Model, column: str, values: pd.Index) -> np.ndarray:
    rows = pd.DataFrame({**dict.fromkeys(model.columns), column: values})
    return model.lookup(rows)[:, model.slices[column]]


def noise(count: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((count, 32), np.float32)


def amazon_trees(folder: Path) -> None:
    task = datasets.amazon(folder)
    methods = ["diffpool", "spectral", "entity"]
    print(
        gce.evaluate(
            task.rows,
            task.columns,
            label=task.label,
            methods=methods,
            folds=3,
            quiet=True,
            features="vectors",
            classifiers="linear,lightgbm",
        )
    )


def titanic(folder: Path) -> None:
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import train_test_split
    from sklearn.preprocessing import scale

    from gce_spark.sklearn import EntityClassifier

    task = datasets.titanic(folder)
    features, labels = task.rows[task.columns + task.numeric], task.rows[task.label]
    scores = []
    for seed in range(10):
        train, test = train_test_split(labels.index, random_state=seed, stratify=labels)
        network = EntityClassifier(columns=task.columns).fit(features.loc[train], labels[train])
        numbers = features[task.numeric].fillna(features.loc[train, task.numeric].median())
        codes = (pd.factorize(features[name])[0] for name in task.columns)
        random = np.hstack([*(noise(c.max() + 1, seed)[c] for c in codes), scale(numbers)])
        control = LogisticRegression(max_iter=1000).fit(random[train], labels[train])
        scores.append(
            {
                "entity": network.score(features.loc[test], labels[test]),
                "women survive": np.mean((features["Sex"] == "female")[test] == labels[test]),
                "random vectors, logistic": control.score(random[test], labels[test]),
            }
        )
    print(pd.DataFrame(scores).agg(["mean", "std"]).round(4).to_string())


def new_tailnums(folder: Path) -> None:
    rows = datasets.flights()
    truth = usual(rows, "tailnum", "carrier")
    new = np.random.default_rng(0).random(len(truth)) < 0.2
    is_new = rows["tailnum"].isin(truth.index[new])
    base = gce.fit(rows[~is_new], datasets.FLIGHT_COLUMNS, quiet=True)
    print(f"random vectors: {neighbour_accuracy(noise(len(truth)), truth.to_numpy(), new):.4f}")
    for name, given in (("the whole table", rows), ("the new tailnums' rows alone", rows[is_new])):
        vectors = vectors_of(gce.extend(given, base, quiet=True), "tailnum", truth.index)
        print(f"extended with {name}: {neighbour_accuracy(vectors, truth.to_numpy(), new):.4f}")


def refresh(folder: Path) -> None:
    """LightGBM learns on one model's vectors, and is then fed a later model's."""
    import lightgbm
    from sklearn.metrics import roc_auc_score

    from gce_spark._evaluation.scoring import LIGHTGBM, LIGHTGBM_ROUNDS

    task = datasets.amazon(folder)
    rows = task.rows.sample(frac=1, random_state=0, ignore_index=True)
    old, more, test = (
        rows[: len(rows) * 6 // 10],
        rows[: len(rows) * 8 // 10],
        rows[len(rows) * 8 // 10 :],
    )

    def trained(features: np.ndarray) -> Any:
        data = lightgbm.Dataset(features, old[task.label])
        return lightgbm.train({**LIGHTGBM, "objective": "binary"}, data, LIGHTGBM_ROUNDS)

    base = gce.fit(old, task.columns, pad=True, quiet=True)
    trees = trained(base.lookup(old))
    models = {
        "its own model": base,
        "extended": gce.extend(more, base, quiet=True),
        "extended, anchor 0.8": gce.extend(more, base, anchor=0.8, quiet=True),
        "refitted": gce.fit(more, task.columns, pad=True, quiet=True),
    }
    for name, model in models.items():
        print(f"{name}: {roc_auc_score(test[task.label], trees.predict(model.lookup(test))):.4f}")
    codes = (pd.factorize(rows[name])[0] for name in task.columns)
    random = np.hstack([noise(c.max() + 1, seed)[c] for seed, c in enumerate(codes)])
    predicted = trained(random[old.index]).predict(random[test.index])
    print(f"random vectors throughout: {roc_auc_score(test[task.label], predicted):.4f}")


STUDIES = {
    "amazon": amazon_trees,
    "titanic": titanic,
    "new-tailnums": new_tailnums,
    "refresh": refresh,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    datasets.add_data_option(parser)
    arguments = parser.parse_args()
    for name in arguments.only:
        print(f"\n== {name}", flush=True)
        STUDIES[name](arguments.data)


if __name__ == "__main__":
    main()
