"""Showing users' text in a terminal as text: no escape sequences and no markup."""

from __future__ import annotations

import numbers
import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.table import Table
from rich.text import Text

# Control characters, and the marks that reorder or break a line.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_NUMERIC_CELL = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?\s?(%|x|×|s|ms|MB)?|-|")


def printable(value: object) -> str:
    """Return `value` as one line, with control characters written out, as in \\x1b."""
    return _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))


def text_table(
    header: Sequence[object], rows: Iterable[Sequence[object]], title: str | None = None
) -> Table:
    """Build a table of literal cells. Floats get three decimals; None and NaN show as a dash."""
    cells = [[_format(value) for value in row] for row in rows]
    table = Table(
        title=Text(printable(title), style="bold") if title else None,
        title_justify="left",
        min_width=len(title) if title else None,
        box=box.SIMPLE_HEAD,
        show_edge=False,
        pad_edge=False,
    )
    for at, name in enumerate(header):
        numeric = at > 0 and all(_NUMERIC_CELL.fullmatch(row[at]) for row in cells)
        heading = Text(printable(name))
        table.add_column(heading, justify="right" if numeric else "left", overflow="fold")
    for row in cells:
        table.add_row(*map(Text, row))
    return table


def _format(value: object) -> str:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return f"{int(value):,}"
    if isinstance(value, numbers.Real) and not isinstance(value, bool):
        return "-" if value != value else f"{float(value):.3f}"
    return "-" if value is None else printable(value)
