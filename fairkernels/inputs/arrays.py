"""Numbers from tensors, NumPy arrays, pandas objects and lists, without a copy where possible."""

import warnings
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# torch warns of read-only memory once a process. We only read, and a filter a call is slow.
with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    torch.from_numpy(np.frombuffer(b"0", np.uint8))


def as_tensor(values: Any, name: str) -> Tensor:
    """`values` as a tensor of its own dtype. Missing values become NaN."""
    if isinstance(values, Tensor):
        return values
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.result_type(values.dtype, np.float32)), np.nan)
    try:
        # pandas answers to_numpy some thirty times sooner than it does asarray.
        array = values.to_numpy() if hasattr(values, "iloc") else np.asarray(values)
        if array.dtype == object:
            array = np.where(is_missing(array), np.nan, array).astype(np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name}: expected numbers, but {error}") from error
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name}: expected numbers, got dtype {array.dtype}")
    if not array.dtype.isnative or any(s < 0 or s % array.itemsize for s in array.strides):
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    return torch.from_numpy(array)


def as_matrix(values: Any, name: str, columns: int | None = None) -> Tensor:
    """`values` as a floating-point (rows, columns) tensor."""
    matrix = as_tensor(values, name)
    if matrix.ndim != 2 or (columns is not None and matrix.shape[1] != columns):
        expected = "columns" if columns is None else columns
        raise ValueError(f"{name}: expected shape (rows, {expected}), got {tuple(matrix.shape)}")
    if matrix.is_floating_point():
        return matrix
    if matrix.is_complex():
        raise TypeError(f"{name}: expected real numbers, got dtype {matrix.dtype}")
    return matrix.to(torch.float32 if matrix.element_size() <= 2 else torch.float64)


def as_column(values: Any, name: str, rows: int | None = None) -> Tensor:
    """`values`, of shape (rows,) or (rows, 1), as a one-dimensional tensor."""
    column = as_tensor(values, name)
    if column.ndim == 2 and column.shape[1] == 1:
        column = column[:, 0]
    if column.ndim != 1 or (rows is not None and column.shape[0] != rows):
        expected = "rows" if rows is None else rows
        raise ValueError(f"{name}: expected shape ({expected},), got {tuple(column.shape)}")
    return column


def is_missing(array: NDArray[Any]) -> NDArray[np.bool_]:
    """Where `array` holds None, NaN, NaT or pandas' NA."""
    if array.dtype != object:
        return array != array if array.dtype.kind in "fmM" else np.zeros(array.shape, dtype=bool)
    import pandas as pd

    return pd.isna(array)
