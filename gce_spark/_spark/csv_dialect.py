"""The grammar of one CSV dialect, as regular expressions that Python and Spark both run.

Neither Spark's reader nor Python's complains of every malformed row: an unclosed quote can
swallow the rest of a file. So rows are checked against this grammar first.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

BLANKS = " \t\r\n"
LINE = re.compile(r"([^\r\n]*)(?:\r\n|\r|\n|\Z)")


class Record(NamedTuple):
    line: int
    text: str
    cells: list[str] | None  # None if the quotes are broken

    @property
    def filled(self) -> int:
        return sum(map(bool, self.cells or ()))


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    backslash: bool = False  # A quote inside quotes is \" as Spark writes it, and not "".

    @cached_property
    def separator_pattern(self) -> str:
        return f"\\u{ord(self.delimiter):04x}"

    @cached_property
    def cell_pattern(self) -> str:
        pad = "".join(blank for blank in " \t" if blank != self.delimiter)
        inside = r'[^"\\]*(?:\\[\s\S][^"\\]*)*' if self.backslash else r'[^"]*(?:""[^"]*)*'
        return rf'(?:[{pad}]*"{inside}"[{pad}]*|(?![{pad}]*")[^{self.separator_pattern}\r\n]*)'

    def row_pattern(self, width: int, trailing: bool) -> str:
        """A whole row of `width` cells, and then perhaps one more that is empty."""
        cell, separator = self.cell_pattern, self.separator_pattern
        spare = f'(?:{separator} *(?:"")?)?' if trailing else ""
        return f"{cell}(?:{separator}{cell}){{{width - 1}}}{spare}"

    @cached_property
    def blank_pattern(self) -> str:
        return f'(?:[ \\t{self.separator_pattern}]|"")*'

    def records(self, text: str, line: int = 1) -> Iterator[Record]:
        """The rows that are not blank, with their cells trimmed."""
        cell, separator = self.cell_pattern, self.separator_pattern
        whole = re.compile(rf"({cell}(?:{separator}{cell})*)(?:\r\n|\r|\n|\Z)")
        each = re.compile(f"({cell}){separator}")
        position = 0
        while position < len(text):
            match = LINE.match(text, position)
            assert match is not None
            cells: list[str] | None = None
            if '"' not in match[1]:
                cells = [part.strip(BLANKS) for part in match[1].split(self.delimiter)]
            elif quoted := whole.match(text, position):
                match = quoted
                cells = list(map(self._unquoted, each.findall(match[1] + self.delimiter)))
            if cells is None or any(cells):
                yield Record(line, match[1], cells)
            line += 1 + match[1].count("\n")
            position = match.end()

    def _unquoted(self, cell: str) -> str:
        cell = cell.strip(BLANKS)
        if not cell.startswith('"'):
            return cell
        inside = cell[1:-1].replace("\r\n", "\n").replace("\r", "\n")
        plain = re.sub(r'\\(["\\])', r"\1", inside) if self.backslash else inside.replace('""', '"')
        return plain.strip(BLANKS)
