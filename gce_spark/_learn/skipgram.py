"""The paper's two baselines, on gensim: rows as sentences, and random walks as sentences."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from gensim.models import Word2Vec
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord
from gce_spark._learn import training_io
from gce_spark._learn.graph.weights import build_graph
from gce_spark._learn.training_io import TrainingInput, TrainingResult, nodes_of
from gce_spark._options.groups import Training

_SENTENCES_AT_ONCE = 50_000
_WALK_WINDOW = 5
_CELLS_TO_SEE = 10_000_000  # Small tables get more epochs.
_SMALL_TABLE_CELLS = 100_000  # And all of their cells: frequent values are not thinned out.

Chunks = Callable[[], Iterator[NDArray[Any]]]


def word2vec(inputs: TrainingInput) -> TrainingResult:
    counts, settings = inputs.counts, inputs.settings
    nodes = nodes_of(inputs.rows, counts.vocabularies)
    sentences = nodes[np.lexsort(nodes.T)] + counts.offsets[:-1]  # Whatever order they came in.
    np.random.default_rng(settings.seed).shuffle(sentences)
    epochs = settings.epochs or min(50, max(5, round(_CELLS_TO_SEE / sentences.size)))

    def chunks() -> Iterator[NDArray[Any]]:
        for start in range(0, len(sentences), _SENTENCES_AT_ONCE):
            yield sentences[start : start + _SENTENCES_AT_ONCE]

    # Column order means nothing, so the window is the whole row and is never shrunk.
    window = {"window": nodes.shape[1], "shrink_windows": False}
    thinning = 1e-3 if sentences.size > _SMALL_TABLE_CELLS else 0
    return _learn(counts, chunks, settings, sample=thinning, epochs=epochs, **window)


def node2vec(inputs: TrainingInput) -> TrainingResult:
    """Walks on the row-normalised graph, with p = q = 1 as in the paper.

    With those a step depends on the current node alone, so all walkers can step at once.
    """
    counts, settings = inputs.counts, inputs.settings
    matrix = build_graph(counts, "row", diagonal=0).matrix
    first, last = matrix.indptr[:-1], matrix.indptr[1:] - 1
    cumulative = np.append(0, np.cumsum(matrix.data, dtype=np.float64))

    def step(at: NDArray[Any], draws: NDArray[Any]) -> NDArray[Any]:
        edge = np.searchsorted(cumulative, cumulative[first[at]] + draws, side="right") - 1
        stuck = last[at] < first[at]  # Pruning can leave a node without edges.
        return np.where(stuck, at, matrix.indices[np.clip(edge, 0, last[at].clip(0))])

    def chunks() -> Iterator[NDArray[Any]]:
        random = np.random.default_rng(settings.seed)
        for _ in range(settings.walks):
            order = random.permutation(len(first))
            for start in range(0, len(order), _SENTENCES_AT_ONCE):
                walk = [order[start : start + _SENTENCES_AT_ONCE]]
                while len(walk) < settings.walk_length:
                    walk.append(step(walk[-1], random.random(len(walk[0]))))
                yield np.column_stack(walk)

    return _learn(counts, chunks, settings, window=_WALK_WINDOW, epochs=settings.epochs or 1)


@dataclass(frozen=True)
class _Corpus:
    """gensim reads its sentences several times; they are made anew, never all held."""

    chunks: Chunks
    words: NDArray[np.object_]

    def __iter__(self) -> Iterator[list[str]]:
        for chunk in self.chunks():
            yield from self.words[chunk].tolist()


def _learn(
    counts: CountsRecord, chunks: Chunks, settings: Training, **options: Any
) -> TrainingResult:
    words = np.array([str(node) for node in range(counts.offsets[-1])], object)
    dims = settings.dims_of(counts.columns)
    network = Word2Vec(
        _Corpus(chunks, words),
        vector_size=max(dims),
        alpha=settings.learning_rate or 0.025,
        sg=1,
        min_count=1,
        workers=1,  # More would make the result depend on thread timing.
        seed=settings.seed,
        **options,
    )
    tables = np.split(network.wv[words.tolist()], counts.offsets[1:-1])
    matrices = []
    for table, vocabulary, dim in zip(tables, counts.vocabularies, dims, strict=True):
        width = training_io.width_of(vocabulary, dim)
        matrix = table if width == table.shape[1] else training_io.principal(table, width)
        matrices.append(training_io.with_fallback(matrix, vocabulary))
    return TrainingResult(matrices, {"device": "cpu", "epochs": options["epochs"]})
