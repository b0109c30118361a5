"""The small part of the graph that a model keeps, for `inspect`, `extend` and `drift`."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gce_spark._counts.pairs import Pairs, concatenate, run_starts, strongest, sum_pairs
from gce_spark._counts.record import CountsRecord
from gce_spark._values.vocabulary import Ints, Vocabulary, offsets_of

_PROMINENT = 80
_LANDMARKS = 1_024
EDGES_EACH = 256


def prominent_nodes(vocabularies: Sequence[Vocabulary]) -> Ints:
    """The most frequent nodes, the columns taking turns. The heat map shows these."""
    offsets = offsets_of(vocabularies)
    tops = [np.argsort(-v.counts, kind="stable")[:_PROMINENT] for v in vocabularies]
    turns = np.concatenate([np.arange(len(top)) for top in tops])
    nodes = np.concatenate([start + top for start, top in zip(offsets, tops, strict=False)])
    return np.sort(nodes[np.argsort(turns, kind="stable")[:_PROMINENT]])


def sketch(counts: CountsRecord) -> Pairs:
    """Directed edges: all among the prominent nodes, and the strongest of each landmark.

    Landmarks are spread over each column's ranks. They stand in for old values when `extend`
    is given rows that hold too few of those.
    """
    vocabularies, offsets, pairs = counts.vocabularies, counts.offsets, counts.pairs
    prominent = np.zeros(offsets[-1], bool)
    prominent[prominent_nodes(vocabularies)] = True
    landmark = prominent.copy()
    for start, vocabulary in zip(offsets, vocabularies, strict=False):
        spread = np.linspace(0, len(vocabulary) - 1, max(2, _LANDMARKS // len(vocabularies)))
        landmark[start + spread.astype(np.int64)] = True
    outgoing = sum_pairs(
        [pairs.take(landmark[pairs.first]), pairs.take(landmark[pairs.second]).flip()]
    )
    among = outgoing.take(prominent[outgoing.first] & prominent[outgoing.second])
    both = concatenate([among, strongest(outgoing, EDGES_EACH)])
    both = both.take(np.argsort(both.codes))
    both = both.take(run_starts(both.codes))
    return Pairs(both.codes, -(-both.counts // counts.scale))  # Whole occurrences, rounded up.
