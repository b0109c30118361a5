"""A model's temporal features, and the state that they are served from."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from gce_spark._counts.record import TemporalInfo
from gce_spark._features.temporal.events import hash_keys
from gce_spark._features.temporal.history import Timed
from gce_spark._features.temporal.state import State, read_state
from gce_spark._features.temporal.timeline import Timeline
from gce_spark._model.block import Batch, Matrix, stem_of
from gce_spark._model.lookup import PastEvents
from gce_spark._model.part import ExportedPeriod, ExportShape, Part, export_combinations, move_cross
from gce_spark._model.record import ModelRecord
from gce_spark._values.classes import describe_label
from gce_spark._values.hashing import Hashes
from gce_spark._values.keys import as_list, usual_spellings
from gce_spark._values.vocabulary import text_array


@dataclass(frozen=True, eq=False)
class Temporal:
    """The block of one cross. It holds no floats, and takes its share of a batch's."""

    kind: ClassVar[str] = "temporal"

    name: str
    columns: tuple[int, ...]
    start: int
    ends: tuple[str, ...]  # of its features' names

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return []

    def feature_names(self, columns: Sequence[str]) -> list[str]:
        return [f"{stem_of(self.columns, columns)}_{end}" for end in self.ends]

    def find(self, batch: Batch) -> tuple[Matrix, None]:
        assert batch.timed is not None
        return batch.timed[:, self.start : self.start + len(self.ends)], None

    @classmethod
    def for_one_row(cls, blocks: Sequence[Temporal]) -> None:
        return None

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        return {"start": self.start}, pa.table({"feature": list(self.ends)})

    @classmethod
    def restored(cls, entry: dict[str, Any], rows: pa.Table) -> Temporal:
        return cls(
            entry["name"], tuple(entry["columns"]), entry["start"], tuple(as_list(rows["feature"]))
        )


@dataclass(frozen=True, eq=False)
class TemporalPart(Part):
    family = "temporal"
    block_types = (Temporal,)
    read_aggregate = staticmethod(read_state)

    from_events: PastEvents | None = None  # in place of the state's own, while rows are backfilled

    @property
    def arrays(self) -> list[NDArray[Any]]:
        return list(self.aggregate.arrays)

    def past(self) -> PastEvents:
        state: State = self.aggregate
        return self.from_events or Timed(state.spec, self._timeline(), state.ledger.last)

    def select(self, chosen: Sequence[int], selection: ModelRecord) -> ModelRecord:
        spec = self.aggregate.spec
        crosses = [move_cross(cross, chosen) for cross in spec.crosses if set(cross) <= set(chosen)]
        crosses.sort(key=lambda cross: cross if len(cross) < 2 else (len(chosen),))
        spec = replace(spec, columns=tuple(selection.columns), crosses=tuple(crosses))
        return with_state(selection, self.aggregate.conform(spec))

    def export(self, model: ModelRecord, options: ExportShape) -> Iterator[pa.Table]:
        """The features of the period that comes next, under each key and its usual spelling."""
        state: State = self.aggregate
        combinations, timeline = state.sums.combinations, self._timeline()
        rows, keys_of_columns, spellings = state.sums.totals()[0].astype(np.int64), [], []
        for name, own in zip(model.columns, map(as_list, state.keys), strict=True):
            spelled = list(dict.fromkeys([*own, *usual_spellings(own)]))
            keys_of_columns.append(text_array(spelled))
            spellings.append(pd.DataFrame({"hash": hash_keys(name, spelled)}))
        for number, block in enumerate(self.blocks, 1):
            found = pd.DataFrame({"at": np.flatnonzero(combinations.crosses == number)})
            for place, column in enumerate(block.columns):
                found["hash"] = combinations.members[found["at"], place]
                found = found.merge(spellings[column].rename_axis(f"key{column}").reset_index())
            at = found["at"].to_numpy()
            keys = [keys_of_columns[c].take(found[f"key{c}"].to_numpy()) for c in block.columns]
            floats = self._next(timeline, np.append(combinations.hashes[at], np.uint64(1)))
            yield export_combinations(block.name, keys, rows[at], floats)

    def exported_period(self) -> ExportedPeriod:
        state: State = self.aggregate
        return ExportedPeriod(state.spec.clock, state.ledger.last + 1, state.keys)

    def floats_of_values(self, model: ModelRecord, column: int) -> Matrix:
        vocabulary = model.vocabularies[column]
        return self._next(self._timeline(), hash_keys(vocabulary.name, as_list(vocabulary.keys)))

    def facts(self, model: ModelRecord) -> dict[str, str]:
        spec, info = self.aggregate.spec, model.info["temporal"]
        unit, zone = spec.clock.unit, f" in {spec.clock.zone}" * bool(spec.clock.period)
        half_lives = ", ".join(f"{h:g}" for h in spec.half_lives)
        found = {
            "time": f"{spec.clock.column}, by {unit}{zone}, from {info['first']} to {info['last']}",
            "half-lives": f"{half_lives} {unit}s; delay {spec.delay}",
        }
        if spec.label and not model.cross_fits:
            found["label"] = describe_label(spec.label, spec.classes)
        if spec.numbers:
            found["aggregates"] = ", ".join(spec.numbers)
        if info["dropped_share"]:
            found["dropped"] = f"the combinations of up to {info['dropped_share']:.1%} of the rows"
        return found

    def describe(self, model: ModelRecord) -> list[str]:
        groups = model.info["temporal"]["groups"]
        rows = ({"temporal group": " * ".join(g["columns"]), "cells": g["cells"]} for g in groups)
        return [pd.DataFrame(rows).to_string(index=False)]

    def _timeline(self) -> Timeline:
        """Of each combination, the entry that the next period sees, and any later ones."""
        state: State = self.aggregate
        running = state.sums.running(state.spec)
        is_hidden = running.periods > state.ledger.last - state.spec.delay
        return Timeline(state.spec, running.take(running.are_last() | np.roll(is_hidden, -1)))

    def _next(self, timeline: Timeline, hashes: Hashes) -> Matrix:
        return timeline.features(hashes, np.full(len(hashes), self.aggregate.ledger.last + 1))


def with_state(model: ModelRecord, state: State) -> ModelRecord:
    spec, ends = state.spec, tuple(state.spec.feature_ends)
    blocks = tuple(
        Temporal(f"{stem_of(cross, model.columns)}_temporal", cross, at * len(ends), ends)
        for at, cross in enumerate(spec.crosses[1:])
    )
    cells = np.bincount(state.sums.combinations.crosses, minlength=len(spec.crosses)).tolist()
    info: TemporalInfo = {
        "time_column": spec.clock.column,
        "period": spec.clock.period,
        "time_zone": spec.clock.zone,
        "half_lives": list(spec.half_lives),
        "delay": spec.delay,
        "open_periods": spec.open_periods,
        "label": spec.label,
        "classes": None if spec.classes is None else list(spec.classes),
        "aggregate": list(spec.numbers),
        "means": list(spec.priors),
        "first": spec.clock.show(state.ledger.periods.min()),
        "last": spec.clock.show(state.ledger.last),
        "dropped_share": round(state.dropped_share, 9),
        "groups": [
            {"columns": [model.columns[at] for at in cross], "cells": size}
            for cross, size in zip(spec.crosses[1:], cells[1:], strict=True)
        ],
    }
    return model.with_part(TemporalPart(blocks, state), {"temporal": info})
