"""The aggregate of temporal features: what counts hold, and what a model serves from."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from gce_spark._features.temporal.events import hash_keys
from gce_spark._features.temporal.ledger import Ledger
from gce_spark._features.temporal.spec import TemporalSpec
from gce_spark._features.temporal.sums import Combinations, Sums
from gce_spark._features.temporal.timeline import Entries
from gce_spark._model.block import list_array
from gce_spark._values.classes import find_classes
from gce_spark._values.keys import as_list


@dataclass(frozen=True, eq=False)
class State:
    spec: TemporalSpec
    sums: Sums
    keys: tuple[pa.Array, ...]  # each column's, in every spelling that was seen, for `export`
    ledger: Ledger
    left_out: tuple[int, ...] = ()  # periods of the ledger that were not summed, as repeats

    @property
    def arrays(self) -> list[NDArray[Any]]:
        """Without the last bits of a sum of floats, which may depend on its order."""
        fields = self.spec.stored()
        del fields["clock"]["form"]  # The same times make the same state, however they are written.
        settings = np.frombuffer(json.dumps(fields).encode(), np.uint8)
        entries = [
            array
            for own in (self.sums.closed, self.sums.open)
            for array in (own.hashes, own.periods, own.sums.astype(np.float32))
        ]
        return [settings, *entries, *self.ledger]

    @property
    def dropped_share(self) -> float:
        """Of the counted rows, in the cross that `max_cells` has cost most."""
        rows = self.sums.totals()[0]
        kept = np.bincount(self.sums.combinations.crosses, rows, len(self.spec.crosses))
        return float(1 - kept.min() / kept[0]) if kept[0] else 0.0

    @property
    def is_pruned(self) -> bool:
        return self.dropped_share > 0

    def stored(self) -> tuple[dict[str, Any], dict[str, pa.Table]]:
        hashes, crosses, members = self.sums.combinations
        keys = (
            pa.table({"column": np.full(len(own), at, np.int32), "value": own})
            for at, own in enumerate(self.keys)
        )
        return {"temporal": self.spec.stored()}, {
            "combinations": pa.table(
                {"hash": hashes, "cross": crosses, "members": list_array(members)}
            ),
            "closed": _entries_table(self.sums.closed),
            "open": _entries_table(self.sums.open),
            "keys": pa.concat_tables(keys),
            "periods": pa.table(self.ledger._asdict()),
        }

    def conform(self, spec: TemporalSpec) -> State:
        """With the columns, crosses and classes of a spec that has no other crosses than these."""
        own, (_, crosses, members) = self.spec, self.sums.combinations
        places = [list(map(str.lower, own.columns)).index(name.lower()) for name in spec.columns]
        numbers, members = np.full(len(own.crosses), -1, np.int32), members.copy()
        for number, cross in enumerate(spec.crosses):
            wanted = [places[at] for at in cross]
            was = next(at for at, other in enumerate(own.crosses) if set(other) == set(wanted))
            numbers[was], order = number, list(map(own.crosses[was].index, wanted))
            if order != sorted(order):
                members[crosses == was, : len(order)] = members[crosses == was][:, order]
        moved = self.sums.combinations._replace(crosses=numbers[crosses], members=members)
        sums = self.sums._replace(combinations=moved).keep(moved.crosses >= 0)
        if own.classes != spec.classes:
            closed, open_ = (_with_classes(e, own, spec) for e in (sums.closed, sums.open))
            sums = sums._replace(closed=closed, open=open_)
        return replace(self, spec=spec, sums=sums, keys=tuple(self.keys[at] for at in places))


def add_states(spec: TemporalSpec, parts: Sequence[State], charted: Sequence[int]) -> State:
    """Decayed sums are linear, so those of any rows add up."""
    parts = [part.conform(spec) for part in parts]
    ledger = Ledger.join(part.ledger for part in parts)
    sums = Sums.join([part.sums for part in parts]).close(spec, ledger.last, charted)
    keys = (pa.concat_arrays(list(own)) for own in zip(*(p.keys for p in parts), strict=True))
    return build_state(spec, sums.prune(spec, ledger.last, spec.budget), list(keys), ledger)


def build_state(spec: TemporalSpec, sums: Sums, keys: Sequence[pa.Array], ledger: Ledger) -> State:
    """With each of the keys once, in order, if a combination holds it."""
    kept = []
    for name, own in zip(spec.columns, map(pc.unique, keys), strict=True):
        is_held = pd.Index(hash_keys(name, as_list(own))).isin(sums.combinations.hashes)
        own = own.filter(pa.array(is_held))
        kept.append(own.take(pc.sort_indices(own)))
    return State(spec, sums, tuple(kept), ledger)


def read_state(fields: dict[str, Any], tables: dict[str, pa.Table]) -> State | None:
    if "temporal" not in fields:
        return None
    spec = TemporalSpec.restored(fields["temporal"])
    found, keys = tables["combinations"], tables["keys"]
    sums = Sums(
        Combinations(
            found["hash"].to_numpy(), found["cross"].to_numpy(), _flat(found["members"], 3)
        ),
        _read_entries(tables["closed"], 1 + len(spec.half_lives), spec.slots),
        _read_entries(tables["open"], spec.slots),
    )
    by_column = tuple(
        keys["value"].filter(pc.equal(keys["column"], at)).combine_chunks()
        for at in range(len(spec.columns))
    )
    ledger = Ledger(*(tables["periods"][name].to_numpy() for name in Ledger._fields))
    return State(spec, sums, by_column, ledger)


def _with_classes(entries: Entries, old: TemporalSpec, new: TemporalSpec) -> Entries:
    sums = np.zeros((*entries.sums.shape[:-1], new.slots))
    classes = 1 + find_classes(old.classes or (), new.classes or ())
    for was, slot in enumerate([0, *classes, *range(1 + new.label_slots, new.slots)]):
        sums[..., slot] += entries.sums[..., was]
    return entries._replace(sums=sums)


def _entries_table(entries: Entries) -> pa.Table:
    sums = entries.sums.reshape(len(entries.sums), np.prod(entries.sums.shape[1:]))
    return pa.table({"hash": entries.hashes, "period": entries.periods, "sums": list_array(sums)})


def _read_entries(table: pa.Table, *shape: int) -> Entries:
    return Entries(
        table["hash"].to_numpy(), table["period"].to_numpy(), _flat(table["sums"], *shape)
    )


def _flat(lists: pa.ChunkedArray, *shape: int) -> NDArray[Any]:
    return pc.list_flatten(lists).to_numpy().reshape(len(lists), *shape)
