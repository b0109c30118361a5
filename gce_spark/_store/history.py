"""The versions of a folder beside its current one, each a manifest under `history/`."""

from __future__ import annotations

import re
import time
from contextlib import suppress
from typing import NamedTuple

from gce_spark._store.files import Directory
from gce_spark._store.manifests import Manifest, file_names, put_manifest, read_manifest
from gce_spark.errors import StorageError

_ENTRY = re.compile(r"[0-9a-f]{32}(\.staged)?\.json")
# Where there is no lock, a save in progress may share the files of a version just replaced.
_UNLOCKED_SECONDS = 3_600


class Entry(NamedTuple):
    name: str
    manifest: Manifest
    written: float

    @property
    def is_staged(self) -> bool:
        """Saved ahead of a table's commit, and not yet made current."""
        return ".staged" in self.name


def entry_name(manifest: Manifest, *, staged: bool = False) -> str:
    return f"history/{manifest['id']}{'.staged' * staged}.json"


def archive(folder: Directory, manifest: Manifest, *, staged: bool = False) -> None:
    folder.create("history")
    put_manifest(folder, entry_name(manifest, staged=staged), manifest)


def sequence_of(manifest: Manifest) -> int:
    return int(manifest.get("sequence", 0))


def entries(folder: Directory) -> list[Entry]:
    """Oldest first. One that cannot be read is left out."""
    return _survey(folder)[0]


def expire(folder: Directory, current: Manifest, keep: int) -> None:
    """Forget all but `keep` versions, the current one among them."""
    others = [e for e in entries(folder) if not e.is_staged or _is_outdated(e, current, keep)]
    old = others[: max(0, len(others) - keep + 1)]
    settled = time.time() - _UNLOCKED_SECONDS
    old = [entry for entry in old if folder.is_locked or entry.written < settled]
    for entry in old:
        folder.delete(entry.name)
    release(folder, *(entry.manifest for entry in old))


def release(folder: Directory, *forgotten: Manifest) -> None:
    """Delete the files of forgotten versions, unless a live manifest may name them."""
    if not forgotten:
        return
    # The current one first: a writer archives it before replacing it, so it cannot be missed.
    current = read_manifest(folder)
    found, all_read = _survey(folder)
    live = filter(None, [current, *(entry.manifest for entry in found), read_manifest(folder)])
    if all_read:
        for name in file_names(*forgotten) - file_names(*live):
            folder.delete(name)


def _is_outdated(staged: Entry, current: Manifest, keep: int) -> bool:
    return sequence_of(current) - sequence_of(staged.manifest) > keep


def _survey(folder: Directory) -> tuple[list[Entry], bool]:
    files = [file for file in folder.listing("history") if _ENTRY.fullmatch(file.base_name)]
    found = []
    for file in files:
        with suppress(StorageError):
            if manifest := read_manifest(folder, name := f"history/{file.base_name}"):
                found.append(Entry(name, manifest, (file.mtime_ns or time.time_ns()) / 1e9))
    found.sort(key=lambda entry: (sequence_of(entry.manifest), entry.manifest["created"]))
    return found, len(found) == len(files)
