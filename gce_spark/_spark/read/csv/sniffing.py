"""Work out from a file's head how it was saved. Settings override every guess."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from clevercsv import Detector

from gce_spark._options.groups import Reading
from gce_spark._spark.read.csv.dialect import Dialect, below, line_of
from gce_spark._spark.read.csv.header import has_header, odd_rows, title_rows
from gce_spark._values import names as column_names
from gce_spark.errors import InputError

_DELIMITERS = (",", ";", "\t", "|", "::")
_SNIFFED_ROWS, _SNIFFED_CHARACTERS = 500, 500


@dataclass(frozen=True)
class Form:
    encoding: str
    dialect: Dialect
    skipped: int  # lines above the table
    header: str | None  # the header row's first line, as it stands in the file
    names: tuple[str, ...]
    trailing: bool  # rows may end in a spare separator
    doubts: tuple[str, ...]

    def __str__(self) -> str:
        facts = [
            self.encoding,
            f"separator {self.dialect.delimiter!r}",
            "a header" if self.header is not None else "no header",
            f"{len(self.names)} columns",
            *([f"{self.skipped} line(s) above the table skipped"] * bool(self.skipped)),
            *(["quotes escaped by backslash"] * self.dialect.backslash),
        ]
        return ", ".join(facts)


def sniff(text: str, encoding: str, settings: Reading, file: str) -> Form:
    """`text` is the file's head, ending with a whole line."""
    skipped, delimiter = settings.skip_rows or 0, settings.delimiter
    if hint := re.match(r'(?i)"?sep=(.)"?[,; \t]*\n', text):
        skipped, delimiter = max(skipped, 1), delimiter or hint[1]
    body = below(text, skipped)
    dialect = _dialect(body, delimiter or _delimiter(body), settings.escape)
    records = list(islice(dialect.records(body, skipped + 1), _SNIFFED_ROWS))
    if not records:
        raise InputError(f"{file} is empty: it has no rows. Check the export that made it.")
    titles, doubts = title_rows(records) if settings.skip_rows is None else (0, [])
    first, *rest = records[titles:]
    if first.cells is None:
        raise malformed_row_error(
            file, first.line, line_of(text, first.line), "has a quote that is not closed"
        )
    header, unsettled = has_header(first, rest, settings)
    cells = first.cells
    spare = [row.cells[len(cells) - 1 :] for row in (first, *rest) if row.cells]
    trailing = header and len(cells) > 1 and not any(map(any, spare))
    if trailing:
        cells = cells[:-1]
    trailing |= any(last[1:] == [""] for last in spare) and all(
        len(last) == 2 for last in spare[1:]
    )
    return Form(
        encoding,
        dialect,
        first.line - 1 if titles else skipped,
        line_of(text, first.line) if header else None,
        _names(cells, header, settings, file),
        trailing,
        (*doubts, *unsettled, *(odd_rows(rest) if header else ())),
    )


def malformed_row_error(file: str, line: int | None, text: str, fault: str) -> InputError:
    where = f"Line {line} of {file}" if line else f"A row of {file}"
    return InputError(
        f"{where} {fault}: {text[:200]!r}. "
        "Fix the row, or set --delimiter, --escape or --skip-rows."
    )


def _delimiter(text: str) -> str:
    """The one that splits rows most evenly. Title rows and decimal commas mislead a sniffer."""
    sample = _sample(text)
    scores = {delimiter: _evenness(sample, Dialect(delimiter)) for delimiter in _DELIMITERS}
    best = max(scores.values())
    tied = [delimiter for delimiter, score in scores.items() if score == best]
    # Spaces also lie between words, so they must split every row, and set a number apart.
    has_number = re.search(r"(?m)(^| )-?\d[\d.]*( |$)", sample)
    if best < 0.5 and has_number and _evenness(sample, _dialect(sample, " ", None)) == 1:
        return " "
    if len(tied) == 1 or (best and max(tied, key=sample.count) == "::"):
        return max(tied, key=sample.count)
    # CleverCSV takes time by the square of a line's length.
    short = "\n".join(line[:_SNIFFED_CHARACTERS] for line in sample.replace("\0", "").split("\n"))
    found = Detector().detect(short, delimiters=list(_DELIMITERS[:-1]))
    return found.delimiter if found and found.delimiter in tied else tied[0]


def _dialect(text: str, delimiter: str, escape: str | None) -> Dialect:
    dialect = Dialect(delimiter, escape == "backslash", escape == "backslash")
    if not escape and '\\"' in text:
        dialect = min(
            (dialect, replace(dialect, backslash=True)),
            key=lambda own: sum(record.cells is None for record in own.records(text)),
        )
    if delimiter != " " or not re.search(r"(?m)^ |  ", sample := _sample(text)):
        return dialect
    # Two spaces in a row enclose an empty cell, unless the rows are as even without it.
    return max((replace(dialect, aligned=True), dialect), key=partial(_evenness, sample))


def _sample(text: str) -> str:
    """The first lines, and whole ones if they are not very long."""
    lines = "\n".join(text.split("\n", 60)[:60])
    return lines if len(lines) <= 20_000 else lines[:20_000].rpartition("\n")[0] or lines[:20_000]


def _evenness(sample: str, dialect: Dialect) -> float:
    """The share of rows that have the usual number of cells, which must be several."""
    widths = [len(record.cells or ()) for record in dialect.records(sample)]
    usual = Counter(width for width in widths if width > 1).most_common(1)
    return usual[0][1] / len(widths) if usual else 0


def _names(cells: list[str], header: bool, settings: Reading, file: str) -> tuple[str, ...]:
    names = settings.names or [(header and cell) or f"_c{at}" for at, cell in enumerate(cells)]
    if len(names) != len(cells):
        raise InputError(f"--names gives {len(names)} names, but {file} has {len(cells)} columns.")
    if twice := column_names.repeated(names):
        raise InputError(f"{file} has two columns named {twice!r}. Rename them with --names.")
    return tuple(names)
