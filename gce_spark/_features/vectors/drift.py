"""Whether values still occur with the partners that their model learned.

A model keeps the edges of about a thousand landmark values. For one of those and one other column,
let m be the mean vector of its partners there, less that of the whole column. Then

    held = Σ w·⟨m_then, m_now⟩  ÷  Σ w·(‖m_then‖² − what chance gives)

is 1 if the old partners predict the new ones as well as ever, and 0 if they say nothing of them.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
from numpy.typing import NDArray

from gce_spark._counts.pairs import concatenate
from gce_spark._counts.record import CountsRecord
from gce_spark._features.family import LISTED, ValueRef, ValueTable
from gce_spark._features.vectors.serving import matrices_of
from gce_spark._learn.sketch import EDGES_EACH, prominent_nodes
from gce_spark._learn.training_io import Floats
from gce_spark._model.record import ModelRecord
from gce_spark._values.vocabulary import Doubles, Ints, nodes_in

_WELL_SEEN = 10  # The vector of a rarer value says little but whom it has met.
_WHOLE = 0.95
_MOST_WEIGHT = 200
_SURE = 5  # standard errors
_TIED = 0.1


class Evidence(NamedTuple):
    """Each is [columns, columns], and symmetric."""

    held: Doubles
    signal: Doubles
    variance: Doubles  # of their difference, by chance

    def scores(self, among: Sequence[int]) -> tuple[Doubles, Doubles]:
        """Each column's share that holds, NaN if there was none to hold, and its standard error."""
        held, signal, variance = (part[:, among].sum(axis=1) for part in self)
        signal = np.where(signal > _SURE * np.sqrt(variance), signal, np.nan)
        return (held / signal).clip(0, 1), np.sqrt(variance) / signal

    def broken(self, least: float) -> set[int]:
        """A broken column lowers its partners' scores too, so the worst are set aside in turn."""
        left, found = list(range(len(self.held))), set[int]()
        while True:
            scores, errors = self.scores(left)
            low = [at for at in left if scores[at] < min(least, 1 - _SURE * errors[at])]
            if not low:
                return found
            found |= {at for at in low if scores[at] <= scores[low].min() + _TIED}
            left = [at for at in left if at not in found]


class Landmarks(NamedTuple):
    """The values that the evidence is summed over."""

    nodes: Ints
    held: Doubles  # [landmarks, columns]
    signal: Doubles
    then: sp.csc_matrix  # [landmarks, nodes]
    now: sp.csc_matrix
    is_partner: NDArray[np.bool_]  # for each node, whether the edges to it are compared


def compare_cooccurrence(
    model: ModelRecord, counts: CountsRecord
) -> tuple[Evidence, Landmarks | None]:
    size = len(model.columns)
    found = np.zeros((3, size, size))
    if not model.edges.size:
        return Evidence(*found), None
    landmarks, place = np.unique(model.edges.first, return_inverse=True)
    shape = (len(landmarks), int(model.offsets[-1]))
    then = sp.csc_matrix((model.edges.counts.astype(float), (place, model.edges.second)), shape)
    now, seen = _edges_now(model, counts, landmarks)
    own = np.searchsorted(model.offsets, landmarks, side="right") - 1
    usual = np.concatenate([v.counts * (np.arange(len(v)) < v.rare) for v in model.vocabularies])
    was = np.concatenate([v.counts for v in model.vocabularies])[landmarks]
    partners = usual * (usual >= _WELL_SEEN)
    # Only edges that were kept whatever their count are a fair sample.
    is_whole = np.bincount(place) < EDGES_EACH
    if counts.basket_spec:
        prominent = np.intersect1d(prominent_nodes(model.vocabularies), landmarks)
        partners, is_whole = (
            partners * np.isin(np.arange(shape[1]), prominent),
            np.isin(landmarks, prominent),
        )
    fitted = was * model.info["rows"] / max(v.counts.sum() for v in model.vocabularies)
    terms = np.zeros((3, len(landmarks), size))
    for at, matrix in enumerate(matrices_of(model)):
        span = slice(*model.offsets[at : at + 2])
        if np.count_nonzero(partners[span]) > 1:
            edges = then[:, span]
            # Each of a landmark's plain rows has one partner here, so it shows if any were cut.
            is_uncut = (edges @ np.ones(edges.shape[1]) >= _WHOLE * fitted) & (
                not counts.basket_spec
            )
            parts = _terms(matrix[:-1], partners[span], (edges, was), (now[:, span], seen))
            terms[:, :, at] = np.array(parts) * (is_whole | is_uncut)
            found[:, :, at] = [np.bincount(own, term, size) for term in terms[:, :, at]]
    return (
        Evidence(*(found + found.transpose(0, 2, 1))),
        Landmarks(landmarks, terms[0], terms[1], then, now, partners > 0),
    )


