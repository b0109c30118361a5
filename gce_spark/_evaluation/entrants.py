"""The encoders under comparison. Each is fitted on a fold's training rows alone."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import scipy.sparse as sp
from numpy.typing import NDArray
from sklearn.model_selection import KFold
from sklearn.preprocessing import TargetEncoder

from gce_spark._counts.in_memory import count_cells
from gce_spark._counts.record import CountsRecord
from gce_spark._learn.labels import Labels
from gce_spark._learn.learning import learn
from gce_spark._learn.lesson import Lesson, nodes_of
from gce_spark._learn.outputs import width_of
from gce_spark._options.calls import ForFit
from gce_spark._values.cells import pandas_cells
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Limits, Vocabulary, offsets_of, vocabulary_of

Features = tuple[Any, Any]  # of the training rows and of the test rows; dense or sparse

NATIVE = "native"


@dataclass(frozen=True)
class Fold:
    train: pd.DataFrame
    test: pd.DataFrame
    labels: Labels  # of the training rows
    columns: Sequence[str]
    limits: Limits
    seed: int

    @cached_property
    def vocabularies(self) -> list[Vocabulary]:
        columns = zip(self.columns, pandas_cells(self.train, self.columns), strict=True)
        return [vocabulary_of(*column, self.limits) for column in columns]

    @cached_property
    def nodes(self) -> tuple[NDArray[np.int32], ...]:
        return tuple(nodes_of(rows, self.vocabularies) for rows in (self.train, self.test))

    def gather(self, tables: Sequence[NDArray[Any]]) -> Features:
        """Each table has a row for each node, and then one for unseen values."""
        train, test = (
            np.hstack([table[column] for table, column in zip(tables, nodes.T, strict=True)])
            for nodes in self.nodes
        )
        return train, test


@dataclass(frozen=True)
class Entrant:
    name: str
    role: str  # method, control or baseline
    encode: Callable[[Fold], Features]
    control: str | None = None


def entrants(candidates: Sequence[ForFit], sweep: bool) -> list[Entrant]:
    def named(name: str, settings: ForFit) -> str:
        return f"{name} (dim {settings.dim})" if sweep else name

    controls = {named("random", settings): settings for settings in candidates}
    return [
        *(
            Entrant(named(s.method, s), "method", partial(_method, s), named("random", s))
            for s in candidates
        ),
        *(Entrant(name, "control", partial(_random, s)) for name, s in controls.items()),
        Entrant("one-hot", "baseline", _one_hot),
        Entrant("label", "baseline", _label),
        Entrant("target", "baseline", _target),
        Entrant(NATIVE, "baseline", _native),
    ]


def _method(settings: ForFit, fold: Fold) -> Features:
    train, test = (pandas_cells(rows, fold.columns) for rows in (fold.train, fold.test))
    vocabularies, pairs = count_cells(fold.columns, train, settings.limits)
    counts = CountsRecord(tuple(vocabularies), pairs, {"settings": {}, "source": None})
    # The task was decided on all rows; a fold must not decide otherwise.
    task = "classification" if fold.labels.classes else "regression"
    lookup = learn(
        Lesson(counts, settings.model_copy(update={"task": task}), rows=fold.train)
    ).lookup
    return lookup.encode(train), lookup.encode(test)


def _random(settings: ForFit, fold: Fold) -> Features:
    """Vectors as wide as the method's that know nothing but which value is which."""
    random, tables = np.random.default_rng(fold.seed), []
    for vocabulary, dim in zip(fold.vocabularies, settings.dims_of(fold.columns), strict=True):
        width = dim if settings.pad else width_of(vocabulary, dim)
        table = random.standard_normal((len(vocabulary), width), np.float32)
        tables.append(np.vstack([table, table.mean(axis=0)]))
    return fold.gather(tables)


def _one_hot(fold: Fold) -> Features:
    offsets = offsets_of(fold.vocabularies)

    def indicators(nodes: NDArray[np.int32]) -> sp.csr_matrix:
        rows, columns = np.nonzero(nodes < np.diff(offsets))
        ones = np.ones(len(rows), np.float32)
        at = (rows, offsets[columns] + nodes[rows, columns])
        return sp.csr_matrix((ones, at), shape=(len(nodes), offsets[-1]))

    return indicators(fold.nodes[0]), indicators(fold.nodes[1])


def _label(fold: Fold) -> Features:
    """Values numbered in alphabetical order, as scikit-learn's OrdinalEncoder does."""
    tables = []
    for vocabulary in fold.vocabularies:
        ranks = np.argsort(np.argsort(np.array(as_list(vocabulary.values), object)))
        special = np.arange(len(ranks), len(vocabulary))
        tables.append(np.concatenate([ranks, special, [-1]]).astype(np.float32)[:, None])
    return fold.gather(tables)


def _target(fold: Fold) -> Features:
    """Cross-fitted: no training row's encoding has seen its own label."""
    (train, test), target = fold.nodes, fold.labels
    encoder = TargetEncoder(
        target_type="auto" if target.classes else "continuous",
        cv=KFold(min(5, len(train)), shuffle=True, random_state=fold.seed),
    )
    return encoder.fit_transform(train, target.values), encoder.transform(test)


def _native(fold: Fold) -> Features:
    """Node numbers, which LightGBM is told are categories."""
    return fold.gather([np.append(np.arange(len(v)), np.nan)[:, None] for v in fold.vocabularies])
