"""Manifests, each of which names the files of one version, and a folder's history of them."""

from __future__ import annotations

import hashlib
import json
import re
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime, timezone
from importlib import metadata
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from gce_spark._store import shard_files
from gce_spark._store.codecs import FORMAT, Stored
from gce_spark._store.files import Directory
from gce_spark._sums.shards import Place
from gce_spark.errors import StorageError

MANIFEST = "manifest.json"
DATA_FILE = re.compile(rf"[a-z]+-[0-9a-f]{{16}}\.parquet|{shard_files.NAME.pattern}")
_LIBRARIES = ("gce-spark", "numpy", "pandas", "pyarrow", "scipy", "torch", "pyspark")
_DEEPEST = 100
_CHECKED_BYTES = 4 << 20

Manifest = dict[str, Any]

_ENTRY = re.compile(r"[0-9a-f]{32}(\.staged)?\.json")
# Where there is no lock, a save in progress may share the files of a version just replaced.
_UNLOCKED_SECONDS = 3_600


def read_manifest(folder: Directory, name: str = MANIFEST) -> Manifest | None:
    data = folder.get(name)
    if data is None:
        return None
    try:
        manifest = json.loads(data.to_pybytes())
        ours, version = manifest["format"].startswith("gce_spark."), manifest["format_version"]
        newer, checksum = ours and version > FORMAT, _checksum(manifest)
    except RecursionError:
        raise _damage_error(
            folder, f"{name} is nested past the limit of {_DEEPEST} levels"
        ) from None
    except (ValueError, KeyError, TypeError, AttributeError):
        raise _damage_error(folder, f"{name} is cut short or is not gce_spark's") from None
    if newer:
        raise StorageError(
            f"{folder.shown} has format version {version}, and this gce_spark reads up to "
            f"{FORMAT}. Upgrade gce_spark."
        )
    if _depth(manifest) > _DEEPEST:
        raise _damage_error(folder, f"{name} is nested past the limit of {_DEEPEST} levels")
    if manifest.get("checksum") != checksum:
        raise _damage_error(folder, f"{name} does not match its checksum")
    return manifest


def put_manifest(folder: Directory, name: str, manifest: Manifest) -> None:
    folder.put(name, json.dumps(manifest, indent=2).encode())


def read_version(folder: Directory, manifest: Manifest) -> Stored:
    tables = {name: _read_table(folder, entry) for name, entry in manifest["files"].items()}
    stored = Stored(kind_of(manifest), manifest["format_version"], manifest, tables)
    if "shards" not in manifest:
        return stored
    return stored._replace(
        blobs=shard_files.open_shards(folder, manifest["shards"], tables["places"])
    )


def _read_table(folder: Directory, entry: dict[str, Any]) -> pa.Table:
    return pq.ParquetFile(pa.BufferReader(_read_checked(folder, entry))).read()


def is_whole(folder: Directory, *entries: dict[str, Any]) -> bool:
    with suppress(StorageError):
        for entry in entries:
            _read_checked(folder, entry)
        return True
    return False


def put_version(
    folder: Directory, stored: Stored, current: Manifest | None, place: Mapping[str, Any]
) -> Manifest:
    """Write the files that `current` does not have already, and return their manifest.

    `place` holds the keys that say where in the folder's history it stands.
    """
    shared = {entry["sha256"]: entry for entry in (current["files"].values() if current else [])}
    tables = dict(stored.tables)
    if stored.blobs:
        files, tables["places"] = shard_files.put_shards(
            folder, stored.blobs, _places(folder, current)
        )
        place = {**place, "shards": files}
    manifest = {
        "format": f"gce_spark.{stored.kind}",
        "format_version": stored.version,
        **stored.fields,
        **place,
        "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "versions": _versions(),
        "files": {n: _put_table(folder, n, table, shared) for n, table in tables.items()},
    }
    return manifest | {"checksum": _checksum(manifest)}


def _places(folder: Directory, manifest: Manifest | None) -> dict[str, Place]:
    """Of its shards, unless their file is damaged. A large file is judged by its size alone."""
    if not (manifest and "shards" in manifest and is_whole(folder, manifest["files"]["places"])):
        return {}
    entries, places = manifest["shards"], _read_table(folder, manifest["files"]["places"])
    bad = {e["name"] for e in entries if e["bytes"] < _CHECKED_BYTES and not is_whole(folder, e)}
    found = shard_files.read_places(folder, entries, places)
    return {digest: place for digest, place in found.items() if place.file.name not in bad}


def kind_of(manifest: Manifest) -> str:
    return str(manifest["format"]).removeprefix("gce_spark.")


def file_names(*manifests: Manifest) -> set[str]:
    entries = (e for own in manifests for e in (*own["files"].values(), *own.get("shards", ())))
    return {entry["name"] for entry in entries if DATA_FILE.fullmatch(entry["name"])}


def _put_table(
    folder: Directory, name: str, table: pa.Table, shared: dict[str, Any]
) -> dict[str, Any]:
    sink = pa.BufferOutputStream()
    pq.write_table(table, sink, compression="zstd", use_dictionary=["kind"])
    data = sink.getvalue()
    checksum = hashlib.sha256(data).hexdigest()
    if checksum in shared and is_whole(folder, shared[checksum]):
        return dict(shared[checksum])
    # Without the lock, another writer could be deleting an old file of the same content.
    file_name = f"{name}-{(checksum if folder.is_locked else uuid.uuid4().hex)[:16]}.parquet"
    folder.put(file_name, data)
    return {"name": file_name, "bytes": data.size, "sha256": checksum}


def _read_checked(folder: Directory, entry: dict[str, Any]) -> pa.Buffer:
    data = folder.get(entry["name"]) if DATA_FILE.fullmatch(entry["name"]) else None
    if data is None:
        raise _damage_error(folder, f"{entry['name']} is missing")
    if hashlib.sha256(data).hexdigest() != entry["sha256"]:
        raise _damage_error(folder, f"{entry['name']} is cut short or does not match its checksum")
    return data


def _damage_error(folder: Directory, why: str) -> StorageError:
    return StorageError(f"{folder.shown} is damaged: {why}. Restore it, or build it again.")


def _depth(value: Any) -> int:
    depth, level = 0, [value]
    while level := [x for x in level if isinstance(x, dict | list)]:
        level = [y for x in level for y in (x.values() if isinstance(x, dict) else x)]
        depth += 1
    return depth


def _checksum(manifest: Manifest) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions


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
    if not (forgotten or folder.listing("shards")):
        return
    # The current one first: a writer archives it before replacing it, so it cannot be missed.
    current = read_manifest(folder)
    found, all_read = _survey(folder)
    live = filter(None, [current, *(entry.manifest for entry in found), read_manifest(folder)])
    if all_read:
        needed = file_names(*live)
        for name in (unneeded := file_names(*forgotten) - needed):
            folder.delete(name)
        shard_files.sweep(folder, needed, unneeded)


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
