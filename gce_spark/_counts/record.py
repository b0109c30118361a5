"""Counts as plain data: the co-occurrence graph of a table."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import combinations
from typing import Any, NamedTuple, TypedDict

import numpy as np
from numpy.typing import NDArray

from gce_spark._counts.baskets import BasketSpec, Totals
from gce_spark._counts.pairs import Pairs
from gce_spark._sums.aggregate import Aggregate
from gce_spark._values.vocabulary import Columnar, Vocabulary, content_id
from gce_spark.errors import DataCheckError, InputError

Source = Any  # what `read` opened, or a list of those, or None

# Called with the vocabularies and the expected number of pairs, before those are collected.
Guard = Callable[[Sequence[Vocabulary], int], None]

_FEWEST_VALUES = 5
_EXCEPTIONS = 0.02  # the share of values that may have a second partner


# What counts and models record of how they were made. Manifests store it under "info".


class CountsInfo(TypedDict, total=False):
    settings: dict[str, Any]
    source: Source
    types: dict[str, str]  # of the columns, as Spark SQL names them
    zones: dict[str, str]  # for columns of instants, the zone that users see them in
    decimals: dict[str, str]  # the mark of each column of written amounts, by its lower-case name
    time_form: str | None  # of the time that `half_life` goes by
    time_shown_in: str | None  # the zone that users saw the periods' times in, if they had one
    delay_given: int  # if the rows have shown that their labels take longer
    limited: bool  # whether the user has asked for rare values, which then get no label features


class ExtensionInfo(TypedDict):
    source: Source
    rows: int
    anchor: float
    added: dict[str, int]


class ModelInfo(CountsInfo, total=False):
    """Each family that sums by key adds its own, under its name."""

    rows: int  # of the fit
    pairs: int
    dropped_share: float
    training: dict[str, Any]  # as the method records it
    extension: ExtensionInfo  # the latest
    clock: dict[str, Any]  # of the rows, in a model with logs
    last_period: int  # that such rows had
    columns: list[str]  # that were given, of which such a model may need only the keys
    turn: str  # the id of the latest call of `update` that found a change
    selected_from: str  # the id of the whole model
    apart: list[list[str]]  # each column's keys that formats before 4 kept from their usual ones
    # Fingerprints of the values of the fit, and of each extension, if none are summed by key.
    fitted: list[str]
    counted: list[str]


class Counted(NamedTuple):
    """What an engine gives."""

    vocabularies: Sequence[Vocabulary]
    pairs: Pairs
    rows: int
    totals: Totals | None = None


@dataclass(frozen=True, eq=False)
class CountsRecord(Columnar):
    pairs: Pairs
    rows: int
    info: CountsInfo
    aggregates: Mapping[str, Aggregate] = field(default_factory=dict)  # by family, and the ledger
    has_pairs: bool = True  # They are the aggregate of vectors, and others need none.
    basket_spec: BasketSpec | None = None  # None if the unit is a plain row
    totals: Totals | None = None  # with a basket spec

    @cached_property
    def id(self) -> str:
        more = identify(self.aggregates)
        return content_id(self.vocabularies, [*self.pairs, *more, *(self.totals or ())[:1]])

    @property
    def scale(self) -> int:
        """What one occurrence adds to a pair's count."""
        return self.basket_spec.scale if self.basket_spec else 1

    @property
    def units(self) -> float:
        return self.totals.units / self.scale if self.totals else self.rows

    @cached_property
    def node_counts(self) -> NDArray[Any]:
        """How many of the units hold each node."""
        if self.totals:
            return self.totals.nodes if self.scale == 1 else self.totals.nodes / self.scale
        return np.concatenate([vocabulary.counts for vocabulary in self.vocabularies])

    @property
    def dropped_share(self) -> float:
        if self.totals:
            left = float(self.pairs.counts.sum(dtype=np.float64))
            return round(max(0.0, 1 - left / self.totals.pairs), 9) if self.totals.pairs else 0.0
        whole = total_count(self.rows, len(self.columns)) * self.has_pairs
        return (whole - int(self.pairs.counts.sum())) / max(whole, 1)


def identify(aggregates: Mapping[str, Aggregate], *more: Any) -> list[NDArray[np.uint8]]:
    """What they add to an id."""
    described = [*((name, aggregates[name].identity()) for name in sorted(aggregates)), *more]
    return [np.frombuffer(json.dumps(own, sort_keys=True).encode(), "u1") for own in described]


def total_count(rows: int, columns: int) -> int:
    """What the pair counts of a table add up to."""
    return rows * columns * (columns - 1) // 2


def check_total(counted: int, vocabularies: Sequence[Vocabulary]) -> None:
    """The pass that counted pairs must have seen the rows of the pass that counted values."""
    if counted != total_count(int(vocabularies[0].counts.sum()), len(vocabularies)):
        raise changed_between_passes()


def changed_between_passes() -> DataCheckError:
    return DataCheckError(
        "The input changed between two passes over it. Read a fixed version, as "
        "gce.read does with Delta, and keep rand() and limit() out of the frame."
    )


def no_rows() -> InputError:
    return InputError("The input has no rows. Check the path and the filter (--where).")


def column_of_nodes(counts: CountsRecord) -> NDArray[np.int32]:
    return np.repeat(np.arange(len(counts.columns), dtype=np.int32), np.diff(counts.offsets))


def repeated_columns(counts: CountsRecord) -> list[tuple[int, int]]:
    """Pairs of columns whose values match one to one. None if there is no other column."""
    sizes, found = np.diff(counts.offsets), []
    if (
        len(sizes) < 3
        or not counts.has_pairs
        or (counts.basket_spec and counts.basket_spec.group_by)
    ):
        return []
    for a, b in combinations(range(len(sizes)), 2):
        fewer, more = sorted((sizes[a], sizes[b]))
        if fewer >= _FEWEST_VALUES and more <= (most := fewer * (1 + _EXCEPTIONS)):
            # Each node's pairs with the other column lie side by side.
            nodes = np.arange(counts.offsets[a], counts.offsets[a + 1]) << 32
            low, high = (
                counts.pairs.codes.searchsorted(nodes | end) for end in counts.offsets[b : b + 2]
            )
            if more <= (high - low).sum() <= most:
                found.append((a, b))
    return found
