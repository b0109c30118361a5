"""The files that hold a version's shards.

Each is uncompressed Parquet with a row for each shard, so that Spark can write and read it on any
file system, while others read or map a shard's bytes where they lie. Shards go by their digests,
and a new version writes only those that its folder lacks.
"""

from __future__ import annotations

import hashlib
import re
import time
import uuid
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakSet

import pyarrow as pa
import pyarrow.parquet as pq

from gce_spark._store.files import Directory
from gce_spark._store.paths import local_path, name_of, qualify
from gce_spark._sums.shards import File, Place, damaged_error, digest_of, locate_shards

Blobs = Mapping[str, Any]  # each shard's bytes or `Place`, by its digest
Entry = dict[str, Any]  # of a file, in a manifest

NAME = re.compile(r"shards-[0-9a-f]{16}\.parquet|shards/\d+-[0-9a-f]{16}/\w[\w.-]*\.parquet")

_FILE_BYTES = 64 << 20
_READ_AT_ONCE = 64 << 20  # Up to so many bytes of a version are read and checked as it opens.
_ABANDONED_SECONDS = 86_400


# The files of each subfolder that this process has made, for as long as anything in it uses them.
made_here: dict[str, WeakSet[File]] = {}


def new_subfolder() -> str:
    """For Spark to write into. Its name tells its age."""
    return f"shards/{int(time.time())}-{uuid.uuid4().hex[:16]}"


def address_of(folder: Directory, name: str) -> str:
    """For Spark, to which a bare path may mean HDFS."""
    is_dbfs = folder.shown.startswith("dbfs:")
    local = None if is_dbfs else local_path(folder.shown)
    root = local if local and local.startswith("/Volumes/") else local and f"file:{local}"
    return f"{(root or qualify(folder.shown)).rstrip('/')}/{name}"


def file_in(folder: Directory, entry: Entry) -> File:
    path = f"{folder.root}/{entry['name']}"
    return File(
        name_of(folder.shown),
        entry["name"],
        entry["bytes"],
        entry["sha256"],
        address_of(folder, entry["name"]),
        path if folder.is_local else None,
        partial(folder.filesystem.open_input_file, path),
    )


def is_there(folder: Directory, entry: Entry) -> bool:
    """Going by its size."""
    found = folder.filesystem.get_file_info(f"{folder.root}/{entry['name']}")
    return bool(NAME.fullmatch(entry["name"]) and found.size == entry["bytes"])


def read_places(folder: Directory, entries: list[Entry], places: pa.Table) -> dict[str, Place]:
    files = [file_in(folder, entry) for entry in entries]
    columns = (places[name].to_pylist() for name in ("digest", "file", "offset", "length", "row"))
    return {digest: Place(files[at], *rest) for digest, at, *rest in zip(*columns, strict=True)}


def open_shards(folder: Directory, entries: list[Entry], places: pa.Table) -> Blobs:
    """Those of a large version are read and checked when they are first needed."""
    found = read_places(folder, entries, places)
    files = {place.file for place in found.values()}
    for entry in entries:
        if not is_there(folder, entry):
            raise damaged_error(f"{folder.shown}/{entry['name']}")
    if sum(file.size for file in files) > _READ_AT_ONCE:
        for file in files:  # Now, so that it outlasts the version.
            _ = file.path and file.mapped
        return found
    contents = {file: folder.get(file.name) or b"" for file in files}
    for file, data in contents.items():
        if hashlib.sha256(data).hexdigest() != file.sha256:
            raise damaged_error(f"{folder.shown}/{file.name}")
    return {d: bytes(contents[p.file][p.offset : p.offset + p.length]) for d, p in found.items()}


def put_shards(
    folder: Directory, blobs: Blobs, shared: Mapping[str, Place]
) -> tuple[list[Entry], pa.Table]:
    """The files that hold them all, and where in those each lies."""
    own = name_of(folder.shown)
    lying = {d: p for d, p in blobs.items() if isinstance(p, Place) and p.file.folder == own}
    known = {digest: place for digest, place in {**lying, **shared}.items() if digest in blobs}
    kept = {file for file in {p.file for p in known.values()} if is_there(folder, _entry(file))}
    places = {digest: place for digest, place in known.items() if place.file in kept}
    for group in _in_groups({d: blob for d, blob in blobs.items() if d not in places}):
        places |= _put_file(folder, group)
    entries = {place.file.name: _entry(place.file) for place in places.values()}
    numbers, ordered = {name: at for at, name in enumerate(sorted(entries))}, sorted(places)
    table = {
        "digest": ordered,
        "file": [numbers[places[digest].file.name] for digest in ordered],
        **{key: [getattr(places[d], key) for d in ordered] for key in ("offset", "length", "row")},
    }
    return [entries[name] for name in numbers], pa.table(table)


def sweep(folder: Directory, live: set[str], forgotten: set[str]) -> None:
    """Delete Spark's subfolders that no version needs. One that a job may yet save gets a day."""
    for found in folder.listing("shards"):
        inner, made = f"shards/{found.base_name}/", found.base_name.partition("-")[0]
        is_abandoned = made.isdigit() and int(made) < time.time() - _ABANDONED_SECONDS
        is_spent = not made_here.get(inner[:-1], True)
        is_over = is_abandoned or is_spent or any(name.startswith(inner) for name in forgotten)
        if is_over and not any(name.startswith(inner) for name in live):
            delete_subfolder(folder, inner)


def delete_subfolder(folder: Directory, inner: str) -> None:
    with suppress(OSError):
        folder.filesystem.delete_dir(f"{folder.root}/{inner.rstrip('/')}")


def bytes_of(digest: str, blob: Any) -> bytes:
    if not isinstance(blob, Place):
        return bytes(blob)
    if digest_of(data := blob.read()) != digest:
        raise damaged_error(blob.file.address)
    return bytes(data)


def _entry(file: File) -> Entry:
    return {"name": file.name, "bytes": file.size, "sha256": file.sha256}


def _in_groups(blobs: Blobs) -> Iterator[dict[str, bytes]]:
    group, size = dict[str, bytes](), 0
    for digest, blob in blobs.items():
        group[digest] = bytes_of(digest, blob)
        if (size := size + len(group[digest])) >= _FILE_BYTES:
            yield group
            group, size = {}, 0
    if group:
        yield group


def _put_file(folder: Directory, blobs: Mapping[str, bytes]) -> dict[str, Place]:
    rows = {"part": pa.array(range(len(blobs)), pa.int32()), "data": pa.array(blobs.values())}
    sink, plain = pa.BufferOutputStream(), {"use_dictionary": False, "write_statistics": False}
    pq.write_table(pa.table(rows), sink, compression="none", **plain)
    content, name = sink.getvalue().to_pybytes(), f"shards-{uuid.uuid4().hex[:16]}.parquet"
    folder.put(name, content)
    sha256 = hashlib.sha256(content).hexdigest()
    file = file_in(folder, {"name": name, "bytes": len(content), "sha256": sha256})
    offsets = locate_shards(content, blobs.values())
    return {
        digest: Place(file, offset, len(blobs[digest]), row)
        for row, (digest, offset) in enumerate(zip(blobs, offsets, strict=True))
    }
