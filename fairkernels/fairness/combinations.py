"""Finding the combinations of values that occur in some columns."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.limits import check_limit
from fairkernels.inputs.vocabulary import MISSING, factorize

MISSING_NAME = "(missing)"
MAX_NAMED_INTERSECTIONS = 1 << 20
_GLANCE = 4096

Key = tuple[Any, ...]
Factorized = tuple[NDArray[np.int64], list[Any]]


def check_size(what: str, size: int) -> None:
    advice = "Leave out id columns, and put number columns in buckets."
    check_limit(what, size, MAX_NAMED_INTERSECTIONS, advice)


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


def factorize_column(column: Any, name: str, edges: list[float] | None) -> Factorized:
    """Each row's position in a list of values. MISSING, which is -1, points at the last."""
    if edges is None:
        _refuse_ids(column, name)
        positions, values = factorize(column, name)
        return positions, [*values, MISSING_NAME]
    numbers = as_column(column, name).numpy()
    # A float32 0.7 lies under the float64 0.7, yet belongs to the bucket that starts there.
    rounded = np.array(edges, np.float32 if numbers.dtype == np.float32 else np.float64)
    positions = np.searchsorted(rounded, numbers, side="right")
    positions[numbers != numbers] = MISSING
    return positions, [*bucket_names(edges), MISSING_NAME]


def combine(columns: list[Factorized]) -> tuple[NDArray[np.int64], list[Key]]:
    """Each row's position among the combinations that occur."""
    joint = columns[0][0] + 1
    size = len(columns[0][1])
    for positions, values in columns[1:]:
        if size * len(values) > max(len(joint), 1024):
            joint, firsts = _compact(joint, size)
            size = len(firsts)
        joint *= len(values)
        joint += positions
        joint += 1
        size *= len(values)
    joint, rows = _compact(joint, size)
    picked = [[values[at] for at in positions[rows].tolist()] for positions, values in columns]
    return joint, list(zip(*picked, strict=True))


def _compact(codes: NDArray[np.int64], size: int) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """Renumbers codes below `size` without holes, and returns one row of each."""
    if size > max(4 * len(codes), 1024):
        _, rows, codes = np.unique(codes, return_index=True, return_inverse=True)
    else:
        row_of = np.full(size, -1)
        row_of[codes] = np.arange(len(codes))
        codes, rows = (np.cumsum(row_of >= 0) - 1)[codes], row_of[row_of >= 0]
    check_size("intersections", len(rows))
    return codes, rows
