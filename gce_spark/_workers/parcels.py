"""Stand-ins for a broadcast variable, on sessions that have none. Each has a `value`."""

from __future__ import annotations

import pickle
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any


@dataclass(frozen=True)
class Inline:
    """Travels inside the query plan."""

    value: Any


@dataclass(frozen=True)
class Artifact:
    """A file that the driver has sent to the session. `locate` finds it on an executor."""

    name: str
    locate: Callable[[str], str]

    @property
    def value(self) -> Any:
        return _unpack(self.locate(self.name))


@lru_cache(maxsize=1)  # A Python worker serves many tasks.
def _unpack(path: str) -> Any:
    with open(path, "rb") as file:
        return pickle.load(file)  # As Spark does with every closure that the driver sends.
