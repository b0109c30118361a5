"""What every method is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from gce_spark._counts.record import CountsRecord
from gce_spark._host.progress import Update
from gce_spark._options.calls import ForFit
from gce_spark._values.cells import pandas_cells
from gce_spark._values.row_ids import Numbering
from gce_spark._values.vocabulary import Ints, Vocabulary

Floats = NDArray[np.floating[Any]]


class Start(NamedTuple):
    """The model whose vectors a method begins with."""

    id: str
    vectors_of: Callable[[str], tuple[Vocabulary, Floats]]


@dataclass(frozen=True)
class TrainingInput:
    counts: CountsRecord
    settings: ForFit
    update: Update = lambda done, total: None
    rows: pd.DataFrame = None  # those that were counted, for a method that learns from rows
    folds: Ints | None = None  # of those rows, for a method that learns from their labels
    numbering: Numbering | None = None  # which gave them those
    start: Start | None = None
    parts: Sequence[CountsRecord] = ()  # that the counts are the sum of, if they were given so


@dataclass(frozen=True)
class TrainingResult:
    matrices: Sequence[Floats]  # for each column: a row for each node, then the fallback
    record: dict[str, Any] = field(default_factory=dict)
    super_nodes: NDArray[np.int32] | None = None
    settings: dict[str, Any] = field(default_factory=dict)  # to record beside the usual ones
    out_of_fold: Sequence[Sequence[Floats]] = ()  # for each fold, the matrices without its labels


def nodes_of(rows: pd.DataFrame, vocabularies: Sequence[Vocabulary]) -> NDArray[np.int32]:
    """[rows, columns], numbered within each column."""
    nodes = np.empty((len(rows), len(vocabularies)), np.int32)
    for at, cells in enumerate(pandas_cells(rows, [v.name for v in vocabularies])):
        nodes[:, at] = vocabularies[at].nodes(cells)
    return nodes
