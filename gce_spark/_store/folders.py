"""Folders of Parquet files and a manifest, which are always whole or absent.

A new version never touches an old one's files. The manifest, replaced last and in one step, is
what switches from one to the next. Writers take turns, where the file system has locks.
"""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from pyarrow import fs

from gce_spark._model.record import SHORT_ID, revision_of
from gce_spark._store import manifests
from gce_spark._store.codecs import Stored
from gce_spark._store.files import Directory, PathLike
from gce_spark._store.manifests import (
    DATA_FILE,
    MANIFEST,
    Manifest,
    is_whole,
    kind_of,
    put_manifest,
    put_version,
    read_manifest,
    read_version,
)
from gce_spark._store.paths import check_durable
from gce_spark.errors import SettingsError, StorageError

KEPT_MODELS = 100
_REMEMBERED = 1_000
_OVERWRITE = {"model": "--overwrite-model", "counts": "--overwrite-counts"}


def save(
    path: PathLike,
    stored: Stored,
    *,
    overwrite: bool,
    keep: int | None = None,
    bases: Sequence[str] = (),
) -> None:
    """If the folder has held any of the revisions `bases`, one of them must be current."""
    folder = _open_folder(path, stored.kind, overwrite, keep)
    with folder.errors("write"), folder.locked():
        current = _existing_manifest(folder, stored.kind, overwrite)
        _check_base(folder, stored, current, bases)
        if manifest := _put(folder, stored, current, overwrite):
            if not folder.is_locked:  # Another writer may have finished during the upload.
                current = _readable(folder)
                _check_base(folder, stored, current, bases)
            _publish(folder, manifest, current, keep)


@dataclass(frozen=True)
class Staged:
    """A version that is stored whole, and waits for a table's commit to become current."""

    folder: Directory
    manifest: Manifest | None  # None if it was current already
    keep: int | None
    is_first: bool = False  # A folder's first version is current at once, since it replaces none.

    def publish(self) -> bool:
        """Replaces no version that was saved after it. False if that is of another space."""
        if not self.manifest or self.is_first:
            return True
        with self.folder.errors("write"), self.folder.locked():
            current = _readable(self.folder)
            if current and manifests.sequence_of(current) > manifests.sequence_of(self.manifest):
                return bool(current["space_id"] == self.manifest["space_id"])
            _publish(self.folder, self.manifest, current, self.keep)
            return True

    def drop(self) -> None:
        if self.manifest is None:
            return
        with self.folder.errors("write"), self.folder.locked():
            if not self.is_first:
                self.folder.delete(manifests.entry_name(self.manifest, staged=True))
            elif _readable(self.folder) == self.manifest:
                self.folder.delete(MANIFEST)
            with suppress(StorageError):  # Beside a damaged manifest, every file may be live.
                manifests.release(self.folder, self.manifest)


def stage(path: PathLike, stored: Stored, *, overwrite: bool, keep: int | None) -> Staged:
    folder = _open_folder(path, stored.kind, overwrite, keep)
    with folder.errors("write"), folder.locked():
        current = _existing_manifest(folder, stored.kind, overwrite)
        is_first = folder.get(MANIFEST) is None
        manifest = _put(folder, stored, current, overwrite)
        if manifest and is_first:
            put_manifest(folder, MANIFEST, manifest)
        elif manifest:
            manifests.archive(folder, manifest, staged=True)
        return Staged(folder, manifest, keep, is_first)


def left_staged(path: PathLike, space_id: str) -> Staged | None:
    """The version of this space that a run staged, and was killed before publishing."""
    folder = Directory(path)
    with folder.errors("read"):
        if (_readable(folder) or {}).get("space_id") == space_id:
            return None
        for entry in reversed(manifests.entries(folder)):
            if entry.is_staged and entry.manifest["space_id"] == space_id:
                return Staged(folder, entry.manifest, None)
    return None


def read(path: PathLike, version: str | None = None) -> Stored:
    folder = Directory(path)
    with folder.errors("read"):
        manifest = _choose_version(folder, version)
        while True:
            try:
                return read_version(folder, manifest)
            except StorageError:
                # A writer may have replaced the version and removed its files meanwhile.
                previous, manifest = manifest, _choose_version(folder, version)
                if manifest == previous:
                    raise


def current(path: PathLike) -> Manifest | None:
    folder = Directory(path)
    with folder.errors("read"):
        return read_manifest(folder)


def versions(path: PathLike) -> list[tuple[Manifest, bool]]:
    """Oldest first, each with whether it is the current one."""
    folder = Directory(path)
    with folder.errors("read"):
        current, found = _readable(folder), _all(folder)
        return [
            (manifest, manifest == current) for manifest in found or [_choose_version(folder, None)]
        ]


def roll_back(path: PathLike, version: str) -> None:
    folder = Directory(path)
    with folder.errors("write"):
        _choose_version(
            folder, version
        )  # Before the lock, which would make a folder where there is none.
        with folder.locked():
            manifest = _choose_version(folder, version)
            read_version(folder, manifest)
            _replace(folder, manifest, _readable(folder))


def check_target(path: PathLike, kind: str, *, overwrite: bool) -> Manifest | None:
    """Refuse now what a later save would refuse. Returns the manifest that is there."""
    folder = Directory(path)
    with folder.errors("write"):
        manifest = _existing_manifest(folder, kind, overwrite)
        if manifest is None or overwrite:
            folder.probe()
        return manifest


