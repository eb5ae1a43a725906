"""Reading numbers as spreadsheets write them: 1,234.5 or 1.234,5, (12), 5% or $3."""

from __future__ import annotations

import re

import pyarrow as pa
import pyarrow.compute as pc

POINT, COMMA = ".", ","

_BLANKS = pa.array(["na", "n/a", "#n/a", "nan", "null", "none", "?", "-", "."])
_SPACES = r"' \x{a0}\x{202f}\x{2019}"
_CURRENCY = r"\s*[$€£¥]\s*"
_PLAIN = r"^-?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# A leading zero, or more digits than a float holds, makes a code and not a quantity.
_CODE = r"^(0\d+|\d{16,})$"
_SURE_DECIMAL = re.compile(r"\.(\d\d?$|\d{4})|^-?0\.")
_HEAD_CELLS = 16


def _pattern(decimal: str, thousands: str) -> str:
    whole = rf"([1-9]\d{{0,2}}([{thousands}{_SPACES}]\d{{3}})+|\d+)"
    return rf"(?i)^-?(({whole}([{decimal}]\d*)?|[{decimal}]\d+)(e[-+]?\d+)?\s?%?|inf(inity)?)$"


_PATTERNS = {POINT: _pattern(POINT, COMMA), COMMA: _pattern(COMMA, POINT)}


def plain_numbers(column: pa.ChunkedArray) -> pa.Array | None:
    """Return a column that needs no judgement as numbers, quickly, and any other as None.

    That is whole numbers as a program prints them, or decimals whose point cannot mark thousands.
    """
    head = [cell for cell in column[:_HEAD_CELLS].to_pylist() if cell]
    if not head or not all(re.fullmatch(_PLAIN, cell) for cell in head):
        return None
    try:
        if any(map(_SURE_DECIMAL.search, head)):
            return column.cast(pa.float64()).combine_chunks()
        numbers = column.cast(pa.int64())
    except pa.ArrowInvalid:
        return None
    is_short = pc.max(pc.binary_length(column)).as_py() <= 15
    return (
        numbers.combine_chunks() if is_short and numbers.cast(pa.string()).equals(column) else None
    )


class NumberText:
    """The distinct cells of a column, and the decimal marks under which all are numbers."""

    def __init__(self, cells: pa.Array) -> None:
        self.plain = _all_match(cells, _PLAIN)
        self.cells = cells if self.plain else _tidy(cells)
        is_code = _all_match(self.cells, r"^\d+$") and _any_match(self.cells, _CODE)
        self.marks = set() if is_code else {m for m in _PATTERNS if self._fits(m)}

    def _fits(self, mark: str) -> bool:
        return (self.plain and mark == POINT) or _all_match(self.cells, _PATTERNS[mark])

    def ambiguous_cell(self) -> str | None:
        """Return a cell such as 1.234 if nothing in the column says which mark is decimal."""
        if len(self.marks) < 2:
            return None
        marked = self.cells.filter(pc.match_substring_regex(self.cells, "[.,]"))
        return str(marked[0]) if len(marked) else None

    def parse(self, file_mark: str) -> pa.Array:
        mark = file_mark if file_mark in self.marks else next(iter(self.marks))
        cells = self.cells
        if not (self.plain and mark == POINT):
            thousands = COMMA if mark == POINT else POINT
            cells = pc.replace_substring_regex(cells, f"[{thousands}{_SPACES}%]", "")
            cells = pc.replace_substring(cells, mark, POINT)
        if _all_match(self.cells, r"^-?\d{1,15}$"):
            return cells.cast(pa.int64())
        numbers = cells.cast(pa.float64())
        return pc.if_else(pc.ends_with(self.cells, "%"), pc.divide(numbers, 100.0), numbers)


def file_decimal_mark(columns: dict[str, NumberText], separator: str, has_points: bool) -> str:
    """Return the mark that the file's unambiguous columns use, or else its separator implies."""
    certain = {next(iter(text.marks)) for text in columns.values() if len(text.marks) == 1}
    certain |= {POINT} if has_points else set()
    if len(certain) == 1:
        return certain.pop()
    for name, text in columns.items():
        cell = text.ambiguous_cell()
        if cell and (certain or separator == ";" or (separator != "," and COMMA in cell)):
            raise ValueError(
                f"column {name!r} has {cell!r}, which could be a decimal or have a thousands "
                "separator. Save the file with commas between fields and decimal points"
            )
    return POINT


def _tidy(cells: pa.Array) -> pa.Array:
    """Blank the words for "missing", drop currency signs and put every minus sign in front."""
    cells = pc.utf8_normalize(cells, "NFKC")
    cells = pc.if_else(pc.is_in(pc.utf8_lower(cells), _BLANKS), None, cells)
    for pattern, replacement in (
        (rf"^([-(]?){_CURRENCY}(.+)$", r"\1\2"),
        (rf"(\d){_CURRENCY}$", r"\1"),
        (r"^\+([1-9]\d{0,5}\b|0\b)", r"\1"),
        (r"^\x{2212}(.+)$|^\((.+)\)$|^(.*\d)-$", r"-\1\2\3"),
    ):
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    return cells


def _all_match(cells: pa.Array, pattern: str) -> bool:
    # Most columns that fail do so at once, which saves a pass over the rest.
    parts = (cells[:64], cells[64:]) if len(cells) > 1024 else (cells,)
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py() for part in parts
    )


def _any_match(cells: pa.Array, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(cells, pattern)).as_py())
