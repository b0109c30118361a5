"""Count more rows into a model: into its values' counts, and those of values without a vector."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from gce_spark._counts.pairs import Pairs, concatenate, strongest, sum_pairs
from gce_spark._model.record import NOTHING_PENDING, Pending
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import REMEMBERED, Ints, Vocabulary

_MOST_EDGES = 2_000_000  # of all waiting values together
_EDGES_EACH = 256


@dataclass(frozen=True)
class ColumnGrowth:
    """One column of the new rows, beside the model's."""

    old: Vocabulary
    seen: Vocabulary
    pending: Pending
    known: Ints  # for each node that was seen, the model's node of its own, or -1
    pending_at: Ints  # for each value that was seen, its place in the pending values, or -1
    earlier: Ints  # and its count there
    adds: bool  # False if these rows have been counted before

    @property
    def totals(self) -> Ints:
        now = self.seen.counts[: len(self.earlier)]
        return now + self.earlier if self.adds else np.maximum(now, self.earlier)

    def frequent(self, min_count: int) -> Ints:
        """The values that have no vector, and have now been seen often enough."""
        return np.flatnonzero((self.known[: len(self.pending_at)] < 0) & (self.totals >= min_count))

    def earlier_edges(self) -> Pairs:
        """From the values that were seen to the nodes that they met while they were pending."""
        again, edges = np.flatnonzero(self.pending_at >= 0), self.pending.edges
        place = np.full(len(self.pending.values), -1)
        place[self.pending_at[again]] = again
        return _from(place, edges)

    def grown(self, fresh: Ints) -> Vocabulary:
        """With nodes for `fresh`, and every count brought up to date."""
        old, counts = self.old, np.append(self.old.counts, 0)  # The last is of cells with no node.
        if self.adds:
            nodes = np.where(self.known < 0, old.rare, self.known)
            nodes[fresh] = len(old)
            if self.seen.has_missing:
                nodes[self.seen.missing] = old.missing
            np.add.at(counts, nodes, self.seen.counts)
        counts[old.rare] = max(1, counts[old.rare] - self.earlier[fresh].sum())
        current = replace(old, counts=counts[:-1])
        return current.with_values(self.seen.values.take(fresh), self.totals[fresh])

    def still_pending(self, fresh: Ints, edges: Pairs) -> Pending:
        """The pending values after these rows. `edges` start at the nodes that were seen."""
        is_left = self.known[: len(self.pending_at)] < 0
        is_left[fresh] = False
        new = np.flatnonzero(is_left & self.adds)
        gone = self.pending_at[np.append(new, fresh)]
        old = np.setdiff1d(np.arange(len(self.pending.values)), gone)
        new, old = new[:REMEMBERED], old[: max(0, REMEMBERED - len(new))]
        from_seen, from_old = np.full(len(self.seen), -1), np.full(len(self.pending.values), -1)
        from_seen[new], from_old[old] = np.arange(len(new)), len(new) + np.arange(len(old))
        return Pending(
            pa.concat_arrays([self.seen.values.take(new), self.pending.values.take(old)]),
            np.append(self.totals[new], self.pending.counts[old]),
            concatenate([_from(from_seen, edges), _from(from_old, self.pending.edges)]),
        )


def column_growth(
    old: Vocabulary, seen: Vocabulary, pending: Pending = NOTHING_PENDING, *, adds: bool
) -> ColumnGrowth:
    found = old.find(as_list(seen.keys[: seen.rare]))
    known = np.append(np.where(found < old.rare, found, -1), [-1] * seen.has_rare).astype(np.int64)
    pending_at = pc.index_in(seen.values, pending.values).fill_null(-1).to_numpy().astype(np.int64)
    return ColumnGrowth(
        old, seen, pending, known, pending_at, np.append(pending.counts, 0)[pending_at], adds
    )


def bound_pending(columns: Sequence[Pending], moved: Ints) -> tuple[Pending, ...]:
    """With each value's strongest edges alone, and the model's nodes renumbered by `moved`."""
    waiting = sum(len(pending.values) for pending in columns)
    most = int(np.clip(_MOST_EDGES // max(waiting, 1), 1, _EDGES_EACH))
    return tuple(
        b._replace(edges=strongest(sum_pairs([Pairs.of(e.first, moved[e.second], e.counts)]), most))
        for b in columns
        for e in [b.edges]
    )


def _from(place: Ints, edges: Pairs) -> Pairs:
    """The edges whose first node has a place, under that number."""
    edges = edges.take(place[edges.first] >= 0)
    return Pairs.of(place[edges.first], edges.second, edges.counts)