def occupied_error(path: PathLike, kind: str) -> StorageError:
    held = "a different model" if kind == "model" else "different counts"
    return StorageError(
        f"{path} already holds {held}. Choose another folder, or replace it with "
        f"{_OVERWRITE[kind]} (overwrite=True in Python)."
    )


def _open_folder(path: PathLike, kind: str, overwrite: bool, keep: int | None) -> Directory:
    if keep is not None and keep < 1:
        raise SettingsError(f"keep_versions must be at least 1, not {keep}.")
    folder = Directory(path)
    with folder.errors("write"):
        _existing_manifest(folder, kind, overwrite)  # A folder that is refused gets no lock file.
    return folder


def _check_base(
    folder: Directory, stored: Stored, current: Manifest | None, bases: Sequence[str]
) -> None:
    if current is None or _revision(current) in (*bases, _revision(stored.fields)):
        return
    if bases and not set(bases).isdisjoint(_held(_all(folder))):
        raise StorageError(
            f"{folder.shown} has moved on to model {current['id'][:SHORT_ID]} since this one was "
            "made from it, and saving would undo that. Load the folder again, and repeat the "
            "extension. To go back on purpose, use `gce-spark rollback`."
        )


def _put(
    folder: Directory, stored: Stored, current: Manifest | None, overwrite: bool
) -> Manifest | None:
    """Write a version's files, unless it is there already."""
    if current is not None and not overwrite:
        is_same_space = current.get("space_id") == stored.fields.get("space_id")
        if not is_same_space or _revision(current) != _revision(stored.fields):
            raise occupied_error(folder.shown, stored.kind)
        if is_whole(folder, *current["files"].values(), *current.get("shards", ())):
            return None
    known = _all(folder)
    sequence = max(map(manifests.sequence_of, known), default=0) + 1
    earlier = {"earlier": _held(known)[-_REMEMBERED:]} if known else {}
    return put_version(folder, stored, current, {"sequence": sequence, **earlier})


def _revision(manifest: Manifest) -> str:
    return revision_of(manifest["id"], manifest["info"])


def _held(known: list[Manifest]) -> list[str]:
    """The revisions that the folder has held, oldest first, whether or not it still keeps them."""
    revisions = (r for m in known for r in (*m.get("earlier", ()), _revision(m)))
    return list(dict.fromkeys(revisions))


def _publish(
    folder: Directory, manifest: Manifest, current: Manifest | None, keep: int | None
) -> None:
    _replace(folder, manifest, current)
    manifests.expire(folder, manifest, keep or (KEPT_MODELS if kind_of(manifest) == "model" else 1))


def _replace(folder: Directory, manifest: Manifest, current: Manifest | None) -> None:
    if current is not None and current["id"] != manifest["id"]:
        manifests.archive(folder, current)
    put_manifest(folder, MANIFEST, manifest)
    folder.delete(manifests.entry_name(manifest, staged=True))
    if folder.is_locked:  # Or another writer may just have archived it.
        folder.delete(manifests.entry_name(manifest))


def _readable(folder: Directory) -> Manifest | None:
    with suppress(StorageError):
        return read_manifest(folder)
    return None


def _all(folder: Directory) -> list[Manifest]:
    found = [*(entry.manifest for entry in manifests.entries(folder)), _readable(folder)]
    by_id = {manifest["id"]: manifest for manifest in found if manifest}
    return sorted(by_id.values(), key=manifests.sequence_of)


def _choose_version(folder: Directory, version: str | None) -> Manifest:
    if version is None and (current := read_manifest(folder)):
        return current
    known = _all(folder)
    if not known:
        raise StorageError(
            f"There is no model or counts folder at {folder.shown}: it has no {MANIFEST}. "
            "Check the path, or run fit or count first."
        )
    found = [manifest for manifest in known if version and manifest["id"].startswith(version)]
    if len(found) != 1:
        lacking = f"no single version {version!r}" if version else f"no {MANIFEST}"
        raise StorageError(
            f"{folder.shown} has {lacking}. `gce-spark history` lists its versions, "
            "and `gce-spark rollback` makes one current."
        )
    return found[0]


def _existing_manifest(folder: Directory, kind: str, overwrite: bool) -> Manifest | None:
    """The manifest that a save of this kind would replace."""
    check_durable(folder.shown)
    if folder.filesystem.get_file_info(folder.root).type == fs.FileType.File:
        raise StorageError(f"{folder.shown} is a file. Name a folder for the {kind}.")
    present = [file.base_name for file in folder.listing()]
    if "_delta_log" in present and MANIFEST not in present:
        raise StorageError(
            f"{folder.shown} is a Delta table, whose VACUUM would delete the {kind}. "
            "Choose another folder."
        )
    try:
        manifest = read_manifest(folder)
    except StorageError:
        if not any(map(DATA_FILE.fullmatch, present)):
            raise StorageError(
                f"{folder.shown} holds another program's {MANIFEST}. Choose another folder."
            ) from None
        if overwrite:
            return None
        raise
    if manifest is not None and kind_of(manifest) != kind:
        raise StorageError(
            f"{folder.shown} is a {manifest['format']} folder. Give the {kind} its own."
        )
    return manifest
