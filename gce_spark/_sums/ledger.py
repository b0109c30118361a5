"""Which rows have been counted: one more sum, whose keys are their ids.

A row adds 1, a hash of its values and period, and a hash of its label if it has one.
"""

from __future__ import annotations

from dataclasses import dataclass
from enum import IntEnum
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from gce_spark._sums.aggregate import Aggregate
from gce_spark._sums.spec import Input, Rows, Spec
from gce_spark._sums.table import Table
from gce_spark._values import names
from gce_spark._values.hashing import Hashes, mix_hashes
from gce_spark._values.vocabulary import Ints
from gce_spark.errors import InputError

LEDGER = "ledger"  # its name among a record's aggregates
IDS = ("ids",)  # and that of its table

_STRAY_COPIES = 0.01  # the share of rows that may repeat, while `fold_by` still counts as an id


class Status(IntEnum):
    NEW = 0
    COUNTED = 1
    LACKED_LABEL = 2
    OTHER_LABEL = 3
    OTHER_VALUES = 4


@dataclass(frozen=True)
class LedgerSpec(Spec):
    is_by_row: ClassVar[bool] = True

    ids: tuple[str, ...] = ()
    is_strict: bool = False  # under `id_column`. `fold_by` may name a group, so values count too.

    @property
    def lanes(self) -> int:
        return 3

    @property
    def names(self) -> list[tuple[str, ...]]:
        return [IDS]

    @property
    def inputs(self) -> list[Input]:
        return [*super().inputs, *((name, False) for name in self.ids)]

    @property
    def shown(self) -> str:
        return f"{'id_column' if self.is_strict else 'fold_by'} ({names.listing(self.ids)})"

    def among(self, columns: Any) -> LedgerSpec:
        return self

    def keys(self, rows: Rows) -> Hashes:
        ids = mix_hashes([rows.combination(self.ids)])
        return ids if self.is_strict else mix_hashes([ids, self._contents(rows)])

    def summands(self, rows: Rows) -> list[NDArray[Any]]:
        for name in self.ids * self.is_strict:
            cells = rows.cells(name)
            if None in cells.keys and np.array([k is None for k in cells.keys])[cells.codes].any():
                raise InputError(f"The id {name!r} is missing in some rows. Filter them out.")
        return [np.ones(rows.size, bool), self._contents(rows) >> np.uint64(33), self._labels(rows)]

    def claims(self, rows: Rows) -> Ints:
        """What `status` is to compare with the sums of each row's key."""
        return (self._contents(rows) >> np.uint64(33)).astype(np.int64) << 32 | self._labels(rows)

    def _contents(self, rows: Rows) -> Hashes:
        periods = [self.timing.periods(rows)] if self.timing else []
        return mix_hashes([rows.combination(self.columns), *periods])

    def _labels(self, rows: Rows) -> Ints:
        if self.label is None:
            return np.zeros(rows.size, np.int64)
        hashes = (mix_hashes([self.label.hashes(rows)]) >> np.uint64(33)).astype(np.int64)
        return (hashes | 1) * self.label.is_known(rows)

    def _fingerprints(self, rows: Rows) -> Hashes:
        return mix_hashes([super()._fingerprints(rows), rows.combination(self.ids)])


def spec_of(ledger: Aggregate) -> LedgerSpec:
    assert isinstance(ledger.spec, LedgerSpec)
    return ledger.spec


def status(table: Table, places: Ints, claims: Ints) -> NDArray[np.int8]:
    """Of rows whose keys are at these places. Copies under one key have no one label."""
    if not table.size:
        return np.zeros(len(places), np.int8)
    rows, contents, labels = table.totals()[places].T
    content, label = claims >> 32, claims & 0xFFFFFFFF
    cases = {
        Status.NEW: (places < 0) | (rows == 0),
        Status.OTHER_VALUES: contents != rows * content,
        Status.COUNTED: (label == 0) | (labels == label) | (rows > 1),
        Status.LACKED_LABEL: labels == 0,
    }
    return np.select(list(cases.values()), list(cases), Status.OTHER_LABEL).astype(np.int8)


def count_ids(ledger: Aggregate) -> int:
    """Or more, where a label has come in a later run than its row."""
    return sum(shard.keys for shard in ledger.tables[IDS].apart.shards)


def tells_rows_apart(ledger: Aggregate) -> bool:
    """Where `fold_by` names groups in which equal rows are common, new rows look counted too."""
    return count_ids(ledger) >= (1 - _STRAY_COPIES) * ledger.rows
