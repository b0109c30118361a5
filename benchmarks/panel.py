"""Neighbour tasks: how many of a value's five nearest share an attribute left out.

Everything has 32 dimensions. A seed draws the 90% of the units that are seen, and seeds each
method. Each peer gets the best of a small grid, chosen at seed 0 on the figure that is reported.
"""

from __future__ import annotations

import argparse
import json
import time
import warnings
from collections.abc import Callable, Iterator
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch

import gce_spark as gce
from benchmarks import datasets, panel_trials
from benchmarks.measuring import hardware
from benchmarks.neighbours import Task
from benchmarks.panel_tasks import SETS
from benchmarks.quality import noise, vectors_of
from gce_spark._model.block import unit_rows
from gce_spark.errors import GceWarning

DIM, NEAREST, SEEDS = 32, 5, 3
FEWEST, RARE = 3, 20  # A value is scored from 3 sightings on, and is rare under 20.
_WORDS = 1_500_000  # that Word2Vec trains on, in at least five epochs

Learner = Callable[["Sample"], np.ndarray]


class Sample:
    """What one seed sees of a task."""

    def __init__(self, task: Task, seed: int) -> None:
        random, rows = np.random.default_rng(seed), task.rows
        units = pd.factorize(rows[task.group_by])[0] if task.group_by else np.arange(len(rows))
        self.task, self.seed = task, seed
        self.rows = rows[(random.random(units.max() + 1) < 0.9)[units]]
        seen = self.rows[task.column].value_counts().reindex(task.truth.index, fill_value=0)
        # In random order, so that ties between neighbours are broken by chance.
        seen = seen[seen >= FEWEST].sample(frac=1, random_state=seed)
        self.values, self.rare = seen.index, seen.to_numpy() < RARE
        self.truth = pd.factorize(task.truth[self.values])[0]

    @cached_property
    def counts(self) -> gce.Counts:
        return gce.count(self.rows, self.task.columns, group_by=self.task.group_by, quiet=True)

    @cached_property
    def matrix(self) -> tuple[sp.csr_matrix, np.ndarray]:
        """Units by values, as peers take it, and the places of the scored values."""
        task, rows = self.task, self.rows
        units = pd.factorize(rows[task.group_by])[0] if task.group_by else np.arange(len(rows))
        cells = pd.concat([f"{name}=" + rows[name].astype(str) for name in task.columns])
        codes, words = pd.factorize(cells, use_na_sentinel=False)
        places = (np.tile(units, len(task.columns)), codes)
        matrix = sp.csr_matrix((np.ones(len(codes), np.float32), places)).sign()
        return matrix, words.get_indexer(f"{task.column}=" + self.values.astype(str))

    def train(self, **options: Any) -> np.ndarray:
        model = gce.train(self.counts, dim=DIM, seed=self.seed, quiet=True, **options)
        return vectors_of(model, self.task.column, self.values)

    def scores(self, vectors: np.ndarray) -> dict[str, float]:
        unit = unit_rows(vectors.astype(np.float32))
        cosines = unit @ unit.T
        np.fill_diagonal(cosines, -np.inf)
        hits, every = [], np.arange(len(unit))
        for _ in range(NEAREST):
            nearest = cosines.argmax(axis=1)
            hits.append(self.truth[nearest] == self.truth)
            cosines[every, nearest] = -np.inf
        shares = np.mean(hits, axis=0)
        rare = shares[self.rare].mean() if self.rare.any() else np.nan
        return {"five": shares.mean(), "nearest": hits[0].mean(), "rare": rare}


def als(sample: Sample, documents: str, regularization: float) -> np.ndarray:
    """`documents` is what BM25 takes for its documents: the values, or the units."""
    from implicit.cpu.als import AlternatingLeastSquares
    from implicit.nearest_neighbours import bm25_weight

    matrix, places = sample.matrix
    weights = bm25_weight(matrix.T).T if documents == "values" else bm25_weight(matrix)
    model = AlternatingLeastSquares(
        DIM, regularization, iterations=10, random_state=sample.seed, num_threads=1
    )
    model.fit(weights.tocsr(), show_progress=False)
    return model.item_factors[places]


