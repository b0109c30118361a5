"""Optional dependencies: say how to install one rather than fail on its import, or later."""

from __future__ import annotations

import re
from contextlib import suppress
from importlib import metadata
from importlib.util import find_spec

from gce_spark.errors import MissingExtraError

# Platforms bring their own, which pip is never asked about.
_OLDEST = {
    "pyspark": ("pyspark", (3, 5)),
    "torch": ("torch", (2, 0)),
    "sklearn": ("scikit-learn", (1, 6)),
    "lightgbm": ("lightgbm", (4,)),
    "gensim": ("gensim", (4, 3)),
    "pyarrow": ("pyarrow", (14,)),
}


def version_of(package: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", metadata.version(package))[:2]))


def require(module: str, extra: str, purpose: str, at_least: tuple[int, ...] = ()) -> None:
    if find_spec(module) is None:
        raise MissingExtraError(
            f"{purpose} needs {module}, which is not installed. "
            f"In a clone of gce_spark, run: pip install '.[{extra}]'"
        )
    package, oldest = _OLDEST.get(module, (module, ()))
    oldest = max(oldest, at_least)
    with suppress(metadata.PackageNotFoundError):  # As under spark-submit, which brings a zip.
        if version_of(package) < oldest:
            wanted = ".".join(map(str, oldest))
            raise MissingExtraError(
                f"{purpose} needs {package} {wanted} or later, and {metadata.version(package)} is "
                f"installed. Run: pip install '{package}>={wanted}'"
            )
