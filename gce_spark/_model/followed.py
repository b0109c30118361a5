"""What `update` remembers of the table that a model follows.

Each call that finds a change is a *turn*. It saves the model first, and then names the turn in the
output's commit. So whatever became of that call, the output lacks just the periods of later turns.
"""

from __future__ import annotations

import uuid
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, NamedTuple

import pyarrow as pa

_KEPT_TURNS = 100


class Period(NamedTuple):
    """A table without a time is one period."""

    rows: int = 0  # One that was deleted stays, with none.
    checksum: int = 0  # the sum of its rows' hashes, modulo 2⁶³
    least: str | None = None  # Its times have all been between these, in the column's own order.
    most: str | None = None
    turn: int = 0  # in which its output last changed
    is_aged: bool = False  # Its rows have left the front of the table, and stay counted.


@dataclass(frozen=True)
class Followed:
    periods: Mapping[int, Period] = field(default_factory=dict)
    turn: int = 0
    turn_ids: tuple[str, ...] = ()  # of the latest
    model_id: str = ""  # whose sums are those of these periods
    schema: str = ""  # of the columns that the checksums are of
    version: int | None = None  # of a Delta input
    files: str | None = None  # a digest of the names of that version's
    options: Mapping[str, Any] = field(default_factory=dict)  # that shape the output

    @property
    def aged(self) -> set[int]:
        return {number for number, own in self.periods.items() if own.is_aged}

    @property
    def live(self) -> set[int]:
        return self.periods.keys() - self.aged

    def since(self, turn_ids: Collection[str]) -> set[int] | None:
        """The periods that have changed since the earliest of these turns, if all are known."""
        if not (turn_ids and set(turn_ids) <= set(self.turn_ids)):
            return None
        turn = self.turn + 1 - len(self.turn_ids) + min(map(self.turn_ids.index, turn_ids))
        return {number for number in self.live if self.periods[number].turn > turn}

    def next_turn(self, stale: Collection[int], model_id: str) -> Followed:
        periods = {n: self.periods[n]._replace(turn=self.turn + 1) for n in stale}
        ids = (*self.turn_ids, uuid.uuid4().hex[:16])[-_KEPT_TURNS:]
        every = {**self.periods, **periods}
        return replace(self, periods=every, turn=self.turn + 1, turn_ids=ids, model_id=model_id)

    def stored(self) -> tuple[dict[str, Any], pa.Table]:
        rows = [{"period": number, **own._asdict()} for number, own in self.periods.items()]
        rest = {own.name: getattr(self, own.name) for own in fields(self)[1:]}
        return rest, pa.Table.from_pylist(rows)

    @classmethod
    def restored(cls, stored: Mapping[str, Any], table: pa.Table) -> Followed:
        periods = {
            row["period"]: Period(*map(row.get, Period._fields)) for row in table.to_pylist()
        }
        return cls(periods, **{**stored, "turn_ids": tuple(stored["turn_ids"])})