def word2vec(sample: Sample, rate: float, subsampling: float) -> np.ndarray:
    from gensim.models import Word2Vec

    (matrix, places), random = sample.matrix, np.random.default_rng(sample.seed)
    units = np.split(matrix.indices, matrix.indptr[1:-1])
    sentences = [random.permutation(unit).tolist() for unit in units if len(unit) > 1]
    epochs = max(5, _WORDS // sum(map(len, sentences)))
    words = Word2Vec(
        sentences,
        vector_size=DIM,
        window=8,
        sg=1,
        min_count=1,
        epochs=epochs,
        alpha=rate,
        sample=subsampling,
        seed=sample.seed,
        workers=1,
    ).wv
    known = words.key_to_index
    return np.array([words.vectors[known[at]] if at in known else np.zeros(DIM) for at in places])


ENTRANTS: dict[str, list[Learner]] = {
    "spectral": [partial(Sample.train, method="spectral")],
    "smoothed": [partial(Sample.train, loss="smoothed")],
    "likelihood": [partial(Sample.train, loss="likelihood")],
    "ALS": [
        partial(als, documents=documents, regularization=regularization)
        for documents, regularization in (("values", 10), ("units", 0.1), ("units", 10))
    ],
    "Word2Vec": [
        partial(word2vec, rate=0.1, subsampling=1e-3),
        partial(word2vec, rate=0.2, subsampling=1e-4),
    ],
    "random": [lambda sample: noise(len(sample.values), sample.seed)],
}
TRIALS: dict[str, list[Learner]] = {
    "untrained": [panel_trials.train_for_no_epoch],
    "chosen": [panel_trials.choose_normalization],
    "unpooled": [panel_trials.train_without_pooling],
    "borrowing": [panel_trials.borrow_from_super_nodes],
}


def measure(samples: list[Sample], grid: list[Learner]) -> Iterator[dict[str, float]]:
    """The best of the grid on the first sample is the one that runs on the others."""
    for sample in samples:
        found = []
        for learn in grid:
            started = time.process_time()
            vectors = learn(sample)
            found.append({"seconds": time.process_time() - started, **sample.scores(vectors)})
        best = int(np.argmax([scores["five"] for scores in found]))
        grid = [grid[best]]
        yield {"seed": sample.seed, **found[best]}


def report(results: pd.DataFrame) -> None:
    for figure in ("five", "nearest", "rare", "seconds"):
        table = results.pivot_table(figure, "task", "entrant", sort=False)
        table.loc["mean"] = table.mean()
        if figure != "seconds" and {"smoothed", "spectral"} <= set(table):
            seeds = results.pivot_table(figure, ["task", "seed"], "entrant")
            leads = (seeds["smoothed"] - seeds["spectral"]).groupby("task")
            table["lead"] = table["smoothed"] - table["spectral"]
            table["worst seed"] = leads.min()
        print(f"\n{figure}\n{table.round(3).to_string()}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", nargs="+", choices=SETS, default=list(SETS))
    grids = ENTRANTS | TRIALS
    parser.add_argument("--entrants", nargs="+", choices=grids, default=list(ENTRANTS))
    parser.add_argument("--results", type=Path, help="a file of results to reuse and add to")
    datasets.add_data_option(parser)
    options = parser.parse_args()
    print(hardware())
    warnings.simplefilter("ignore", GceWarning)
    torch.optim.Adam([torch.zeros(1)])  # It imports much, and no entrant should be timed on that.
    kept = options.results
    results = json.loads(kept.read_text()) if kept and kept.exists() else []
    for chosen in options.sets:
        names = [build.__name__ for build in SETS[chosen]]
        for name, build in zip(names, SETS[chosen], strict=True):
            done = {row["entrant"] for row in results if row["task"] == name}
            if not (wanted := [entrant for entrant in options.entrants if entrant not in done]):
                continue
            task = build(options.data)
            samples = [Sample(task, seed) for seed in range(SEEDS)]
            for sample in samples:
                _ = sample.counts, sample.matrix  # Made here, so that no entrant is timed on them.
            for entrant in wanted:
                found = measure(samples, grids[entrant])
                results += [{"task": name, "entrant": entrant, **scores} for scores in found]
                if kept:
                    kept.write_text(json.dumps(results))
        print(f"\n== {chosen}")
        report(pd.DataFrame(results).query("task in @names and entrant in @options.entrants"))


if __name__ == "__main__":
    main()
