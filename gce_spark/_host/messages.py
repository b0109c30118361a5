"""Warnings, and users' text on its way to a terminal."""

import re
import warnings

from gce_spark.errors import GceWarning

_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With the characters that steer a terminal written as escapes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def warn(message: str) -> None:
    warnings.warn(printable(message), GceWarning, stacklevel=2)
