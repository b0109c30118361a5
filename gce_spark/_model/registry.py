"""The registry of families: the choices of `features=`, in the order of their floats.

Each has a folder under `_features`. They are named here as text, so that a serving host imports no
more than a family's `Part`, which needs only numpy, pandas and pyarrow.
"""

from __future__ import annotations

from pkgutil import resolve_name
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from gce_spark._model.part import Part


class Registration(NamedTuple):
    family: str  # its subclass of `Family`, as "module:name"
    part: str  # and of `Part`


def _built_in(name: str) -> Registration:
    folder, title = f"gce_spark._features.{name}", name.capitalize()
    return Registration(f"{folder}.family:{title}Family", f"{folder}.part:{title}Part")


FAMILIES = {name: _built_in(name) for name in ("vectors", "statistics", "temporal", "affinity")}


def part_types() -> dict[str, type[Part]]:
    return {name: resolve_name(entry.part) for name, entry in FAMILIES.items()}
