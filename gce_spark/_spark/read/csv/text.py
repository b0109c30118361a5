"""A file's bytes as text."""

from __future__ import annotations

import codecs

import chardet

from gce_spark._host.messages import warn
from gce_spark.errors import InputError

# A few bytes cannot tell one single-byte encoding from another, so only the commonest is offered.
_ENCODINGS = ["ascii", "utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_READ_AS_UTF8 = ("ascii", "utf-8-sig")
_MARKED = ("utf-16", "utf-32")  # The file names these itself, by a byte order mark.


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    name = codecs.lookup(found["encoding"] or "utf-8").name
    return "utf-8" if name in _READ_AS_UTF8 else name


def decode(data: bytes, encoding: str, file: str, *, whole: bool) -> str:
    """With every line ending as \\n. Unless it is `whole`, the data may end mid-character."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {encoding} text ({error}). Name its encoding with --encoding."
        ) from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def warn_of_guesses(files: dict[str, str]) -> None:
    """`files` leads from each detected encoding to the first file that has it."""
    for encoding, file in files.items():
        if encoding not in ("utf-8", *_MARKED):
            name = "Windows-1252 (cp1252)" if encoding == "cp1252" else encoding
            warn(
                f"{file} is not UTF-8, and is read as {name}, which is a guess. If it was saved "
                "otherwise, name its encoding with --encoding, such as cp1250, cp1251 or cp932."
            )
