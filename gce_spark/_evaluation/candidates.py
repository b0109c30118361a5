"""The encoders under comparison. Each is fitted on a fold's training rows alone."""

from __future__ import annotations

import shlex
import time
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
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
from gce_spark._evaluation.affinity import affinity_settings, pair_flags
from gce_spark._features.affinity.family import NO_PAIR
from gce_spark._features.fitting import learn
from gce_spark._features.periods import with_past
from gce_spark._features.planning import sum_rows
from gce_spark._frames.frame import frame_of
from gce_spark._frames.rows import batch_of
from gce_spark._host.environment import version_of
from gce_spark._host.messages import silence
from gce_spark._learn.labels import Labels
from gce_spark._learn.training_io import TrainingInput, nodes_of, width_of
from gce_spark._model.block import Matrix
from gce_spark._model.record import ModelRecord
from gce_spark._options.calls import ForEvaluate, ForFit, flag
from gce_spark._options.groups import TemporalOptions
from gce_spark._sums.table import Table, add_up
from gce_spark._values.cells import pandas_cells
from gce_spark._values.classes import find_classes
from gce_spark._values.hashing import ALL_FOLDS, folds_of, mix_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Limits, Vocabulary, offsets_of, vocabulary_of

Features = tuple[Any, Any]  # of the training rows and of the test rows; dense or sparse

FitStatistics = Callable[[pd.DataFrame, Sequence[str], ForFit], ModelRecord]

NATIVE, STATISTICS, TEMPORAL = "native", "statistics", "temporal"
_EACH_PERIOD = "  # and update it each period"


@dataclass(frozen=True)
class Fold:
    train: pd.DataFrame
    test: pd.DataFrame
    labels: Labels  # of the training rows
    columns: Sequence[str]
    limits: Limits
    seed: int
    log: pd.DataFrame | None = None  # with a time: all rows, also those whose label is not known
    # What two candidates share, with the seconds that it took.
    done: dict[str, tuple[Features, float]] = field(default_factory=dict)

    models: dict[str, ModelRecord] = field(default_factory=dict)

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
class Candidate:
    name: str
    role: str  # method, statistics, affinity, temporal, logs, ablation, control or baseline
    encode: Callable[[Fold], Features]
    control: str | None = None
    flags: str = ""  # that fit these features

    def features(self, fold: Fold) -> tuple[Features, float]:
        if self.name not in fold.done:
            started = time.perf_counter()
            found = self.encode(fold)
            fold.done[self.name] = found, time.perf_counter() - started
        return fold.done[self.name]


def list_candidates(
    fits: Sequence[ForFit], fit: FitStatistics, settings: ForEvaluate, logs: Sequence[Candidate]
) -> list[Candidate]:
    def named(name: str, fit_settings: ForFit) -> str:
        return f"{name} (dim {fit_settings.dim})" if settings.dims else name

    methods = [
        Candidate(named(c.method, c), "method", partial(_method, c), named("random", c), _flags(c))
        for c in fits
    ]
    statistics = []
    flags = f"--label {shlex.quote(str(settings.label))}"
    for key in ("id_column", "fold_by"):
        given = getattr(settings, key)
        flags += f" {flag(key)} {shlex.quote(','.join(given))}" * bool(given)
    if STATISTICS in settings.features:
        alone = Candidate(
            STATISTICS,
            STATISTICS,
            partial(_statistics, fit, settings),
            None,
            f"--features statistics {flags}",
        )
        statistics = [alone] + [
            Candidate(
                f"{method.name}+statistics",
                STATISTICS,
                partial(_together, method, alone),
                None,
                f"--features vectors,statistics {method.flags} {flags}",
            )
            for method, fit_settings in zip(methods, fits, strict=True)
            if fit_settings.entry.learns_from == "counts"
        ]
    if own := affinity_settings(settings):
        name, encode = "+".join(own.features), partial(_affinity, fit, own)
        flags = f"--features {','.join(own.features)} {_flags(own)} {flags}{pair_flags(own)}"
        statistics.append(Candidate(name, "affinity", encode, None, flags))
    if TEMPORAL in settings.features:
        flags = _temporal_flags(settings)
        statistics.append(
            Candidate(TEMPORAL, TEMPORAL, partial(_temporal, fit, settings), None, flags)
        )
        temporal = statistics[-1]
        if logs:
            both = partial(_together, temporal, logs[0])
            flags = logs[0].flags.replace("logs", f"{TEMPORAL},logs", 1)
            logs = [*logs, Candidate(f"{TEMPORAL}+{logs[0].name}", STATISTICS, both, None, flags)]
        if STATISTICS in settings.features:
            refreshed, flags = (
                partial(_refreshed, alone, temporal),
                alone.flags + _EACH_PERIOD,
            )
            statistics.append(
                Candidate(f"{STATISTICS} (refreshed)", STATISTICS, refreshed, None, flags)
            )
    controls = {named("random", fit_settings): fit_settings for fit_settings in fits}
    return [
        *methods,
        *statistics,
        *logs,
        *(Candidate(name, "control", partial(_random, c)) for name, c in controls.items()),
        Candidate("one-hot", "baseline", _one_hot),
        Candidate("label", "baseline", _label),
        Candidate("target", "baseline", _target),
        Candidate(NATIVE, "baseline", _native),
    ]


