"""Warnings and progress on stderr: bars on a terminal or in a notebook, and else plain lines."""

import re
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from gce_spark.errors import GceWarning

_CONTROLS = re.compile(r"[\0-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")

Update = Callable[[int, int], None]

_LINE_SECONDS = 30
_quiet: ContextVar[bool] = ContextVar("quiet", default=False)
_seconds: ContextVar[dict[str, float] | None] = ContextVar("seconds", default=None)
_notes: ContextVar[dict[str, Any] | None] = ContextVar("notes", default=None)


def printable(text: str) -> str:
    """With the characters that steer a terminal written as escapes."""
    return _CONTROLS.sub(lambda found: ascii(found[0])[1:-1], text)


def warn(message: str) -> None:
    warnings.warn(printable(message), GceWarning, stacklevel=2)


@contextmanager
def silence(quiet: bool = True) -> Iterator[None]:
    token = _quiet.set(quiet or _quiet.get())
    try:
        yield
    finally:
        _quiet.reset(token)


@contextmanager
def timings() -> Iterator[dict[str, float]]:
    """Collect the seconds that each stage takes."""
    seconds: dict[str, float] = {}
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


@contextmanager
def noting(report: dict[str, Any]) -> Iterator[None]:
    """Have `note` write into this report."""
    token = _notes.set(report)
    try:
        yield
    finally:
        _notes.reset(token)


def note(key: str, value: Any) -> None:
    if (report := _notes.get()) is not None:
        report[key] = value


def say(message: str) -> None:
    if not _quiet.get():
        _print(message)


@contextmanager
def stage(name: str) -> Iterator[Update]:
    """Announce a step. Call what it yields with (done, total) as the step goes on."""
    started = time.monotonic()
    interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
    with _bar(name) if interactive and not _quiet.get() else _lines(name) as update:
        yield update
    spent = time.monotonic() - started
    if (seconds := _seconds.get()) is not None:
        seconds[name] = spent
    say(f"{name}: done in {spent:.1f} s")


@contextmanager
def _bar(name: str) -> Iterator[Update]:
    from tqdm import tqdm

    shape = "{desc} {bar:30} {n_fmt}/{total_fmt} [{elapsed}]"
    with tqdm(desc=name, total=1, leave=False, bar_format=shape, file=sys.stderr) as bar:

        def update(done: int, total: int) -> None:
            bar.total = total
            bar.update(done - bar.n)

        yield update


@contextmanager
def _lines(name: str) -> Iterator[Update]:
    last, quiet = time.monotonic(), _quiet.get()  # Another thread may call `update`.

    def update(done: int, total: int) -> None:
        nonlocal last
        if not quiet and time.monotonic() - last >= _LINE_SECONDS:
            last = time.monotonic()
            _print(f"{name}: {done} of {total}")

    say(f"{name} ...")
    yield update


def _print(message: str) -> None:
    print(printable(message), file=sys.stderr, flush=True)
