"""Labels and group names as files spell them: Yes/No, TRUE/FALSE, >50K, 1.0."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from fairkernels.inputs.names import listed, value_key

_POSITIVE = {"1", "true", "t", "yes", "y", "positive", "pos", "+"}
_NEGATIVE = {"0", "-1", "false", "f", "no", "n", "negative", "neg", "-"}
_NO_LABEL = {"", "na", "n/a", "#n/a", "nan", "null", "?"}


def respell(column: pd.Series[Any], known: Iterable[Any] = ()) -> pd.Series[Any]:
    """Give each value one spelling: that in `known`, or else the first met. Blanks become None."""
    return _spelled(column, {value_key(value): value for value in known})


def clean_labels(column: pd.Series[Any], known: Iterable[Any] = ()) -> pd.Series[Any]:
    """Like `respell`, and NA, n/a or ? count as blank, and Yes/No stand for known 1/0."""
    known = list(known)
    spelling = dict.fromkeys(_NO_LABEL) | {value_key(value): value for value in known}
    positive = _evident_positive(known) if len(known) == 2 else None
    if positive is not None:
        negative = known[1 - known.index(positive)]
        spelling |= dict.fromkeys(_NEGATIVE, negative) | dict.fromkeys(_POSITIVE, positive)
    return _spelled(column, spelling)


def positive_label(values: list[Any], named: object = None) -> Any:
    """Return the positive one of the distinct labels: the one `named`, or the evident one."""
    if named is None:
        found = _evident_positive(values)
    else:
        found = next((value for value in values if value_key(value) == value_key(named)), None)
    if found is None:
        problem = "cannot tell which label is positive" if named is None else f"no label {named!r}"
        raise ValueError(
            f"{problem} among {listed(values, show=repr)}; name the positive one with --positive"
        )
    return found


def binary_labels(column: pd.Series[Any], positive: object = None) -> tuple[np.ndarray, Any]:
    """Return int64 labels (1, 0, and -1 for a blank) and the value that was read as positive."""
    codes, distinct = clean_labels(column).factorize()
    values = distinct.tolist()
    if len(values) > 2:
        got = listed(values, show=repr)
        raise ValueError(f"column {column.name!r} must hold two labels, got {got}")
    chosen = positive_label(values, positive)
    return np.array([*(value == chosen for value in values), -1], np.int64)[codes], chosen


def _spelled(column: pd.Series[Any], spelling: dict[str, Any]) -> pd.Series[Any]:
    codes, values = column.factorize()
    spelled = [spelling.setdefault(value_key(value), _plain(value)) for value in values.tolist()]
    cells = [None if value == "" else value for value in spelled]
    return pd.Series(np.array([*cells, None], object)[codes], column.index, object, column.name)


def _evident_positive(values: list[Any]) -> Any | None:
    keys = [value_key(value) for value in values]
    positives = [at for at, key in enumerate(keys) if key in _POSITIVE or key.startswith(">")]
    negatives = [key for key in keys if key in _NEGATIVE or key.startswith(("<", "≤"))]
    evident = len(positives) == 1 and len(negatives) == len(keys) - 1
    return values[positives[0]] if evident else None


def _plain(value: Any) -> Any:
    """Undo what a blank does to a column of whole numbers, and trim text."""
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value.strip() if isinstance(value, str) else value
