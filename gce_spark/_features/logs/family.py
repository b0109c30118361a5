"""One key's part of a log, as a family. A model holds a small model of it for each log and key."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gce_spark._counts.record import CountsRecord
from gce_spark._counts.values import MOST_VALUES
from gce_spark._features.family import Description, Extension, Family, Request
from gce_spark._features.logs.serving import UNIT, Activity, LogSpec, profiles_of
from gce_spark._features.temporal.family import priors_of, with_history
from gce_spark._host.messages import say, stage
from gce_spark._learn.memory import check_memory
from gce_spark._learn.training import check_installed, train_vectors
from gce_spark._learn.training_io import Floats, TrainingInput
from gce_spark._model.block import unit_rows
from gce_spark._model.record import ModelRecord
from gce_spark._options.groups import Counting
from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.shards import Shard, Sums
from gce_spark._sums.table import Table, add_up
from gce_spark._values import names
from gce_spark._values.hashing import value_hashes
from gce_spark._values.keys import as_list
from gce_spark._values.vocabulary import Vocabulary
from gce_spark.errors import SettingsError

_ALWAYS = -(2**60)  # the period from which the fit's vectors count
_OWNED = 0.9  # the share of events whose value only one key has, past which nothing can be learned
_MOST_RUNS = 16


class LogsFamily(Family):
    name = title = "logs"
    options = ("profiles", "period", "time_zone", "half_lives", "aggregate")
    by_period = True

    def check(self, settings: Counting) -> None:
        if not (settings.logs or settings.profiles):
            raise SettingsError("features has logs, and there are none. Name them in --logs.")
        if not settings.time_column:
            raise SettingsError("Logs and profiles need each row's time. Name it in --time-column.")

    def plan(self, request: Request) -> LogSpec:
        if request.like:
            return _with_new_values(request, request.like)
        settings, columns = request.settings, request.columns
        learned = {name: _learn(request, name) for _, name in settings.profiles or ()}
        lookups = {name: Sums.of(table) for name, table in learned.items() if table}
        return LogSpec(
            columns,
            (tuple(range(len(columns))),),
            numbers=tuple(names.resolve(settings.aggregate, request.frame.columns)),
            timing=request.timing,
            options={"half_lives": sorted(set(settings.half_lives))},
            lookups=lookups,
            profiles=tuple((name, sums.lanes) for name, sums in lookups.items()),
        )

    def fit(self, model: ModelRecord, inputs: TrainingInput) -> ModelRecord:
        fitted = {"priors": priors_of(model.aggregates[self.name]), "is_steady": True}
        fitted["only_profiles"] = not inputs.settings.logs  # They are of the rows' own table.
        return self._described(with_history(model, self.name, Activity, fitted, inputs.engine))

    def extend(self, model: ModelRecord, extension: Extension) -> ModelRecord:
        formula: Any = model.parts[self.name].formula
        found = with_history(model, self.name, Activity, formula.fitted, extension.engine)
        return self._described(found)

    def describe(self, info: Any) -> Description:
        own = info[self.name]
        parts = [f"{own['keys']:,} keys from {own['first']} to {own['last']}"]
        parts += [f"{k} {', '.join(own[k])}" for k in ("numbers", "profiles") if own[k]]
        return Description(line="; ".join(parts))

    def _described(self, model: ModelRecord) -> ModelRecord:
        aggregate = model.aggregates[self.name]
        spec, ends = aggregate.spec, aggregate.periods[[0, -1]].tolist()
        info = dict(zip(("first", "last"), map(aggregate.timing.clock.show, ends), strict=True))
        keys = aggregate.of(spec.crosses[0]).seen_from().count_keys()
        more = {"keys": keys, "numbers": list(spec.numbers), "profiles": list(spec.lookups)}
        return model.with_part(self.name, model.parts[self.name], {self.name: info | more})


def _learn(request: Request, column: str) -> Table | None:
    """The values' vectors, from the graph of keys and values."""
    settings: Any = request.settings
    columns = [*request.columns, column]
    check_installed(settings)

    def guard(vocabularies: Sequence[Vocabulary], pairs: int) -> None:
        check_memory(settings, columns, sum(map(len, vocabularies)), pairs)

    counts = _count(request, column, settings, guard)
    values, together = counts.vocabularies[1], _together(counts)
    is_owned = together.getnnz(axis=1) == 1
    if len(values.values) < 2 or together[is_owned].sum() > _OWNED * together.sum():
        say(f"{column!r} gets no profile, since keys do not share its values.")
        return None
    with stage(f"Training {settings.method} for the profile of {column}") as update:
        vectors = train_vectors(TrainingInput(counts, settings, update)).matrices[1]
    return table_of(column, values.values, vectors[: len(values.values)], _ALWAYS)


def _with_new_values(request: Request, held: Aggregate) -> LogSpec:
    """A new value gets the mean profile of the keys that have it. No old vector moves."""
    spec: Any = replace(held.spec, timing=request.timing)
    lookups = {name: own.with_shards(Shard.in_memory) for name, own in spec.lookups.items()}
    settings = request.settings.model_copy(update={"min_count": 1, "max_values": MOST_VALUES})
    for column, sums in lookups.items():
        counts = _count(request, column, settings, lambda *_: None)
        keys, values = counts.vocabularies
        hashes = value_hashes(column, as_list(values.values))
        new = np.flatnonzero(add_up(sums.apart.fetch(np.unique(hashes))).find(hashes) < 0)
        profiles = profiles_of(held, column, value_hashes(keys.name, as_list(keys.values)))
        vectors = _together(counts)[new] @ profiles
        table = table_of(column, values.values.take(new), vectors, held.last_usual + 1)
        sums = sums.plus(Sums.of(table).runs)
        lookups[column] = (
            Sums.of(add_up(sums.apart.read())) if len(sums.runs) > _MOST_RUNS else sums
        )
    return replace(spec, lookups=lookups)


def table_of(column: str, values: pa.Array, vectors: Floats, since: int) -> Table:
    """Of two spellings of a value, the more frequent one's vector is kept."""
    hashes, kept = np.unique(value_hashes(column, as_list(values)), return_index=True)
    units, starts = np.rint(UNIT * unit_rows(vectors[kept].astype(float))), np.arange(len(kept) + 1)
    table = Table(hashes, starts, np.full(len(kept), since), units, None, values.take(kept))
    return table.where(units.any(axis=1))


def _count(request: Request, column: str, settings: Counting, guard: Any) -> CountsRecord:
    found = request.frame.count([*request.columns, column], settings, guard, None)
    info: Mapping[str, Any] = {"settings": {}, "source": None}
    return CountsRecord(tuple(found.vocabularies), found.pairs, found.rows, info)  # type: ignore[arg-type]


def _together(counts: CountsRecord) -> sp.csr_matrix:
    """The events of each value [values, keys]. Missing and rare ones are left out."""
    (keys, values), pairs = counts.vocabularies, counts.pairs
    places = pairs.second - len(keys), pairs.first
    every = sp.csr_matrix((pairs.counts, places), (len(values), len(keys)))
    return every[: len(values.values), : len(keys.values)]
