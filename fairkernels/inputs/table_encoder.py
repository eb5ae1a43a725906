"""Turning a data frame into a float32 feature matrix."""

from __future__ import annotations

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from fairkernels.inputs.column_kinds import CATEGORY, NUMBER, UNUSED, infer_kind, to_numbers
from fairkernels.inputs.names import find_column, value_key
from fairkernels.storage import Savable

if TYPE_CHECKING:
    import pandas as pd

_BLANK = ""
_FARTHEST = 1e12  # standard deviations; squared distances must fit in float32


@dataclass
class ColumnCoding:
    """How one column is read. `kind` is number, category, id or unused; the last two add nothing.

    `extra_slot` marks blanks in a number column, and rare or unseen values in a category column.
    """

    name: str
    kind: str
    detail: str = ""
    mean: float = 0.0
    scale: float = 1.0
    levels: list[str] = field(default_factory=list)
    extra_slot: bool = False

    @property
    def width(self) -> int:
        return (self.kind == NUMBER) + len(self.levels) + self.extra_slot


class TableEncoder(Savable):
    """Standardises numbers and one-hot encodes categories.

    Ids, dates and constant columns are left out. A column keeps at most `max_categories` slots;
    its rarer values share the last one. Columns are matched by name, in any order.
    `categorical`, `numeric` and `ignore` name columns whose kind should not be inferred.
    """

    def __init__(
        self,
        categorical: Iterable[Hashable] | None = None,
        ignore: Iterable[Hashable] | None = None,
        numeric: Iterable[Hashable] | None = None,
        max_categories: int = 64,
    ) -> None:
        if max_categories < 2:
            raise ValueError(f"max_categories must be at least 2, got {max_categories}")
        self.categorical = _names(categorical)
        self.ignore = _names(ignore)
        self.numeric = _names(numeric)
        self.max_categories = max_categories
        self.codings: list[ColumnCoding] = []

    @property
    def width(self) -> int:
        """The number of features that `transform` returns."""
        return sum(coding.width for coding in self.codings)

    @property
    def columns(self) -> list[str]:
        """The columns that `transform` needs."""
        return [coding.name for coding in self.codings if coding.width]

    def fit(self, table: pd.DataFrame) -> TableEncoder:
        _check_table(table)
        if len(table) == 0:
            raise ValueError("table must have at least one row, got none")
        named: dict[Hashable, str] = {}
        choices = ((CATEGORY, self.categorical), (NUMBER, self.numeric), (UNUSED, self.ignore))
        for kind, names in choices:
            named.update({find_column(table, name): kind for name in names})
        codings = [self._fit_column(table[name], named.get(name)) for name in table.columns]
        if not any(coding.width for coding in codings):
            reasons = "; ".join(f"{coding.name}: {coding.detail}" for coding in codings[:20])
            raise ValueError(f"the table has no column to use as a feature ({reasons})")
        self.codings = codings
        return self

    def transform(self, table: pd.DataFrame) -> torch.Tensor:
        """Return the (rows, width) features. A blank number counts as the column's mean."""
        _check_table(table)
        if not self.codings:
            raise ValueError("this TableEncoder is not fitted; call fit first")
        features = np.zeros((len(table), self.width), np.float32)
        by_text = {str(name): name for name in table.columns}
        start = 0
        for coding in self.codings:
            if coding.width:
                exact = coding.name in by_text
                column = table[by_text[coding.name] if exact else find_column(table, coding.name)]
                write = _write_number if coding.kind == NUMBER else _write_category
                write(column, coding, features[:, start : start + coding.width])
                start += coding.width
        return torch.from_numpy(features)

    def fit_transform(self, table: pd.DataFrame) -> torch.Tensor:
        return self.fit(table).transform(table)

    def describe(self) -> list[tuple[str, str, str]]:
        """Return each column's name, kind and a remark on how it is read."""
        return [(coding.name, coding.kind, coding.detail) for coding in self.codings]

    def surprises(self, table: pd.DataFrame) -> dict[str, str]:
        """Return a remark for each column with blanks or categories that `fit` did not meet."""
        remarks = {}
        for coding in self.codings:
            if not coding.width or len(table) == 0:
                continue
            column = table[find_column(table, coding.name)]
            if coding.kind == NUMBER:
                odd, what = column.isna().to_numpy(), "blank, read as the mean"
            else:
                odd, what = _slots(column, coding) == len(coding.levels), "rare or unseen"
            if odd.any():
                remarks[coding.name] = f"{odd.mean():.{1 if odd.mean() >= 0.001 else 2}%} {what}"
        return remarks

    def _fit_column(self, column: pd.Series[Any], named_kind: str | None) -> ColumnCoding:
        kind, reason = (named_kind, "as asked") if named_kind else infer_kind(column)
        coding = ColumnCoding(str(column.name), kind)
        summary = ""
        if kind == NUMBER:
            summary = _fit_number(column, coding)
        elif kind == CATEGORY:
            summary = _fit_category(column, coding, self.max_categories)
        coding.detail = "; ".join(part for part in (summary, reason) if part)
        return coding

    def _state(self) -> dict[str, Any]:
        options = ("categorical", "ignore", "numeric", "max_categories")
        return {
            "options": {name: getattr(self, name) for name in options},
            "codings": [asdict(coding) for coding in self.codings],
        }

    @classmethod
    def _from_state(cls, state: dict[str, Any], **parts: Any) -> TableEncoder:
        encoder = cls(**state["options"])
        encoder.codings = [ColumnCoding(**coding) for coding in state["codings"]]
        return encoder