def _flags(settings: ForFit) -> str:
    dim = settings.dim
    dims = ",".join(f"{name}={n}" for name, n in dim.items()) if isinstance(dim, dict) else str(dim)
    return f"--method {settings.method} --dim {shlex.quote(dims)}"


def _affinity(fit: FitStatistics, settings: ForFit, fold: Fold) -> Features:
    with warnings.catch_warnings():  # The scores say so.
        warnings.filterwarnings("ignore", NO_PAIR)
        return _statistics(fit, settings, fold, settings.features)


def _statistics(
    fit: FitStatistics, settings: ForFit, fold: Fold, features: Sequence[str] = (STATISTICS,)
) -> Features:
    """Cross-fitted. Unless `fold_by` says otherwise, each row has a fold of its own drawing."""
    rows, fold_by = fold.train, settings.fold_by or settings.id_column
    if not fold_by:
        fold_by = ["row" + "_" * max(map(len, rows.columns))]
        rows = rows.assign(**{fold_by[0]: np.arange(len(rows))})
    chosen = {
        "features": list(features),
        "fold_by": fold_by,
        "id_column": [],
        "task": _task(fold),
        "min_count": fold.limits.min_count,
    }
    model = fit(rows, fold.columns, settings.model_copy(update=chosen))
    fold.models["+".join(features)] = model
    lookup = replace(model.lookup, folding=model.folded[0].spec.folding)
    train = lookup.encode(pandas_cells(rows, lookup.input_columns))
    return train, model.lookup.encode(pandas_cells(fold.test, fold.columns))


def _temporal_flags(settings: ForEvaluate) -> str:
    given = {"label": settings.label, "time_column": settings.time_column}
    given |= settings.of(TemporalOptions, given_only=True)
    texts = {k: ",".join(map(str, v)) if isinstance(v, list) else str(v) for k, v in given.items()}
    flags = " ".join(f"{flag(key)} {shlex.quote(text)}" for key, text in texts.items())
    return f"--features temporal {flags}{_EACH_PERIOD}"


def _temporal(fit: FitStatistics, settings: ForFit, fold: Fold) -> Features:
    chosen = {"features": [TEMPORAL], "task": _task(fold), "id_column": []}
    model = fold.models[TEMPORAL] = fit(
        fold.train, fold.columns, settings.model_copy(update=chosen)
    )
    found = backfill_rows(model, fold.log, pd.concat([fold.train, fold.test]))
    return found[: len(fold.train)], found[len(fold.train) :]


def _refreshed(statistics: Candidate, temporal: Candidate, fold: Fold) -> Features:
    (train, _), _ = statistics.features(fold)
    temporal.features(fold)
    models = fold.models[STATISTICS], fold.models[TEMPORAL]
    return train, refresh_statistics(*models, fold.log, fold.test)


