"""Any of Hadoop's file systems as one of pyarrow's, through the driver's JVM and not libhdfs.

Bytes pass to and from the JVM in a temporary file, since py4j would spell them out in base64.
"""

from __future__ import annotations

import io
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

import pyarrow as pa
from pyarrow import fs

from gce_spark._host.environment import driver_jvm, hadoop_conf


def open_through_jvm(path: str) -> tuple[fs.FileSystem, str] | None:
    """The file system and the path within it. None if there is no JVM that knows the scheme."""
    jvm = driver_jvm()
    if jvm is None:
        return None
    try:
        handler = HadoopHandler(jvm, hadoop_conf(), path)
    except io.UnsupportedOperation:
        return None
    return fs.PyFileSystem(handler), handler.opened_at.rstrip("/")


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if hasattr(error, "java_exception"):
            name, _, message = error.java_exception.toString().partition("\n")[0].partition(": ")
        elif type(error).__module__.startswith("pyspark"):  # It makes some of Java's its own.
            name, message = "", str(error).partition("\n")[0]
        else:
            raise
        kinds = {
            "java.io.FileNotFoundException": FileNotFoundError,
            "org.apache.hadoop.fs.UnsupportedFileSystemException": io.UnsupportedOperation,
        }
        raise kinds.get(name, OSError)((message or name).rstrip(". ")) from error


class HadoopHandler(fs.FileSystemHandler):
    """It finds, reads, writes, moves and deletes files, which is all that models need."""

    def __init__(self, jvm: Any, conf: Any, path: str) -> None:
        self._jvm, self._conf, self._hadoop = jvm, conf, jvm.org.apache.hadoop.fs
        with _as_os_errors():
            given = self._hadoop.Path(path)
            self._store = given.getFileSystem(conf)
            uri = self._store.makeQualified(given).toUri()
        self._scheme, self._authority = uri.getScheme(), uri.getAuthority()
        self.opened_at: str = uri.getPath()

    def get_type_name(self) -> str:
        return "hadoop"

    def normalize_path(self, path: str) -> str:
        return path

    def get_file_info(self, paths: list[str]) -> list[fs.FileInfo]:
        return [self._find(path) for path in paths]

    def get_file_info_selector(self, selector: fs.FileSelector) -> list[fs.FileInfo]:
        try:
            with _as_os_errors():
                found = self._store.listStatus(self._path(selector.base_dir))
        except FileNotFoundError:
            if selector.allow_not_found:
                return []
            raise
        if selector.recursive:
            self._refuse()
        return [_info(status.getPath().toUri().getPath(), status) for status in found]

    def open_input_file(self, path: str) -> pa.NativeFile:
        with _as_os_errors():
            file = self._path(path)
            size = self._store.getFileStatus(file).getLen()
            return pa.PythonFile(_Reader(self._jvm, self._store.open(file), size), "r")

    open_input_stream = open_input_file

    def open_output_stream(self, path: str, metadata: Any) -> pa.NativeFile:
        with _as_os_errors():
            return pa.PythonFile(_Writer(self._jvm, self._store.create(self._path(path))), "w")

    def move(self, src: str, dest: str) -> None:
        """Over the file that is there. HDFS does that in one step, but only for a FileContext."""
        source, target = self._path(src), self._path(dest)
        try:
            with _as_os_errors():
                context = self._hadoop.FileContext.getFileContext(target.toUri(), self._conf)
                overwrite = self._hadoop.Options.Rename.OVERWRITE
                options = self._jvm.java.lang.reflect.Array.newInstance(overwrite.getClass(), 1)
                options[0] = overwrite
                context.rename(source, target, options)
        except io.UnsupportedOperation:  # Many connectors offer no FileContext.
            with _as_os_errors():
                self._store.delete(target, False)
                if not self._store.rename(source, target):
                    raise OSError(f"{src} could not be renamed to {dest}") from None

    def delete_file(self, path: str) -> None:
        with _as_os_errors():
            if not self._store.delete(self._path(path), False):
                raise FileNotFoundError(path)

    def delete_dir(self, path: str) -> None:
        with _as_os_errors():
            self._store.delete(self._path(path), True)

    def _refuse(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("Only single files are handled through Hadoop.")

    create_dir = delete_dir_contents = delete_root_dir_contents = _refuse
    copy_file = open_append_stream = _refuse

    def _find(self, path: str) -> fs.FileInfo:
        try:
            with _as_os_errors():
                return _info(path, self._store.getFileStatus(self._path(path)))
        except FileNotFoundError:
            return fs.FileInfo(path, fs.FileType.NotFound)

    def _path(self, path: str) -> Any:
        return self._hadoop.Path(self._scheme, self._authority, path or "/")


def _info(path: str, status: Any) -> fs.FileInfo:
    modified = status.getModificationTime() * 10**6
    if status.isDirectory():
        return fs.FileInfo(path, fs.FileType.Directory, mtime_ns=modified)
    return fs.FileInfo(path, fs.FileType.File, mtime_ns=modified, size=status.getLen())


class _Reader:
    """Hadoop's input stream, with the methods that pyarrow asks of a file."""

    def __init__(self, jvm: Any, stream: Any, size: int) -> None:
        self._jvm, self._stream, self._size, self._at = jvm, stream, size, 0
        self.closed = False

    def tell(self) -> int:
        return self._at

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> None:
        self._at = offset + (0, self._at, self._size)[whence]

    def read(self, most: int) -> bytes:
        size = min(most, self._size - self._at)
        if size <= 0:
            return b""
        with tempfile.NamedTemporaryFile() as file, _as_os_errors():
            self._stream.seek(self._at)
            with closing(self._jvm.java.io.FileOutputStream(file.name)) as copy:
                self._jvm.org.apache.commons.io.IOUtils.copyLarge(self._stream, copy, 0, size)
            data = file.read()
        self._at += len(data)
        return data

    def close(self) -> None:
        self.closed = True
        with _as_os_errors():
            self._stream.close()


class _Writer:
    def __init__(self, jvm: Any, stream: Any) -> None:
        self._jvm, self._stream, self.closed = jvm, stream, False

    def write(self, data: bytes | pa.Buffer) -> None:
        with tempfile.NamedTemporaryFile() as file, _as_os_errors():
            file.write(data)
            file.flush()
            source = self._jvm.java.io.File(file.name).toPath()
            self._jvm.java.nio.file.Files.copy(source, self._stream)

    def close(self) -> None:
        self.closed = True
        with _as_os_errors():
            self._stream.close()
