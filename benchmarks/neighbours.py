"""How often a value's nearest neighbour shares an attribute that the graph never saw.

Everything has 32 dimensions and sees 90% of the units. Each peer gets the best of a small grid,
chosen on the very figure that is reported. Ours are the defaults.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Callable, Iterator
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import pandas as pd
import scipy.sparse as sp

import gce_spark as gce
from benchmarks import datasets
from benchmarks.measuring import hardware
from benchmarks.quality import noise, usual, vectors_of
from gce_spark._inspect.neighbors import exact_knn
from gce_spark._model.block import unit_rows

DIM, K = 32, 20


class Task(NamedTuple):
    rows: pd.DataFrame
    columns: list[str]
    column: str
    truth: pd.Series
    group_by: str | None = None


def baskets(_: Path) -> Task:
    rows, products = datasets.journey(), datasets.journey("products").set_index("product_id")
    lines = rows["product_id"].value_counts()
    truth = products["product_category"].reindex(lines.index[lines >= 20]).dropna()
    return Task(rows, ["product_id"], "product_id", truth, "basket_id")


def amazon(folder: Path) -> Task:
    task = datasets.amazon(folder)
    columns = [name for name in task.columns if "ROLLUP" not in name]
    return Task(task.rows, columns, "MGR_ID", usual(task.rows, "MGR_ID", "ROLE_ROLLUP_2"))


def flights(_: Path) -> Task:
    rows = datasets.flights()
    return Task(rows, datasets.FLIGHT_COLUMNS, "tailnum", usual(rows, "tailnum", "carrier"))


class Split:
    """The task as peers take it: a matrix of units by values."""

    def __init__(self, task: Task) -> None:
        rows = task.rows
        units = pd.factorize(rows[task.group_by])[0] if task.group_by else np.arange(len(rows))
        seen = np.random.default_rng(0).random(units.max() + 1) < 0.9
        cells = pd.concat([f"{name}=" + rows[name].astype(str) for name in task.columns])
        codes, words = pd.factorize(cells)
        ones = np.ones(len(codes), np.float32)
        matrix = sp.csr_matrix((ones, (np.tile(units, len(task.columns)), codes))).sign()
        self.rows, self.train, self.test = rows[seen[units]], matrix[seen], matrix[~seen]
        asked = words.get_indexer(f"{task.column}=" + task.truth.index.astype(str))
        known = self.train.getnnz(axis=0)[asked] > 0
        self.truth, self.asked = task.truth[known], asked[known]
        self.sentences = [
            list(map(str, part)) for part in np.split(self.train.indices, self.train.indptr[1:-1])
        ]

    def scores(self, vectors: np.ndarray) -> dict[str, float]:
        """Recall: a value's held-out partners among the 20 that its neighbours have most."""
        size, truth = len(vectors), self.truth.to_numpy()
        near = exact_knn(
            unit_rows(vectors.astype(np.float32)), np.arange(size), K, lambda *_: None
        ).nodes
        some = np.arange(size)[:: max(1, size // 1_500)]
        partners = self.train[:, self.asked].T.tocsr()
        mean = sp.csr_matrix(
            (np.ones(len(some) * K, np.float32), near[some].ravel(), np.arange(len(some) + 1) * K),
            (len(some), size),
        )
        shares = sp.diags(1 / partners.getnnz(axis=1)).astype(np.float32) @ partners
        votes, later = (
            (mean @ shares @ self.train).toarray(),
            (self.test[:, self.asked[some]].T @ self.test).toarray(),
        )
        for table in (votes, later):
            table[np.arange(len(some)), self.asked[some]] = 0
        found = np.take_along_axis(later, votes.argpartition(-K)[:, -K:], axis=1)
        return {"nearest": np.mean(truth[near[:, 0]] == truth), "recall": found.sum() / later.sum()}


def entrants(task: Task, split: Split) -> Iterator[tuple[str, str, Callable[[], np.ndarray]]]:
    counts = gce.count(split.rows, task.columns, group_by=task.group_by, quiet=True)

    def ours(clusters: int = 32, **options: Any) -> np.ndarray:
        with mock.patch("gce_spark._learn.graph.likelihood.CLUSTERS", clusters):
            model = gce.train(counts, dim=DIM, quiet=True, **options)
        return vectors_of(model, task.column, split.truth.index)

    def als(bm25: str | None, alpha: float, regularization: float) -> np.ndarray:
        """`bm25` names what BM25 takes for its documents: the values, or the units."""
        from implicit.cpu.als import AlternatingLeastSquares
        from implicit.nearest_neighbours import bm25_weight

        weights = split.train
        if bm25:
            weights = bm25_weight(weights.T).T if bm25 == "values" else bm25_weight(weights)
        model = AlternatingLeastSquares(DIM, regularization, alpha, iterations=12, random_state=0)
        model.fit(weights.tocsr(), show_progress=False)
        return model.item_factors[split.asked]

    def cleora(iterations: int, whiten: bool) -> np.ndarray:
        import pycleora

        graph = pycleora.SparseMatrix.from_iterator(
            map(" ".join, split.sentences), "complex::reflexive::value"
        )
        places = pd.Index(graph.entity_ids).get_indexer(split.asked.astype(str))
        return pycleora.embed(graph, DIM, iterations, whiten=whiten)[places]

    def word2vec(epochs: int, sample: float) -> np.ndarray:
        from gensim.models import Word2Vec

        random = np.random.default_rng(0)
        shuffled = [random.permutation(words).tolist() for words in split.sentences]
        model = Word2Vec(
            shuffled, vector_size=DIM, window=8, sg=1, min_count=1, epochs=epochs, sample=sample
        )
        return model.wv[split.asked.astype(str).tolist()]

    yield "default", "", ours
    yield "default without pooling", "", partial(ours, 0)
    yield "spectral", "", partial(ours, method="spectral")
    yield "random", "", partial(noise, len(split.asked))
    for grid in ((5, 0.1), (40, 0.1), (40, 10)):
        yield "ALS", f"alpha, regularization = {grid}", partial(als, None, *grid)
    strengths = ((1, 0.1), (1, 10), (5, 0.1), (5, 10), (5, 100), (20, 100))
    for documents, grid in product(("values", "units"), strengths):
        settings = f"{documents} as documents; alpha, regularization = {grid}"
        yield "ALS-BM25", settings, partial(als, documents, *grid)
    for steps in ((3, False), (4, True), (8, True), (16, True)):
        yield "Cleora", f"iterations, whiten = {steps}", partial(cleora, *steps)
    epochs = max(10, 10_000_000 // split.train.nnz)
    for sample in (1e-3, 1e-4):
        yield "Word2Vec", f"{epochs} epochs, sample {sample}", partial(word2vec, epochs, sample)


def main() -> None:
    tasks = {"baskets": baskets, "amazon": amazon, "flights": flights}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=tasks, default=list(tasks))
    parser.add_argument("--entrants", nargs="+", help="such as default spectral ALS")
    datasets.add_data_option(parser)
    options = parser.parse_args()
    print(hardware())
    for name in options.only:
        task = tasks[name](options.data)
        split, found = Split(task), []
        for entrant, settings, learn in entrants(task, split):
            if entrant in (options.entrants or [entrant]):
                started = time.perf_counter()
                vectors = learn()
                seconds = round(time.perf_counter() - started)
                found.append({"": entrant, **split.scores(vectors), "s": seconds, "best": settings})
        table = pd.DataFrame(found).sort_values("nearest", ascending=False).drop_duplicates("")
        print(f"\n== {name}\n{table.round(3).to_string(index=False)}", flush=True)


if __name__ == "__main__":
    main()
