"""How much memory this process may use: the machine's, or its container's if that is less."""

from __future__ import annotations

import re
from contextlib import suppress
from pathlib import Path

import psutil

_CGROUPS = (
    ("/sys/fs/cgroup", "memory.max", "anon"),
    ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _containers())])


def free_memory() -> int:
    available = psutil.virtual_memory().available
    return min([available, *(limit - used for limit, used in _containers())])


def _containers() -> list[tuple[int, int]]:
    """Limits and what is used of them. psutil does not read cgroups."""
    found = []
    for folder, limit, used in _CGROUPS:
        with suppress(OSError, ValueError, IndexError):  # Absent, or the word "max".
            found.append(
                (int(Path(folder, limit).read_text()), _field(Path(folder, "memory.stat"), used))
            )
    return found


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)[0])
