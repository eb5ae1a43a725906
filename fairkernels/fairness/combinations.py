"""Finding the combinations of values that occur in some columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.limits import check_limit
from fairkernels.inputs.vocabulary import Vocabulary, factorize

MISSING_NAME = "(missing)"
MAX_NAMED_INTERSECTIONS = 1 << 20
_GLANCE = 4096

Key = tuple[Any, ...]
Positions = NDArray[np.int64]
Factorized = tuple[Positions, NDArray[Any]]


def check_size(what: str, size: int) -> None:
    advice = "Leave out id columns, and put number columns in buckets."
    check_limit(what, size, MAX_NAMED_INTERSECTIONS, advice)


def default_names(width: int) -> list[str]:
    return [f"sensitive_feature_{i}" for i in range(width)]


def name_of(key: Key, column_names: list[str] | None) -> str:
    if column_names is None:
        return ", ".join(map(str, key))
    pairs = zip(column_names, map(str, key), strict=True)
    return ", ".join(n + ("" if v.startswith(("<", ">")) else "=") + v for n, v in pairs)


def _refuse_ids(column: Any, name: str) -> None:
    """Counts the values of a long column that looks like ids, before each is given a name."""
    if len(column) > MAX_NAMED_INTERSECTIONS:
        import pandas as pd

        series = pd.Series(column, copy=False)
        if series.iloc[:: max(len(column) // _GLANCE, 1)].nunique() > _GLANCE // 2:
            check_size(f"values of {name}", series.nunique())


def bucket_names(edges: Sequence[float]) -> list[str]:
    texts = [f"{edge:.15g}" for edge in edges]
    return [f"<{texts[0]}", *(f"{a} to <{b}" for a, b in pairwise(texts)), f">={texts[-1]}"]


def integer_offsets(column: Any, widest: int) -> Factorized | None:
    """For whole numbers in a range of at most `widest`: each row's place in it, and the range."""
    dtype = column.dtype
    if not (isinstance(dtype, np.dtype) and dtype.kind in "biu" and len(column)):
        return None
    numbers = np.ascontiguousarray(column if isinstance(column, np.ndarray) else column.to_numpy())
    # On short arrays argmin costs a fraction of min.
    low, high = numbers.item(numbers.argmin()), numbers.item(numbers.argmax())
    if high - low >= widest or high >= 2**63 - 1:
        return None
    offsets = numbers.astype(np.int64, copy=False)
    return offsets - low if low else offsets, np.arange(low, high + 1).astype(dtype)


def factorize_column(column: Any, name: str, edges: list[float] | None) -> Factorized:
    """Each row's position among values that are in sorted order, and may include unused ones."""
    if edges is None:
        if offsets := integer_offsets(column, _GLANCE):
            return offsets
        _refuse_ids(column, name)
        positions, found = factorize(column, name)
        values = [value for value in Vocabulary(found).labels if value != MISSING_NAME]
        ranks = {value: rank for rank, value in enumerate([*values, MISSING_NAME])}
        positions = np.array([ranks[value] for value in (*found, MISSING_NAME)])[positions]
    else:
        numbers, values = as_column(column, name).numpy(), bucket_names(edges)
        # A float32 0.7 lies under the float64 0.7, yet belongs to the bucket that starts there.
        rounded = np.array(edges, np.float32 if numbers.dtype == np.float32 else np.float64)
        positions = np.searchsorted(rounded, numbers, side="right")
        positions[numbers != numbers] = len(values)
    return positions, np.fromiter([*values, MISSING_NAME], object)


def combine(columns: list[Factorized]) -> tuple[Positions, list[Key]]:
    """Each row's position among the combinations that occur, and those in sorted order."""
    joint, rows = joint_positions([(positions, len(values)) for positions, values in columns])
    check_size("intersections", len(rows))
    picked = [values[positions[rows]].tolist() for positions, values in columns]
    return joint, list(zip(*picked, strict=True))


def joint_positions(columns: list[tuple[Positions, int]]) -> tuple[Positions, Positions]:
    """Numbers the rows' combinations in rising order, and returns one row of each.

    Each column comes with a size that its entries are below.
    """
    joint, size = columns[0]
    for positions, count in columns[1:]:
        if size * count > max(len(joint), _GLANCE):
            joint, firsts = _compact(joint, size)
            size = len(firsts)
        joint = joint * count
        joint += positions
        size *= count
    return _compact(joint, size)


def _compact(codes: Positions, size: int) -> tuple[Positions, Positions]:
    if size > max(4 * len(codes), _GLANCE):
        _, rows, codes = np.unique(codes, return_index=True, return_inverse=True)
        return codes, rows
    row_numbers = np.zeros(size, np.int64)
    row_numbers[codes] = np.arange(1, len(codes) + 1)
    used = row_numbers.nonzero()[0]
    places = np.empty(size, np.int64)
    places[used] = np.arange(len(used))
    return places[codes], row_numbers[used] - 1
