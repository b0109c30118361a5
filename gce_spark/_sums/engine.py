"""Work on sums that need not fit in memory, a range of keys at a time."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

from gce_spark._sums.shards import Layer, Layers, layer_of
from gce_spark._sums.table import Table, add_up
from gce_spark.errors import SettingsError

# From the tables of one range of keys to any number of results. Executors may be sent it.
Step = Callable[[list[Table]], Sequence[Table]]


class TooLargeError(SettingsError):
    """The sums would not fit on the driver, and there is no folder to write them into."""


class Work(NamedTuple):
    source: Layers
    step: Step
    results: int = 1


def merge_step(tables: list[Table]) -> list[Table]:
    return [add_up(tables)]


class Engine(Protocol):
    def run(self, works: Sequence[Work]) -> list[list[Layer]]:
        """Each work's results, those of all ranges end to end."""

    def collect(self, works: Sequence[Work]) -> list[list[Table]]:
        """For works that have one small result: that of each range."""


class InProcess:
    def run(self, works: Sequence[Work]) -> list[list[Layer]]:
        return [self._run(work) for work in works]

    def collect(self, works: Sequence[Work]) -> list[list[Table]]:
        return [[work.step(tables)[0] for tables in work.source.scan()] for work in works]

    def _run(self, work: Work) -> list[Layer]:
        found: list[Layer] = [()] * work.results
        for tables in work.source.scan():
            results = map(layer_of, work.step(tables))
            found = [old + new for old, new in zip(found, results, strict=True)]
        return found
