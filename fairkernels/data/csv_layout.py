"""Finding the separator and the header row of a delimited text file."""

from __future__ import annotations

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

# On a tie the comma loses, since it may be a decimal mark.
_SEPARATORS = "\t;|,"
_SAMPLE_LINES = 60
_NUMBER = re.compile(r"[-+]?[\d.,]*\d([eE][-+]?\d+)?")


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    names: list[str]
    """The header's cells, with "" for an unnamed column."""
    header_line: int
    """The line on which the header ends, counting from 1."""


def find_layout(path: Path) -> CsvLayout:
    with io.TextIOWrapper(pa.input_stream(path), encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, _SAMPLE_LINES))
    present = [mark for mark in _SEPARATORS if any(mark in line for line in lines)] or [","]
    separator = max(present, key=lambda mark: _agreement(_split(lines, mark)))
    rows = _split(lines, separator)
    if not rows:
        raise ValueError("the file is empty")
    line = _header_line(rows)
    names = rows[line]
    counts_up = names == [str(position) for position in range(len(names))]
    if all(_NUMBER.fullmatch(name) for name in names) and not counts_up:
        raise ValueError(f"line {line} holds numbers where the column names should be")
    padding = [""] * (_usual_width(rows) - len(names))
    return CsvLayout(separator, names + padding, line)


def _split(lines: list[str], separator: str) -> dict[int, list[str]]:
    """Return the rows that hold something, by line number."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    return {
        line: row
        for line, row in rows
        if any(row) and not (line == 1 and row[0].startswith("sep="))
    }


def _usual_width(rows: dict[int, list[str]]) -> int:
    widths = Counter(len(row) for row in rows.values())
    return max(widths, key=lambda width: (widths[width], width), default=0)


def _agreement(rows: dict[int, list[str]]) -> int:
    """Count the rows that a separator splits into the usual number of fields."""
    width = _usual_width(rows)
    return sum(len(row) == width for row in rows.values()) if width > 1 else 0


def _header_line(rows: dict[int, list[str]]) -> int:
    """Return the first row that names most columns. Titles and notes fill only a cell or two."""
    used = sorted({at for row in rows.values() for at, cell in enumerate(row) if cell})

    def filled(row: list[str]) -> list[bool]:
        return [at < len(row) and bool(row[at]) for at in used]

    lines = list(rows)
    for line, following in itertools.zip_longest(lines, lines[1:]):
        cells = filled(rows[line])
        # A data frame's index is saved as a first column with no name.
        if all(cells[1:]):
            return int(line)
        if sum(cells) > len(used) / 2:
            below = rows.get(following, [])
            names_below = all(filled(below)) and not any(map(_NUMBER.fullmatch, below))
            spans_columns = cells[-1] or not cells[1]
            return int(following if names_below and spans_columns else line)
    return lines[0]
