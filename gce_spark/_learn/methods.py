"""Every method ends here, in the same kind of Model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._core.cells import cells_of
from gce_spark._core.counts import Counts
from gce_spark._core.extras import require
from gce_spark._core.model import Model
from gce_spark._core.vocabulary import Vocabulary
from gce_spark._learn.graph_methods import learn_graph
from gce_spark._learn.outputs import Learned, padded
from gce_spark._learn.sketch import sketch
from gce_spark._learn.targets import numbers_of, target_of
from gce_spark._progress import Update
from gce_spark._settings import Counting, Training
from gce_spark.errors import InputError

# A value seen once or twice would learn its rows' labels, and leak them to the next model.
_SUPERVISED_MIN_COUNT = 5


def check_installed(settings: Training) -> None:
    """Fail before any counting if the method cannot run here."""
    if settings.method in ("diffpool", "entity"):
        require("torch", "train", f"Method {settings.method} (unlike spectral)")
        from gce_spark._learn.operators import pick_device

        pick_device(settings.device)
    elif settings.method != "spectral":
        require("gensim", settings.method, f"Method {settings.method}")


def min_count(counting: Counting, settings: Training) -> int:
    return counting.min_count or (_SUPERVISED_MIN_COUNT if settings.method == "entity" else 1)


def from_counts(counts: Counts, settings: Training, update: Update) -> Model:
    _check_varied(counts)
    if settings.method == "node2vec":
        from gce_spark._learn.skipgram import node2vec

        return _assemble(counts, node2vec(counts, settings), settings)
    return _assemble(counts, learn_graph(counts, settings, update), settings)


def from_rows(
    counts: Counts,
    rows: pd.DataFrame,
    counting: Counting,
    settings: Training,
    start: Model | None,
    update: Update,
) -> Model:
    """`counts` are those of `rows`."""
    nodes = nodes_of(rows, counts._vocabularies)
    if settings.method == "word2vec":
        from gce_spark._learn.skipgram import word2vec

        _check_varied(counts)
        return _assemble(counts, word2vec(counts, nodes, settings), settings)
    from gce_spark._learn.entity import train_entity

    target = target_of(rows, str(counting.label), settings.task)
    numbers = numbers_of(rows, counting.numeric)
    entity = train_entity(
        counts._vocabularies, nodes, numbers, target, settings, start=start, update=update
    )
    supervision = {
        "label": counting.label,
        "numeric": counting.numeric,
        "start": start and start.id,
    }
    return _assemble(counts, Learned(entity.matrices(), entity.record), settings, **supervision)


def nodes_of(rows: pd.DataFrame, vocabularies: Sequence[Vocabulary]) -> NDArray[np.int32]:
    """[rows, columns], numbered within each column."""
    nodes = np.empty((len(rows), len(vocabularies)), np.int32)
    for at, cells in enumerate(cells_of(rows, [v.name for v in vocabularies])):
        nodes[:, at] = vocabularies[at].nodes(cells)
    return nodes


def _check_varied(counts: Counts) -> None:
    if max(counts.sizes.values()) == 1:
        raise InputError(
            "Every column is constant, so there is nothing to learn. Choose other columns, "
            "or lower min_count if it has made every value rare."
        )


def _assemble(counts: Counts, learned: Learned, settings: Training, **more: Any) -> Model:
    matrices = list(learned.matrices)
    if settings.pad:
        matrices = list(map(padded, matrices, settings.dims(counts.columns)))
    info = {
        "settings": {**counts.info["settings"], **settings.model_dump(), **more},
        "source": counts.info["source"],
        "rows": counts.rows,
        "pairs": counts.n_pairs,
        "dropped_share": counts.dropped_share,
        "training": learned.record,
    }
    return Model(counts._vocabularies, matrices, info, groups=learned.groups, edges=sketch(counts))
