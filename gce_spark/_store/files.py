"""Single files that appear whole or not at all, on any file system."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from pyarrow import fs

from gce_spark._store.paths import locate
from gce_spark.errors import StorageError

PathLike = str | os.PathLike[str]
_MOUNTS = Path("/proc/self/mountinfo")
# A mount's type and options, where `flock` may succeed without any other host hearing of it.
_HOST_LOCKS = re.compile(r"^(fuse|virtiofs)|,(local_lock=(all|flock)|localflock)\b")


def write_file(path: PathLike, data: bytes | pa.Buffer) -> None:
    """A single file, such as a report, which appears whole or not at all."""
    parent, name = os.path.split(os.fspath(path))
    folder = Directory(parent or ".")
    with folder.errors("write into"):
        folder.create()
        folder.put(name, data)


def read_file(path: PathLike) -> bytes:
    parent, name = os.path.split(os.fspath(path))
    folder = Directory(parent or ".")
    with folder.errors("read from"):
        data = folder.get(name)
    if data is None:
        raise StorageError(f"There is no file {os.fspath(path)}. Check the path.")
    return bytes(data)


def check_file(path: PathLike, kind: str, is_ours: Callable[[pa.NativeFile], bool]) -> None:
    """Refuse a file that `write_file` could not write, or that is there and of another kind."""
    file = Directory(path)
    with file.errors("write"):
        found = file.filesystem.get_file_info(file.root)
        if found.type == fs.FileType.Directory:
            raise StorageError(f"{file.shown} is a folder. Name a file.")
        if found.base_name == "manifest.json" or "/_delta_log/" in file.root:
            raise StorageError(f"{file.shown} would pass for part of a model or table. Rename it.")
        if found.size:
            with file.filesystem.open_input_file(file.root) as content:
                if not is_ours(content):
                    raise StorageError(
                        f"{file.shown} exists and is not {kind} of gce_spark's. "
                        "Name another file, or remove it."
                    )
        Directory(os.path.dirname(file.shown) or ".").probe()


def exists(path: PathLike) -> bool:
    filesystem, inside = locate(os.fspath(path))
    return bool(filesystem.get_file_info(inside).type != fs.FileType.NotFound)


def _locks_one_host(path: str) -> bool:
    if not _MOUNTS.exists():  # Only Linux tells.
        return False
    device = os.stat(path).st_dev
    pattern = rf"(?m)^\d+ \d+ {os.major(device)}:{os.minor(device)} .* - (.*)"
    return any(map(_HOST_LOCKS.search, re.findall(pattern, _MOUNTS.read_text("latin-1"))))


class Directory:
    def __init__(self, path: PathLike) -> None:
        self.shown = os.fspath(path)
        self.filesystem, self.root = locate(self.shown)
        self.is_local = isinstance(self.filesystem, fs.LocalFileSystem)
        self.is_locked = False

    @contextmanager
    def errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise StorageError(
                f"Cannot {verb} {self.shown}: {error}. Check the path and its permissions."
            ) from error

    def create(self, inner: str = "") -> None:
        if self.is_local:  # Object stores have no folders, and HDFS makes them as needed.
            self.filesystem.create_dir(f"{self.root}/{inner}")

    def listing(self, inner: str = "") -> list[fs.FileInfo]:
        selector = fs.FileSelector(f"{self.root}/{inner}".rstrip("/") or "/", allow_not_found=True)
        with suppress(FileNotFoundError):  # Raised all the same if the folder appears meanwhile.
            return list(self.filesystem.get_file_info(selector))
        return []

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Create the folder, and be its only writer if it has locks. A dead holder's is freed."""
        self.create()
        with ExitStack() as stack:
            if self.is_local:
                with suppress(ImportError, OSError):  # Windows and some mounts have none.
                    import fcntl

                    fcntl.flock(
                        stack.enter_context(open(f"{self.root}/.lock", "ab")), fcntl.LOCK_EX
                    )
                    self.is_locked = not _locks_one_host(self.root)
            try:
                yield
            finally:
                self.is_locked = False

    def probe(self) -> None:
        """Show that a file can be written here, and leave nothing behind."""
        name = f".probe-{uuid.uuid4().hex}"
        if not self.is_local:
            self.put(name, b"")
            self.delete(name)
            return
        nearest = self.root
        while not os.path.exists(nearest):
            nearest = os.path.dirname(nearest)
        probe = os.path.join(nearest, name)
        open(probe, "xb").close()
        os.remove(probe)

    def get(self, name: str) -> pa.Buffer | None:
        path = f"{self.root}/{name}"
        if self.filesystem.get_file_info(path).type != fs.FileType.File:
            return None
        with suppress(FileNotFoundError), self.filesystem.open_input_file(path) as file:
            return file.read_buffer()
        return None

    def put(self, name: str, data: bytes | pa.Buffer) -> None:
        """Write a file that appears whole or not at all."""
        path = f"{self.root}/{name}"
        # Beside the file, since a rename makes no folders.
        draft_name = f"{name[: name.rfind('/') + 1]}.{uuid.uuid4().hex}.tmp"
        draft = f"{self.root}/{draft_name}"
        if self.is_local:
            try:
                with open(draft, "xb") as file:
                    file.write(data)
                    file.flush()
                    with suppress(OSError):  # Some FUSE mounts have no fsync.
                        os.fsync(file.fileno())
                os.replace(draft, path)
            finally:
                with suppress(FileNotFoundError):
                    os.remove(draft)
            return
        if self.filesystem.type_name in ("s3", "gcs"):  # An upload shows once it is complete.
            self._upload(path, data)
            return
        try:
            self._upload(draft, data)
            if self.filesystem.type_name == "hdfs":  # libhdfs refuses a target that exists.
                self.delete(name)
            self.filesystem.move(draft, path)
        except pa.ArrowNotImplementedError:  # Azure renames only in a hierarchical namespace.
            try:
                self.filesystem.copy_file(draft, path)
            finally:
                self.delete(draft_name)
        except OSError:
            self.delete(draft_name)
            raise

    def _upload(self, path: str, data: bytes | pa.Buffer) -> None:
        with self.filesystem.open_output_stream(path, None) as stream:
            stream.write(data)

    def delete(self, name: str) -> None:
        with suppress(OSError):
            self.filesystem.delete_file(f"{self.root}/{name}")
