"""The order in which the values of a task column arrive."""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import datetime
from itertools import product
from typing import Any

import pandas as pd

from fairkernels.inputs.names import listed, natural_key, value_key

# With every separator turned into a space.
_DATE_LAYOUTS = (
    *(f"{day} {year}" for day in ("%d %m", "%m %d", "%d %b", "%b %d") for year in ("%Y", "%y")),
    *("%d %B %Y", "%B %d %Y", "%Y %m %d", "%Y %m", "%m %Y", "%b %Y", "%b %y", "%B %Y", "%b", "%B"),
)
_CLOCKS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_YEAR_FIRST = re.compile(r"\d{4}[-/.]\d\d?[-/.]\d")


def rising(values: Sequence[Any]) -> list[Any]:
    """Numbers by size, then text."""
    return sorted(values, key=lambda value: (isinstance(value, str), value))


def natural_order(
    name: object, values: Sequence[Any], advice: str = ", or list them with --order"
) -> list[Any] | None:
    """Numbers and dates in rising order, or None for text that has no order of its own."""
    if not any(isinstance(value, str) for value in values):
        return rising(values)
    if all(_YEAR_FIRST.match(str(value)) for value in values):
        moments = pd.to_datetime(list(values), format="mixed", utc=True, errors="coerce")
        if not moments.hasnans:
            return [values[at] for at in moments.argsort(kind="stable")]
    texts = [re.sub(r"[\s/.,-]+", " ", str(value)) for value in values]
    orders = set()
    for day, clock in product(_DATE_LAYOUTS, _CLOCKS):
        try:
            dates = [datetime.strptime(text, day + clock) for text in texts]
        except ValueError:
            continue
        orders.add(tuple(sorted(range(len(dates)), key=dates.__getitem__)))
    if len(orders) > 1:
        raise ValueError(
            f"the order of the dates in {name!r}, such as {values[0]!r}, depends on whether the "
            f"day or the month comes first; write them as 2024-01-31{advice}"
        )
    if orders:
        return [values[at] for at in orders.pop()]
    if pd.to_numeric(pd.Series(values), errors="coerce").notna().all():
        return sorted(values, key=float)
    starts_with_year = all(str(value)[:4].isdigit() for value in values)
    return sorted(values, key=natural_key) if starts_with_year else None


def chosen_order(name: object, values: Sequence[Any], wanted: Sequence[object]) -> list[Any]:
    """Those of `values` that `wanted` lists, in its order and however it spells them."""
    by_key = {value_key(value): value for value in values}
    if absent := [value for value in wanted if value_key(value) not in by_key]:
        raise ValueError(f"{name!r} has no rows for {absent}; it holds {listed(values, 20)}")
    return list(dict.fromkeys(by_key[value_key(value)] for value in wanted))
