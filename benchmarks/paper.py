"""Rebuild Table 1 of "Graph-based Categorical Embedding", with a random-vector control."""

from __future__ import annotations

import argparse

import gce_spark as gce
from benchmarks import datasets

ENCODERS = {
    "one-hot": "OHE",
    "label": "LE",
    "word2vec": "W2V",
    "node2vec": "N2V",
    "diffpool": "GCE",
    "random": "random",
}
PUBLISHED = {  # ROC-AUC
    "D1": {"OHE": 0.917, "LE": 0.892, "W2V": 0.917, "N2V": 0.917, "GCE": 0.937},
    "D2": {"OHE": 0.899, "LE": 0.849, "W2V": 0.895, "N2V": 0.887, "GCE": 0.902},
    "D3": {"OHE": 0.933, "LE": 0.909, "W2V": 0.934, "N2V": 0.927, "GCE": 0.934},
}


def show(name: str, task: datasets.Task, methods: list[str], **options: str) -> None:
    evaluation = gce.evaluate(
        task.rows,
        task.columns,
        label=task.label,
        numeric=task.numeric,
        methods=methods,
        features="vectors",
        classifiers=["linear"],
        dim=30,
        folds=5,
        quiet=True,
        **options,
    )
    scores = evaluation.scores.set_index("encoder").rename(ENCODERS)
    table = scores.loc[[code for code in ENCODERS.values() if code in scores.index]]
    table = table[["accuracy", "precision", "recall", "f1", "roc_auc", "roc_auc_std"]]
    if name in PUBLISHED:
        table["paper"] = table.index.map(PUBLISHED[name])
    print(f"\n{name}\n{table.round(4).to_string(na_rep='')}\n{evaluation.verdict}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    datasets.add_data_option(parser)
    folder = parser.parse_args().data
    methods = ["diffpool", "word2vec", "node2vec"]
    bank = datasets.bank(folder)
    show("D1", bank, methods)
    fewer = [name for name in bank.numeric if name not in datasets.MACRO_ECONOMIC]
    show("D1 without its macro-economic columns", bank._replace(numeric=fewer), ["diffpool"])
    show("D1 with the paper preset", bank, ["diffpool"], preset="paper")
    show("D2", datasets.adult(folder), methods)
    show("D3", datasets.census(folder), methods)


if __name__ == "__main__":
    main()
