"""Rows of CSV text, by Python's strict reader, and the lines that Spark can be trusted with."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

BLANKS = " \t\r\n"
MOST_CELL_CHARACTERS = 1 << 28


class Record(NamedTuple):
    line: int
    cells: list[str] | None  # None if the quotes are broken

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells or ()))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    backslash: bool = False  # A quote inside quotes is \" as Spark writes it, and not "".
    escapes_separator: bool = False  # Outside quotes, a backslash keeps a separator in its cell.
    aligned: bool = False  # A run of spaces is one separator.

    @property
    def character(self) -> str:
        """What stands for the delimiter while a line is split: ASCII's own, for a long one."""
        return self.delimiter if len(self.delimiter) == 1 else "\x1f"

    @property
    def separator(self) -> str:
        """That character, for the regular expressions of Python and of Java."""
        return f"\\u{ord(self.character):04x}"

    def quoted_cell(self, many: str = "*") -> str:
        """Java needs `*+` for `many`, or a long cell overflows its stack."""
        pad = "[" + " \t".replace(self.delimiter, "") + "]" + many
        plain, escaped = (r'[^"\\]', r"\\[\s\S]") if self.backslash else ('[^"]', '""')
        inside = f"{plain}{many}(?:{escaped}{plain}{many}){many}"
        within = rf"[^{self.separator}\n]"
        return f'(?<!{within}){pad}"({inside})"{pad}(?!{within})'

    def records(self, text: str, line: int = 1) -> Iterator[Record]:
        """The rows that are not blank, with their cells trimmed."""
        csv.field_size_limit(max(csv.field_size_limit(), MOST_CELL_CHARACTERS))
        text = text.replace(self.delimiter, self.character)
        if self.aligned:
            text = "\n".join(map(str.strip, text.split("\n")))
        pattern = self.quoted_cell()
        if self.escapes_separator:
            within = rf"[^{self.separator}\n]"
            pattern += rf'|(?<!{within})(?![ \t]*")((?:{within}*\\{self.separator})+{within}*)'
        plain = '"' not in text and not self.escapes_separator
        standard = text if plain else re.sub(pattern, self._standard, text)
        options = {"strict": True, "skipinitialspace": self.delimiter != " " or self.aligned}
        reader = csv.reader(io.StringIO(standard), delimiter=self.character, **options)  # type: ignore[arg-type]
        while True:
            at = line + reader.line_num
            try:
                cells = [
                    cell.replace(self.character, self.delimiter).strip(BLANKS)
                    for cell in next(reader)
                ]
            except StopIteration:
                return
            except csv.Error:
                yield Record(at, None)
            else:
                if any(cells):
                    yield Record(at, cells)

    def _standard(self, cell: re.Match[str]) -> str:
        """A quoted cell as the reader wants it: with nothing around it, and its quotes doubled."""
        if not self.backslash:
            return f'"{cell[1]}"'
        escaped = '"\\\\' + self.separator * self.escapes_separator
        inside = re.sub(rf"\\([{escaped}])", r"\1", cell[cell.lastindex or 1])
        return '"' + inside.replace('"', '""') + '"'


def below(text: str, lines: int) -> str:
    """The text after its first lines."""
    return "".join(text.split("\n", lines)[lines:])


def line_of(text: str, line: int) -> str:
    return below(text, line - 1).partition("\n")[0]