def _names(names: Iterable[Hashable] | None) -> list[str]:
    if names is None:
        return []
    return [names] if isinstance(names, str) else [str(name) for name in names]


def _check_table(table: pd.DataFrame) -> None:
    import pandas as pd

    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"table must be a pandas DataFrame, got {type(table).__name__}")
    if table.columns.has_duplicates:
        repeated = table.columns[table.columns.duplicated()][0]
        raise ValueError(f"table must have distinct column names, got {repeated!r} twice")


def _fit_number(column: pd.Series[Any], coding: ColumnCoding) -> str:
    numbers = to_numbers(column)
    present = numbers[~np.isnan(numbers)]
    if present.size == 0:
        raise ValueError(f"column {column.name!r} must hold some numbers, got only blanks")
    low, high, blanks = present.min(), present.max(), len(numbers) - len(present)
    coding.mean = float(present.mean())
    coding.scale = float(present.std()) if high > low else 1.0
    coding.extra_slot = blanks > 0
    return f"{low:g} to {high:g}" + (f", {blanks:,} blank" if blanks else "")


def _write_number(column: pd.Series[Any], coding: ColumnCoding, out: np.ndarray) -> None:
    standard = (to_numbers(column) - coding.mean) / coding.scale
    blank = np.isnan(standard)
    standard[blank] = 0.0
    out[:, 0] = standard.clip(-_FARTHEST, _FARTHEST, out=standard)
    if coding.extra_slot:
        out[:, 1] = blank


def _codes_and_keys(column: pd.Series[Any]) -> tuple[np.ndarray, list[str]]:
    """Return each row's index into the keys. Blanks get -1, which is the last key."""
    codes, values = column.factorize()
    return codes, [*map(value_key, values.tolist()), _BLANK]


def _fit_category(column: pd.Series[Any], coding: ColumnCoding, max_categories: int) -> str:
    codes, keys = _codes_and_keys(column)
    counts: Counter[str] = Counter()
    for key, count in zip(keys, np.bincount(codes % len(keys)).tolist(), strict=False):
        counts[key] += count
    levels = sorted(counts, key=lambda key: (-counts[key], key))
    if len(levels) > max_categories:
        levels = [key for key in levels[: max_categories - 1] if counts[key] > 1]
        coding.extra_slot = True
    coding.levels = sorted(levels)
    folded = f", the {len(counts) - len(levels):,} rarest as one" if coding.extra_slot else ""
    return f"{len(counts):,} values{folded}"


def _slots(column: pd.Series[Any], coding: ColumnCoding) -> np.ndarray:
    codes, keys = _codes_and_keys(column)
    slot_of = {level: slot for slot, level in enumerate(coding.levels)}
    return np.array([slot_of.get(key, len(slot_of)) for key in keys])[codes]


def _write_category(column: pd.Series[Any], coding: ColumnCoding, out: np.ndarray) -> None:
    slots = _slots(column, coding)
    rows = np.flatnonzero(slots < coding.width)
    out[rows, slots[rows]] = 1.0
