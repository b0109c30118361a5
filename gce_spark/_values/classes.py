"""A label's classes. Like a value, a class is found under any of its spellings."""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from gce_spark._host.messages import warn
from gce_spark._values import names
from gce_spark._values.keys import Key, find_lookalikes, usual_spelling, usual_spellings
from gce_spark._values.vocabulary import text_array

MOST_CLASSES = 100  # that a label may have, if each is to get a rate

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?", re.ASCII)


def list_classes(keys: Iterable[str], known: Sequence[str] = ()) -> tuple[str, ...]:
    """Each class once. The `known` ones keep their spelling, and their order if none is added."""
    found, spellings = sorted(keys), {}
    for key, usual in zip(found, usual_spellings(found), strict=True):
        if usual not in spellings or key == usual:
            spellings[usual] = key
    taken = set(map(usual_spelling, known))
    added = [key for usual, key in spellings.items() if usual not in taken]
    return sort_classes([*known, *added]) if added else tuple(known)


def sort_classes(classes: Iterable[str]) -> tuple[str, ...]:
    """Numbers by their size, and then text."""

    def rank(name: str) -> tuple[float, str]:
        return float(name) if _NUMBER.fullmatch(name) else np.inf, name

    return tuple(sorted(classes, key=rank))


def find_classes(keys: Sequence[Key], classes: Sequence[str]) -> NDArray[np.int64]:
    """Each key's place among the classes, or -1."""
    places = {usual_spelling(name): at for at, name in enumerate(classes)}
    places.update((name, at) for at, name in enumerate(classes))
    pairs = zip(keys, usual_spellings(keys), strict=True)
    return np.array([places.get(key, places.get(usual, -1)) for key, usual in pairs], np.int64)


def describe_label(label: str, classes: Sequence[str] | None) -> str:
    kind = "a number" if classes is None else f"{len(classes)} classes: {names.listing(classes)}"
    return f"{label} ({kind})"


def warn_of_lookalike_classes(label: str, classes: Sequence[str]) -> None:
    if alike := find_lookalikes(text_array(classes)):
        warn(
            f"The label {label!r} has classes that differ only in case, spacing or a final period, "
            f"such as {alike[0][:60]!r} and {alike[1][:60]!r}. Each is a class of its own. If "
            "they mean the same, give them one spelling."
        )