def _together(vectors: Candidate, statistics: Candidate, fold: Fold) -> Features:
    train, test = map(
        np.hstack, zip(vectors.features(fold)[0], statistics.features(fold)[0], strict=True)
    )
    return train, test


def _task(fold: Fold) -> str:
    """It was decided on all rows; a fold must not decide otherwise."""
    return "classification" if fold.labels.classes else "regression"


def _method(settings: ForFit, fold: Fold) -> Features:
    train, test = (pandas_cells(rows, fold.columns) for rows in (fold.train, fold.test))
    vocabularies, pairs, rows, _ = count_cells(fold.columns, train, settings.limits)
    counts = CountsRecord(tuple(vocabularies), pairs, rows, {"settings": {}, "source": None})
    folds = folds_of(mix_hashes([np.arange(rows)])) if settings.entry.supervised else None
    settings = settings.model_copy(update={"task": _task(fold)})
    lookup = learn(TrainingInput(counts, settings, rows=fold.train, folds=folds)).lookup
    batch = lookup.batch(train)._replace(folds=ALL_FOLDS if folds is None else folds)
    return lookup.floats(batch), lookup.encode(test)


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
    folds = min(5, len(train))
    splitting: dict[str, Any] = {"cv": KFold(folds, shuffle=True, random_state=fold.seed)}
    if version_of("scikit-learn") < (1, 9):  # All that Python 3.10 can have. It stratifies.
        splitting = {"cv": folds, "random_state": fold.seed}
    encoder = TargetEncoder(target_type="auto" if target.classes else "continuous", **splitting)
    return encoder.fit_transform(train, target.values), encoder.transform(test)


def _native(fold: Fold) -> Features:
    """Node numbers, which LightGBM is told are categories."""
    return fold.gather([np.append(np.arange(len(v)), np.nan)[:, None] for v in fold.vocabularies])


def backfill_rows(model: ModelRecord, log: pd.DataFrame, rows: pd.DataFrame) -> Matrix:
    """Each row's temporal features, from the events before it."""
    with silence():
        model = with_past(model, frame_of(rows), [], frame_of(_with_known_classes(model, log)))[0]
    return model.lookup.floats(batch_of(rows, model))


def refresh_statistics(
    model: ModelRecord, timed: ModelRecord, log: pd.DataFrame, rows: pd.DataFrame
) -> Matrix:
    """The statistics of the rows, from all the periods of the log that each may see.

    The mean and the smoothing stay those of the model.
    """
    timing, found = timed.aggregates[TEMPORAL].spec.timing, []
    assert timing is not None
    spec = replace(model.aggregates[STATISTICS].spec, folding=None, timing=timing)
    with silence():
        (sums,) = sum_rows(frame_of(_with_known_classes(model, log)), {"": spec}).values()
    batch = batch_of(rows, timed)
    for block in model.lookup.keyed:
        table = add_up(sums.of(block.columns).apart.read())
        running = table.sums.cumsum(axis=0)
        running -= (running - table.sums)[table.starts[:-1]][table.owners]
        places = table.find(batch.cells.combination([model.columns[at] for at in block.columns]))
        seen = table.latest(places, timing.last_seen(np.asarray(batch.periods)))
        each = Table(
            np.zeros(table.size, "u8"), np.arange(table.size + 1), 0 * table.slots, running
        )
        found.append(block.answer(each, seen, ALL_FOLDS))
    return np.hstack(found)


def _with_known_classes(model: ModelRecord, rows: pd.DataFrame) -> pd.DataFrame:
    """A class that only the test rows have counts as missing."""
    label = next(own.spec.label for own in model.aggregates.values())
    if label is None or label.classes is None:
        return rows
    (cells,) = pandas_cells(rows, [label.name])
    is_known = find_classes(cells.keys, label.classes)[cells.codes] >= 0
    return (
        rows
        if is_known.all()
        else rows.assign(**{label.name: rows[label.name].astype(object).where(is_known, None)})
    )
