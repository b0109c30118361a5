"""Folders of Parquet files and a manifest, which are always whole or absent.

Data files are named by their checksum, so a new version never touches an old one's files. The
manifest, replaced in one step, is what switches from one version to the next.
"""

from __future__ import annotations

import hashlib
import json
import re
from contextlib import suppress
from datetime import datetime, timezone
from importlib import metadata
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import fs

from gce_spark._store.codecs import CODECS
from gce_spark._store.files import Directory, PathLike
from gce_spark._store.paths import check_durable
from gce_spark._store.stored import Stored
from gce_spark.errors import StorageError

MANIFEST = "manifest.json"

_DATA_FILE = re.compile(r"[a-z]+-[0-9a-f]{16}\.parquet")
_LIBRARIES = ("gce-spark", "numpy", "pandas", "pyarrow", "scipy", "torch", "pyspark")
_OVERWRITE = {"model": "--overwrite-model", "counts": "--overwrite-counts"}

Manifest = dict[str, Any]


def save(path: PathLike, stored: Stored, *, overwrite: bool) -> None:
    folder, (kind, version, fields, tables) = _Folder(path), stored
    with folder.errors("write"):
        old = folder.occupant(kind, overwrite=overwrite)
        if old is not None and not overwrite:
            if any(old.get(key) != fields.get(key) for key in ("id", "space_id")):
                raise occupied(path, kind)
            if folder.is_whole(old):
                return
        folder.create()
        manifest = {
            "format": f"gce_spark.{kind}",
            "format_version": version,
            **fields,
            "created": datetime.now(timezone.utc).isoformat(timespec="seconds"),
            "versions": _versions(),
            "files": {name: folder.put_table(name, table) for name, table in tables.items()},
        }
        manifest["checksum"] = _checksum(manifest)
        folder.put(MANIFEST, json.dumps(manifest, indent=2).encode())
    # Only the files of the version just replaced: any others may be another writer's.
    for name in _file_names(old) - _file_names(manifest):
        folder.delete(name)


def read(path: PathLike) -> Stored:
    folder = _Folder(path)
    with folder.errors("read"):
        manifest = folder.manifest()
        while manifest is not None:
            try:
                kind = manifest["format"].removeprefix("gce_spark.")
                return Stored(kind, manifest["format_version"], manifest, folder.tables(manifest))
            except StorageError:
                # A writer may have replaced the version and removed its files meanwhile.
                previous, manifest = manifest, folder.manifest()
                if manifest == previous:
                    raise
    raise StorageError(
        f"There is no model or counts folder at {path}: it has no {MANIFEST}. "
        "Check the path, or run fit or count first."
    )


def check_target(path: PathLike, kind: str, *, overwrite: bool) -> Manifest | None:
    """Refuse now what a later save would refuse. Returns the manifest that is there."""
    folder = _Folder(path)
    with folder.errors("write"):
        manifest = folder.occupant(kind, overwrite=overwrite)
        if manifest is None or overwrite:
            folder.probe()
        return manifest


def occupied(path: PathLike, kind: str) -> StorageError:
    held = "a different model" if kind == "model" else "different counts"
    return StorageError(
        f"{path} already holds {held}. Choose another folder, or replace it with "
        f"{_OVERWRITE[kind]} (overwrite=True in Python)."
    )


class _Folder(Directory):
    def damaged(self, why: str) -> StorageError:
        return StorageError(f"{self.shown} is damaged: {why}. Restore it, or build it again.")

    def manifest(self) -> Manifest | None:
        data = self.get(MANIFEST)
        if data is None:
            return None
        try:
            manifest = json.loads(data.to_pybytes())
            ours, version = manifest["format"].startswith("gce_spark."), manifest["format_version"]
            newer = ours and version > max(CODECS)
        except (ValueError, KeyError, TypeError, AttributeError):
            raise self.damaged(f"{MANIFEST} is cut short or is not gce_spark's") from None
        if newer:
            raise StorageError(
                f"{self.shown} has format version {version}, and this gce_spark reads up to "
                f"{max(CODECS)}. Upgrade gce_spark."
            )
        if manifest.get("checksum") != _checksum(manifest):
            raise self.damaged(f"{MANIFEST} does not match its checksum")
        return manifest

    def occupant(self, kind: str, *, overwrite: bool) -> Manifest | None:
        """The manifest that a save of this kind would replace."""
        check_durable(self.shown)
        if self.filesystem.get_file_info(self.root).type == fs.FileType.File:
            raise StorageError(f"{self.shown} is a file. Name a folder for the {kind}.")
        try:
            manifest = self.manifest()
        except StorageError:
            entries = self.filesystem.get_file_info(fs.FileSelector(self.root))
            if not any(_DATA_FILE.fullmatch(entry.base_name) for entry in entries):
                raise StorageError(
                    f"{self.shown} holds another program's {MANIFEST}. Choose another folder."
                ) from None
            if overwrite:
                return None
            raise
        if manifest is not None and manifest["format"] != f"gce_spark.{kind}":
            raise StorageError(
                f"{self.shown} is a {manifest['format']} folder. Give the {kind} its own."
            )
        return manifest

    def tables(self, manifest: Manifest) -> dict[str, pa.Table]:
        tables = {}
        for name, entry in manifest["files"].items():
            data = self.get(entry["name"]) if _DATA_FILE.fullmatch(entry["name"]) else None
            if data is None:
                raise self.damaged(f"{entry['name']} is missing")
            if hashlib.sha256(data).hexdigest() != entry["sha256"]:
                raise self.damaged(f"{entry['name']} is cut short or does not match its checksum")
            tables[name] = pq.ParquetFile(pa.BufferReader(data)).read()
        return tables

    def is_whole(self, manifest: Manifest) -> bool:
        with suppress(StorageError):
            return bool(self.tables(manifest))
        return False

    def put_table(self, name: str, table: pa.Table) -> dict[str, Any]:
        sink = pa.BufferOutputStream()
        pq.write_table(table, sink, compression="zstd", use_dictionary=["kind"])
        data = sink.getvalue()
        checksum = hashlib.sha256(data).hexdigest()
        file_name = f"{name}-{checksum[:16]}.parquet"
        self.put(file_name, data)
        return {"name": file_name, "bytes": data.size, "sha256": checksum}


def _checksum(manifest: Manifest) -> str:
    content = {key: value for key, value in manifest.items() if key != "checksum"}
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()


def _file_names(manifest: Manifest | None) -> set[str]:
    entries = manifest["files"].values() if manifest else []
    return {entry["name"] for entry in entries if _DATA_FILE.fullmatch(entry["name"])}


def _versions() -> dict[str, str]:
    versions = {}
    for library in _LIBRARIES:
        with suppress(metadata.PackageNotFoundError):
            versions[library] = metadata.version(library)
    return versions
