"""Where Spark's files are, as an executor's pyarrow opens it, and proof that it is that place."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pyarrow import fs

from gce_spark.errors import StorageError

UNREACHABLE = "an executor's pyarrow cannot see"
_IN_AWS_PROFILE = re.compile(r"(?m)^\s*(aws_access_key_id|credential_process|role_arn|sso_\w+)\s*=")


@dataclass(frozen=True)
class Store:
    """Local files, unless there are options for S3."""

    options: Mapping[str, Any] = field(default_factory=dict, repr=False)  # Some are secrets.
    prefix: str = ""  # the bucket, with which pyarrow's paths begin
    # If the options hold no credentials, where Hadoop looks for them, in order.
    credentials: tuple[str, ...] = ()
    # Environment variables that would send pyarrow to another endpoint than Spark's.
    diverted_by: tuple[str, ...] = ()

    @property
    def is_local(self) -> bool:
        return not self.options

    def open(self) -> fs.FileSystem:
        """Refuses, before any connection, to go elsewhere than Spark or as someone else."""
        for name in filter(os.environ.get, self.diverted_by):
            raise OSError(f"{name} names an endpoint that Spark's settings do not")
        if self.credentials:
            at_hand = _credentials_at_hand()
            if next((c for c in self.credentials if c in at_hand), None) != at_hand[0]:
                raise OSError(f"it would use the credentials of the {at_hand[0]}, and Spark not")
        return fs.LocalFileSystem() if self.is_local else fs.S3FileSystem(**self.options)


@dataclass(frozen=True)
class Probe:
    """A file that the driver has seen through Hadoop. Whoever sees it too is in the same folder."""

    store: Store
    subject: str  # what to call the folder
    path: str  # as pyarrow names it
    size: int = 0
    tail: int = 0  # how many bytes at the file's end the digest is of
    digest: str = ""

    def open_store(self) -> fs.FileSystem:
        try:
            store = self.store.open()
            found = store.get_file_info(self.path)
            if found.type != fs.FileType.File:
                raise OSError("it finds no file where Spark has one")
            if found.size != self.size or (self.tail and self._read_digest(store) != self.digest):
                raise OSError("it finds another file than Spark does")
        # pyarrow may be built without S3, or be too old for one of its options.
        except (OSError, ImportError, AttributeError, TypeError, ValueError) as error:
            why = str(error).strip().partition("\n")[0][:200].rstrip(".")
            raise StorageError(f"{UNREACHABLE} {self.subject}: {why}") from None
        return store

    def find_fault(self) -> str | None:
        try:
            self.open_store()
        except StorageError as error:
            return str(error)
        return None

    def _read_digest(self, store: fs.FileSystem) -> str:
        with store.open_input_file(self.path) as file:
            return digest_of(file.read_at(self.tail, self.size - self.tail))


def digest_of(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _credentials_at_hand() -> list[str]:
    """Those that this host has, in the order in which pyarrow tries them."""
    variable = os.environ.get
    files = (
        variable("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials"),
        variable("AWS_CONFIG_FILE", "~/.aws/config"),
    )
    found = {
        "environment": variable("AWS_ACCESS_KEY_ID"),
        "profile": any(map(_has_aws_credentials, files)),
        "web identity": variable("AWS_WEB_IDENTITY_TOKEN_FILE"),
    }
    return [*(name for name, is_there in found.items() if is_there), "machine"]


def _has_aws_credentials(path: str) -> bool:
    with suppress(OSError):
        return bool(_IN_AWS_PROFILE.search(Path(os.path.expanduser(path)).read_text("latin-1")))
    return False
