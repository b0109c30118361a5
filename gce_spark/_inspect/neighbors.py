"""Every value's neighbours: the nearest by cosine, or those that occur with it."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.pairs import concatenate, run_starts
from gce_spark._counts.record import CountsRecord
from gce_spark._features.vectors.serving import vectors_of
from gce_spark._host.environment import require
from gce_spark._host.messages import Update, say
from gce_spark._model.block import Matrix, unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import NeighborSearch
from gce_spark._values import names
from gce_spark._values.value_names import ValueNames
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import SettingsError

MOST_EXACT = 200_000
_SCORES_AT_ONCE = 8_000_000
_RECALL, _PROBES = 0.965, 1_000
_QUERIES_AT_ONCE = 20_000


class Nearest(NamedTuple):
    nodes: NDArray[Any]  # [queries, k], best first
    scores: Matrix


def similar(model: ModelRecord, column: str, settings: NeighborSearch, update: Update) -> pa.Table:
    vocabulary, matrix = vectors_of(model, column)
    kept = _frequent(vocabulary, settings)
    kept = kept[matrix[kept].any(axis=1)]  # A vector of zeros is near to none.
    vectors, k = unit_rows(matrix[kept]), max(0, min(settings.k, len(kept) - 1))
    if not k:
        return _table(vocabulary, kept[:0], kept[:0], np.zeros(0))
    if settings.search == "exact" or (settings.search == "auto" and len(kept) <= MOST_EXACT):
        found = exact_knn(vectors, np.arange(len(kept)), k, update)
    else:
        found = approximate_knn(vectors, k, update)
    real = found.nodes.ravel() >= 0
    return _table(
        vocabulary,
        kept.repeat(k)[real],
        kept[found.nodes.ravel()[real]],
        found.scores.ravel()[real],
    )


def together(counts: CountsRecord, column: str, settings: NeighborSearch) -> pa.Table:
    at = names.position(column, counts.columns)
    vocabulary, start = counts.vocabularies[at], counts.offsets[at]
    if not (
        counts.has_pairs
        and counts.basket_spec
        and (counts.basket_spec.group_by or vocabulary.is_bag)
    ):
        raise SettingsError(
            f"In these counts no two values of {column!r} ever occur together. Count with "
            "--group-by, such as a basket's id."
        )
    wanted = np.zeros(counts.offsets[-1], bool)
    wanted[start + _frequent(vocabulary, settings)] = True
    pairs = counts.pairs.take(counts.pairs.counts >= (settings.min_together or 0) * counts.scale)
    pairs = pairs.take(wanted[pairs.first] & wanted[pairs.second])
    pairs = concatenate([pairs, pairs.flip()])
    own = counts.node_counts.astype(np.float64)
    count = pairs.counts.astype(np.int64) if counts.scale == 1 else pairs.counts / counts.scale
    lift = count * float(counts.units) / (own[pairs.first] * own[pairs.second])
    if settings.rank_by == "lift":
        order = _rank(pairs.first, [-lift], settings.k)
    else:  # For one value, confidence is count over a constant. Ties go to the more frequent.
        order = _rank(pairs.first, [-own[pairs.second], -count], settings.k)
    first, second = pairs.first[order], pairs.second[order]
    measures = {"count": count[order], "confidence": count[order] / own[first], "lift": lift[order]}
    table = _table(vocabulary, first - start, second - start, measures[settings.rank_by])
    for name, measure in measures.items():
        table = table.append_column(name, pa.array(measure))
    return table


def add_names(table: pa.Table, column: str, value_names: ValueNames) -> pa.Table:
    """Last, since a table is known as one of neighbours by its first columns."""
    for side in ("value", "neighbor"):
        keys = table[side].combine_chunks().dictionary_encode()
        found = pa.array(value_names.find(column, keys.dictionary), pa.large_string())
        table = table.append_column(f"{side}_label", found.take(keys.indices))
    return table


def exact_knn(vectors: Matrix, queries: NDArray[Any], k: int, update: Update) -> Nearest:
    """The k best scores lie in the k stripes with the best maxima, so few need sorting."""
    size = len(vectors)
    stripes = min(size, max(4 * k, int((size * k) ** 0.5)))
    depth = -(-size // stripes)
    step = max(1, _SCORES_AT_ONCE // size)
    scores = np.full((min(step, len(queries)), depth * stripes), -np.inf, np.float32)
    found = Nearest(np.empty((len(queries), k), np.int64), np.empty((len(queries), k), np.float32))
    for start in range(0, len(queries), step):
        asked = queries[start : start + step]
        block, rows = scores[: len(asked)], np.arange(len(asked))[:, None]
        np.matmul(vectors[asked], vectors.T, out=block[:, :size])
        block[rows[:, 0], asked] = -np.inf
        best = block.reshape(len(asked), depth, stripes).max(axis=1).argpartition(-k)[:, -k:]
        near = (np.arange(depth)[:, None] * stripes + np.sort(best)[:, None, :]).reshape(
            len(asked), -1
        )
        near = near[rows, np.sort(block[rows, near].argpartition(-k)[:, -k:])]
        near = near[rows, np.argsort(-block[rows, near], kind="stable")]
        found.nodes[start : start + step], found.scores[start : start + step] = (
            near,
            block[rows, near],
        )
        update(start + len(asked), len(queries))
    return found


def approximate_knn(vectors: Matrix, k: int, update: Update) -> Nearest:
    """Through faiss's HNSW, searched as widely as it takes to match exact search on a sample."""
    require("faiss", "neighbors", f"Searching {len(vectors):,} values through an index")
    import faiss

    size = len(vectors)
    index = faiss.IndexHNSWFlat(vectors.shape[1], 16, faiss.METRIC_INNER_PRODUCT)
    index.hnsw.efConstruction = 60
    for start in range(0, size, 5 * _QUERIES_AT_ONCE):
        index.add(vectors[start : start + 5 * _QUERIES_AT_ONCE])
        update(index.ntotal, 2 * size)

    def search(queries: NDArray[Any]) -> Nearest:
        scores, nodes = index.search(vectors[queries], k + 1)
        others = np.argsort(nodes == queries[:, None], axis=1, kind="stable")[:, :k]
        return Nearest(*(np.take_along_axis(part, others, axis=1) for part in (nodes, scores)))

    probes = np.random.default_rng(0).permutation(size)[:_PROBES]
    worst = exact_knn(vectors, probes, k, lambda *_: None).scores[:, -1:]
    for width in np.geomspace(max(16, k + 1), max(2_048, 8 * k), 15).astype(int).tolist():
        index.hnsw.efSearch = width
        recall = np.mean(search(probes).scores >= worst - 1e-6)
        if recall >= _RECALL:
            break
    say(f"The index finds {recall:.1%} of the exact neighbours of {len(probes):,} sampled values.")
    parts = []
    for start in range(0, size, _QUERIES_AT_ONCE):
        parts.append(search(np.arange(start, min(start + _QUERIES_AT_ONCE, size))))
        update(size + start, 2 * size)
    return Nearest(*map(np.concatenate, zip(*parts, strict=True)))


def _frequent(vocabulary: Vocabulary, settings: NeighborSearch) -> NDArray[np.intp]:
    return np.flatnonzero(vocabulary.counts[: len(vocabulary.values)] >= settings.min_count)


def _ranks(values: NDArray[Any]) -> NDArray[np.int64]:
    starts = run_starts(values)
    return np.arange(len(values)) - starts.repeat(np.diff(starts, append=len(values)))


def _rank(nodes: NDArray[Any], keys: list[NDArray[Any]], k: int) -> NDArray[np.intp]:
    """Each node's first k, by the last of the keys and then by the others."""
    order = np.lexsort([*keys, nodes])
    return order[_ranks(nodes[order]) < k]


def _table(
    vocabulary: Vocabulary, nodes: NDArray[Any], others: NDArray[Any], scores: NDArray[Any]
) -> pa.Table:
    value, neighbor = (vocabulary.values.take(which) for which in (nodes, others))
    ranks = (_ranks(nodes) + 1).astype(np.int32)
    return pa.table(
        {"value": value, "rank": ranks, "neighbor": neighbor, "score": scores.astype(np.float64)}
    )
