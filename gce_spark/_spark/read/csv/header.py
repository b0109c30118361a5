"""Where a table starts, and whether it has a header. A guess comes with its doubts, in words."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise

from gce_spark._options.groups import Reading
from gce_spark._spark.read.csv.dialect import Record

_MOST_TITLE_ROWS = 20
_YEARS = range(1900, 2100)
_AS_DATA = "It is read as data; remove it if it is not"
_NUMBER = re.compile(r"[-+]?(\d+([.,]\d*)?|\.\d+)([eE][-+]?\d+)?")


def title_rows(records: Sequence[Record]) -> tuple[int, list[str]]:
    """Sparse rows above a header, or lone notes above a table without one."""
    cells = Counter(len(record.cells or ()) for record in records).most_common(1)[0][0]
    # Spreadsheets pad every row to the widest one, so columns that are never filled do not count.
    width = len(
        {at for r in records[1:] for at, cell in enumerate((r.cells or [])[:cells]) if cell}
    )
    for at, record in enumerate(records[:_MOST_TITLE_ROWS]):
        if record.cells is None:
            break
        if record.filled <= (width / 2 if len(record.cells) == cells else max(2, width / 2)):
            continue
        above, rest = records[:at], records[at + 1 :]
        if all(len(title.cells or ()) == 1 for title in above) or _votes(record.cells, rest) >= 1:
            return at, []
        guess = f"line {records[0].line} is sparse, and is taken for"
        if all(_is_title(title, rest) for title in above):
            return at, [f"{guess} a title. If it is not one, pass --skip-rows 0"]
        return 0, [f"{guess} the table's first. If it is a title, pass --skip-rows"]
    return 0, []


def has_header(first: Record, rest: Sequence[Record], settings: Reading) -> tuple[bool, list[str]]:
    cells = first.cells or []
    if settings.header is not None:
        return settings.header, []
    votes = _votes(cells, rest)
    if settings.names is not None:
        named = [cell.lower() for cell in cells] == [name.lower() for name in settings.names]
        return named or votes >= 1, []
    if _names_periods(cells, rest):
        return True, []
    words = [(at, cell) for at, cell in enumerate(cells) if cell and not _NUMBER.fullmatch(cell)]
    recurs = any(
        _shape(cell) in map(_shape, _column(rest, at)) for at, cell in words if len(cells) > 1
    )
    if votes >= 1 or (votes < 0 and recurs) or not rest:
        return votes >= 0, []
    guess, flag = ("a header", "--no-header") if votes >= 0 else ("data", "--header")
    return votes >= 0, [f"line {first.line} is taken for {guess}. If that is wrong, pass {flag}"]


def odd_rows(rows: Sequence[Record]) -> list[str]:
    """Rows that are well formed, but look like a spreadsheet's units or totals."""
    if len(rows) < 10 or rows[0].cells is None or rows[-1].cells is None:
        return []
    numeric = [
        cell
        for at, cell in enumerate(rows[0].cells)
        if cell and _is_numeric(column := _column(rows[1:], at)) and cell not in column
    ]
    doubts = []
    if len(numeric) > 1 and not any(map(_NUMBER.fullmatch, numeric)):
        doubts.append(f"line {rows[0].line} looks like units or a second header. {_AS_DATA}")
    if re.fullmatch(r"(?i)(grand )?(totals?|sum):?", next(filter(None, rows[-1].cells))):
        doubts.append(f"line {rows[-1].line} looks like a row of totals. {_AS_DATA}")
    return doubts


def _is_title(record: Record, rest: Sequence[Record]) -> bool:
    """A word in the first cell alone, which that column never holds."""
    text = (record.cells or [""])[0]
    alone = record.filled == 1 and bool(text) and not _NUMBER.fullmatch(text)
    return alone and text not in _column(rest, 0)


def _votes(cells: list[str], rest: Sequence[Record]) -> int:
    """Each column votes on whether its first cell is unlike those below it, as a name would be."""
    votes = 0
    rest = [record for record in rest if record.cells != cells]  # A header may be repeated.
    for at, cell in enumerate(cells):
        column = _column(rest, at)
        if not cell or not column:
            continue
        if _is_numeric(column):
            votes += -1 if _NUMBER.fullmatch(cell) or cell in column else 2
        elif _shape(cell) in (shapes := set(map(_shape, column))):
            votes -= 1
        elif len(set(column)) < len(column) or len(shapes) == 1 < len(column):
            votes += 1
    return votes


def _names_periods(cells: list[str], rest: Sequence[Record]) -> bool:
    """Whether the row's numbers are years, or count up as months do, where no other row's do."""

    def is_series(row: list[str]) -> bool:
        texts = list(filter(_NUMBER.fullmatch, row))
        if not texts or not all(text.isdecimal() and len(text) < 5 for text in texts):
            return False
        numbers = list(map(int, texts))
        if all(number in _YEARS for number in numbers):
            return len({b - a for a, b in pairwise(numbers)} - {0}) == (len(numbers) > 1)
        return len(numbers) > 3 and all(b == a + 1 for a, b in pairwise(numbers))

    words = (at for at, cell in enumerate(cells) if cell and not _NUMBER.fullmatch(cell))
    if not is_series(cells) or any(cells[at] in _column(rest, at) for at in words):
        return False
    return not any(is_series(record.cells) for record in rest if record.cells)


def _shape(cell: str) -> str:
    """What user7 shares with user42, and one date with another."""
    return re.sub(r"\d+", "0", cell)


def _column(records: Sequence[Record], at: int) -> list[str]:
    return [r.cells[at] for r in records if r.cells and at < len(r.cells) and r.cells[at]]


def _is_numeric(column: Sequence[str]) -> bool:
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in column) > 0.8 * len(column)
