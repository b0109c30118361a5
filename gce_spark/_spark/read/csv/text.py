"""A file's bytes as text."""

from __future__ import annotations

import codecs
import re

import chardet

from gce_spark._host.messages import warn
from gce_spark.errors import InputError

# A few bytes cannot tell one single-byte encoding from another, so only the commonest is offered.
_ENCODINGS = ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
# Western accents stand alone among ASCII letters. Other scripts make whole words, and UTF-8 pairs.
_NOT_WESTERN = re.compile(r"[^\0-\x7f]{3}|[ÂÃ][\xa0-\xbf]")


def encoding_of(data: bytes) -> str:
    found = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)
    return codecs.lookup(found["encoding"] or "utf-8").name.removesuffix("-sig")


def decoded(data: bytes, encoding: str, file: str, *, whole: bool) -> str:
    """With every line ending as \\n. Unless it is `whole`, the data may end mid-character."""
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(data, final=whole)
    except UnicodeError as error:
        raise InputError(
            f"{file} is not {encoding} text ({error}). Name its encoding with --encoding."
        ) from error
    return text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")


def show_guess(text: str, file: str) -> None:
    """Nothing in a file says that it is Windows-1252, so the user sees what that made of it."""
    words = re.findall(r"[a-zA-Z]{0,12}[^\0-\x7f]+[a-zA-Z]{0,12}", _accented_part(text))
    odd = list(filter(_NOT_WESTERN.search, words))
    if len(odd) > len(words) / 3:
        raise InputError(
            f"{file} is not all UTF-8, and as Windows-1252 it holds {odd[0][:40]!r}. "
            "Name its encoding with --encoding, such as cp1251 or cp932, or mend that line."
        )
    warn(
        f"{file} is not UTF-8, and is read as Windows-1252: {', '.join(words[:3])[:80]!r}. If "
        "those letters are wrong, name its encoding with --encoding, such as cp1250."
    )


def _accented_part(text: str) -> str:
    first = re.search(r"[^\0-\x7f]", text)
    return text[max(0, first.start() - 12) : first.start() + 20_000] if first else ""
