"""Counts: the co-occurrence graph of a table."""

from __future__ import annotations

import copy
import os
from functools import cached_property
from typing import Any

import numpy as np

from gce_spark._counts.record import CountsRecord
from gce_spark._counts.values import sizes_of, with_vocabularies
from gce_spark._features.upgrading import open_stored
from gce_spark._store import codecs, folders
from gce_spark._store.codecs import Stored
from gce_spark._values import names
from gce_spark._values.keys import key_of
from gce_spark.errors import SettingsError


class Counts:
    """How often each value occurs, and how often two values share a row.

    Get one from `gce_spark.count` or `gce_spark.load`; the constructor is private.
    """

    __module__ = "gce_spark"  # so that its pickles name no private path

    def __init__(self, record: CountsRecord) -> None:
        self._record = record

    @property
    def columns(self) -> list[str]:
        return self._record.columns

    @property
    def rows(self) -> int:
        return self._record.rows

    @property
    def sizes(self) -> dict[str, int]:
        """The number of nodes in each column."""
        return sizes_of(self._record)

    @property
    def n_pairs(self) -> int:
        return self._record.pairs.size

    @property
    def dropped_share(self) -> float:
        """The share of all co-occurrences that pruning to `max_pairs` dropped."""
        return self._record.dropped_share

    @property
    def info(self) -> dict[str, Any]:
        """The settings and the source, as the manifest records them."""
        return copy.deepcopy(dict(self._record.info))

    @property
    def id(self) -> str:
        """A hash of the content."""
        return self._record.id

    def pair(self, a: tuple[str, Any], b: tuple[str, Any]) -> Any:
        """The number of rows, or groups, that hold both (column, value) pairs; or their weight.

        None is the missing node, and a folded value gives the rare node's count.
        """
        first, second, pairs = self._node(*a), self._node(*b), self._record.pairs
        if first is None or second is None:
            return 0
        if first == second:
            return self._described.node_counts[first].item()
        if not self._record.has_pairs:
            raise SettingsError(
                "These counts have no pairs. Count with --features vectors,statistics."
            )
        code = min(first, second) << 32 | max(first, second)
        at = int(np.searchsorted(pairs.codes, code))
        count = int(pairs.counts[at]) if code in pairs.codes[at : at + 1] else 0
        return count if self._record.scale == 1 else count / self._record.scale

    def save(self, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
        """Write to a folder. Different counts there are refused unless `overwrite` is set."""
        folders.save(path, codecs.pack(self._record), overwrite=overwrite)

    def __repr__(self) -> str:
        return (
            f"Counts(rows={self.rows:,}, columns={len(self.columns)}, "
            f"values={sum(self.sizes.values()):,}, pairs={self.n_pairs:,})"
        )

    def __getstate__(self) -> dict[str, Any]:
        return codecs.for_pickle(self._record)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._record = open_stored(Stored(**state))

    @cached_property
    def _described(self) -> CountsRecord:
        return with_vocabularies(self._record)

    def _node(self, column: str, value: Any) -> int | None:
        at = names.position(column, self.columns)
        vocabulary = self._described.vocabularies[at]
        node = vocabulary.node(key_of(value, column))
        return int(self._described.offsets[at]) + node if node < len(vocabulary) else None


def counts_record(counts: Counts) -> CountsRecord:
    return counts._record