def _edges_now(
    model: ModelRecord, counts: CountsRecord, landmarks: Ints
) -> tuple[sp.csc_matrix, Doubles | Ints]:
    """The landmarks' new edges to the model's nodes, and their own new counts."""
    total, columns = (
        int(model.offsets[-1]),
        zip(model.vocabularies, counts.vocabularies, strict=True),
    )
    node = np.concatenate(
        [
            np.where((found := nodes_in(old, new)) < len(old), found + model.offsets[at], total)
            for at, (old, new) in enumerate(columns)
        ]
    )
    place = np.full(total + 1, -1)
    place[landmarks] = np.arange(len(landmarks))
    pairs, row = counts.pairs, place[node]
    edges = concatenate(
        [pairs.take(row[pairs.first] >= 0), pairs.take(row[pairs.second] >= 0).flip()]
    )
    now = sp.csc_matrix(
        (edges.counts / counts.scale, (row[edges.first], node[edges.second])),
        (len(landmarks), total + 1),
    )
    return now, np.bincount(node, counts.node_counts, total + 1)[landmarks]


def _terms(
    vectors: Floats, usual: Ints, *times: tuple[sp.csc_matrix, Doubles | Ints]
) -> tuple[Doubles, Doubles, Doubles]:
    """Each landmark's part of `Evidence` in one column, whose partners have these counts."""
    vectors = (vectors - np.average(vectors, axis=0, weights=usual)) * (usual > 0)[:, None]
    spread = (vectors.T * usual) @ vectors / usual.sum()
    total = np.trace(spread) or 1.0
    vectors, spread = vectors / total**0.5, spread / total
    means, noises, has_both = [], [], True
    for edges, own in times:
        met = edges @ (usual > 0)
        means.append(edges @ vectors / met.clip(1e-9)[:, None])
        noises.append(1 / np.minimum(met, own).clip(1))  # A basket's members are one witness.
        has_both = has_both & (met > 0)
    (then, now), noise = means, noises[0] + noises[1]
    weight = has_both * np.minimum(1 / noise, _MOST_WEIGHT)
    return (
        weight * (then * now).sum(axis=1),
        weight * (np.square(then).sum(axis=1) - noises[0]),
        weight**2
        * noise
        * (((then @ spread) * then).sum(axis=1) + noises[0] * np.square(spread).sum()),
    )


def list_broken_values(model: ModelRecord, landmarks: Landmarks, column: int) -> ValueTable:
    start, stop = model.offsets[column : column + 2]
    lost, signal = landmarks.signal - landmarks.held, landmarks.signal.sum(axis=1)
    loss = lost.sum(axis=1)
    is_own = (start <= landmarks.nodes) & (landmarks.nodes < stop)
    own = np.flatnonzero(is_own & (loss > 0) & (signal > 0))
    rows = []
    for at in own[np.argsort(-loss[own], kind="stable")[:LISTED]].tolist():
        other = int(lost[at].argmax())
        span = slice(*model.offsets[other : other + 2])
        then, now = (
            edges[at, span].toarray()[0] * landmarks.is_partner[span]
            for edges in (landmarks.then, landmarks.now)
        )
        then, now = then / then.sum(), now / now.sum()
        partner = int((then - now).argmax())
        rows.append(
            (
                ValueRef(model.vocabularies[column], int(landmarks.nodes[at] - start)),
                f"{max(0, 1 - loss[at] / signal[at]):.0%}",
                ValueRef(model.vocabularies[other], partner),
                f"{then[partner]:.1%}",
                f"{now[partner]:.1%}",
            )
        )
    return ValueTable(
        column,
        "Values whose co-occurrences broke",
        ("value", "holds", "lost partner", "then", "now"),
        rows,
        "How much of each value's pattern holds, and the partner whose share of its "
        "co-occurrences fell most.",
    )
