"""Counting with a label: settle what is to be summed, and sum it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gce_spark._counts.record import changed_between_passes
from gce_spark._features import labels
from gce_spark._features.cross_search import NARROW
from gce_spark._features.family import Request
from gce_spark._features.statistics.crosses import Sample, choose_crosses
from gce_spark._features.statistics.job import SumLabels
from gce_spark._features.statistics.kernel import NEW_CLASS, assign_nodes
from gce_spark._features.statistics.sums import LabelSums, TargetSpec
from gce_spark._values import names
from gce_spark._values.cells import pandas_cells
from gce_spark._values.hashing import FOLDS, folds_of, key_hashes, mix_hashes, row_hashes
from gce_spark._values.row_ids import content_hashes
from gce_spark._values.vocabulary import Doubles, Vocabulary

_SAMPLE_ROWS, _WIDE_SAMPLE_ROWS = 50_000, 20_000
_SUMMED_ROWS = 100_000  # Counts may be added up later, so theirs take the triples of this many.


def sum_labels(
    request: Request, vocabularies: Sequence[Vocabulary] | None, like: TargetSpec | None
) -> tuple[list[Vocabulary], LabelSums]:
    """`like` gives the crosses and the task."""
    frame, columns, settings = request.frame, request.columns, request.settings
    label, *fold_by = names.resolve([str(settings.label), *settings.fold_by], frame.columns)
    named = (
        labels.named_crosses(settings.groups, columns)
        if like is None
        else like.groups[len(columns) + 1 :]
    )
    wanted, rows = list(dict.fromkeys([*columns, label, *fold_by])), frame.rows
    if named is None and len(columns) > 2:
        size = _SAMPLE_ROWS if len(columns) <= NARROW else _WIDE_SAMPLE_ROWS
        drawn = frame.sample(wanted, size, 0)
    else:
        drawn = frame.head(wanted, labels.HEAD_ROWS)
    (cells,) = pandas_cells(drawn, [label])
    seen = set(cells.present_keys())
    task, known = settings.task, like.classes or () if like else ()
    if like:
        task = "regression" if like.classes is None else "classification"
    classes = labels.classes_of(seen, known, label, task)
    sample = _sample(drawn, columns, fold_by, labels.search_targets(cells, label, classes))
    automatic = named is None if like is None else like.automatic
    if named is None:
        named = choose_crosses(sample, rows if request.is_whole else max(rows, _SUMMED_ROWS))
        labels.announce_crosses(named, columns)
    groups = labels.all_crosses(len(columns), named)
    while True:  # Again if the sample lacked a class.
        classes, exact_folds = (
            labels.classes_of(seen, known, label, task),
            bool(like and like.exact_folds),
        )
        target_spec = TargetSpec(
            label, classes, tuple(fold_by), groups, settings.max_cells, automatic, exact_folds
        )
        expected = sum(sample.entries(g, rows, FOLDS * target_spec.slots) for g in groups[1:])
        reduced = request.with_ids.run(
            SumLabels(columns, target_spec, request.id_columns), expected
        )
        new = {
            str(key) for found in reduced.keys if found.column == NEW_CLASS for key in found.keys
        }
        if not new:
            break
        seen |= new
    found, sums = assign_nodes(reduced, columns, target_spec, settings.limits, vocabularies)
    if {int(sums.groups[0].rows.sum()), int(found[0].counts.sum())} != {rows}:
        raise changed_between_passes()
    return found, replace(sums, numbering=request.numbering)


def _sample(
    drawn: pd.DataFrame, columns: Sequence[str], fold_by: Sequence[str], targets: Doubles
) -> Sample:
    """In an order of its own, so that the choice does not depend on how the rows came."""
    cells = pandas_cells(drawn, columns)
    hashes = row_hashes(pandas_cells(drawn, fold_by) or cells)
    order = np.lexsort([*targets.T, content_hashes(columns, cells), hashes])
    hashes = hashes[order] if fold_by else mix_hashes([np.arange(len(order))])
    nodes = [pd.factorize(key_hashes(c.keys)[c.codes][order])[0].astype(np.int64) for c in cells]
    return Sample(nodes, targets[order], folds_of(hashes))
