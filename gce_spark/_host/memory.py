"""How much memory this process may use: the machine's, or its container's if that is less."""

from __future__ import annotations

import re
from contextlib import suppress
from itertools import product
from pathlib import Path

import psutil

_CGROUPS = (
    ("sys/fs/cgroup", "memory.max", "anon"),
    ("sys/fs/cgroup/memory", "memory.limit_in_bytes", "total_rss"),
)


def total_memory() -> int:
    return min([psutil.virtual_memory().total, *(limit for limit, _ in _containers())])


def free_memory() -> int:
    available = psutil.virtual_memory().available
    return min([available, *(limit - used for limit, used in _containers())])


def _containers(root: Path = Path("/")) -> list[tuple[int, int]]:
    """Limits and what is used of them, of this process's cgroups and of all above those.

    YARN sets its limit on a nested group. psutil does not read cgroups.
    """
    own = []
    with suppress(OSError):
        own = re.findall(r"^\d+:(?:memory)?:/(.*)", (root / "proc/self/cgroup").read_text(), re.M)
    groups = {group for path in map(Path, ["", *own]) for group in (path, *path.parents)}
    found = []
    for (mount, limit, used), group in product(_CGROUPS, groups):
        folder = root / mount / group
        with suppress(OSError, ValueError, IndexError):  # Absent, or the word "max".
            found.append((int((folder / limit).read_text()), _field(folder / "memory.stat", used)))
    return found


def _field(path: Path, name: str) -> int:
    return int(re.findall(rf"^{name}\s+(\d+)", path.read_text(), re.MULTILINE)[0])
