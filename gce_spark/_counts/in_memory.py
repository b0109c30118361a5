"""Count a table that is in memory."""

from __future__ import annotations

from collections.abc import Sequence

from gce_spark._counts.kernel import BLOCK_CELLS, count_pairs
from gce_spark._counts.label_kernel import Labelled, Reduced, Reducer, Tally
from gce_spark._counts.label_sums import Supervision
from gce_spark._counts.pairs import Accumulator, Pairs, pruned
from gce_spark._counts.record import no_rows
from gce_spark._values.cells import Cells
from gce_spark._values.vocabulary import Limits, Vocabulary, check_size, offsets_of, vocabulary_of

_LABELLED_ROWS = 2_000_000


def count_cells(
    columns: Sequence[str], cells: Sequence[Cells], limits: Limits
) -> tuple[list[Vocabulary], Pairs]:
    rows = len(cells[0].codes)
    if not rows:
        raise no_rows()
    vocabularies = [
        vocabulary_of(name, column, limits) for name, column in zip(columns, cells, strict=True)
    ]
    offsets = offsets_of(vocabularies)
    check_size(offsets[-1])
    nodes = [v.nodes(column, v.rare) for v, column in zip(vocabularies, cells, strict=True)]
    total, step = Accumulator(), BLOCK_CELLS // len(columns)
    for start in range(0, rows, step):
        for pairs in count_pairs([column[start : start + step] for column in nodes], offsets):
            total.add(pairs)
    return vocabularies, pruned(total.total(), vocabularies, limits.max_pairs)


def sum_labels(columns: Sequence[str], rows: Labelled, supervision: Supervision) -> Reduced:
    def part(cells: Cells, chosen: slice) -> Cells:
        return Cells(cells.codes[chosen], cells.keys)

    tally, reducer = Tally(columns, supervision), Reducer(supervision)
    for start in range(0, len(rows.columns[0].codes), _LABELLED_ROWS):
        chosen = slice(start, start + _LABELLED_ROWS)
        labels = rows.labels
        some = Labelled(
            [part(cells, chosen) for cells in rows.columns],
            part(labels, chosen) if isinstance(labels, Cells) else labels[chosen],
            [part(cells, chosen) for cells in rows.fold_by],
        )
        for found in tally.add(some):
            reducer.add(found)
    for found in tally.flush():
        reducer.add(found)
    return reducer.total(supervision.budget)
