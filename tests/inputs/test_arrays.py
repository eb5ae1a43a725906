import numpy as np
import pandas as pd
import pytest
import torch

from fairkernels.inputs.arrays import as_column, as_matrix

VALUES = np.arange(6.0).reshape(3, 2)


@pytest.mark.parametrize(
    "values",
    [
        VALUES.tolist(),
        VALUES.astype(">f4"),
        VALUES[::-1].copy()[::-1],
        VALUES.astype(np.uint8),
        pd.DataFrame(VALUES),
        pd.DataFrame(VALUES).astype({0: "Int64"}),
    ],
)
def test_every_container_gives_the_same_matrix(values):
    matrix = as_matrix(values, "x", columns=2)
    assert matrix.is_floating_point()
    assert matrix.tolist() == VALUES.tolist()


def test_arrays_are_not_copied():
    assert as_matrix(VALUES, "x").data_ptr() == VALUES.ctypes.data


@pytest.mark.parametrize(
    "values", [[1, None], pd.Series([1, pd.NA], dtype="Int64"), np.ma.array([1, 2], mask=[0, 1])]
)
def test_missing_numbers_are_nan(values):
    assert as_column(values, "x").isnan().tolist() == [False, True]


def test_errors_name_the_argument():
    with pytest.raises(ValueError, match=r"pool: expected shape \(rows, 3\), got \(3, 2\)"):
        as_matrix(VALUES, "pool", columns=3)
    with pytest.raises(TypeError, match=r"pool: expected numbers.*'tall'"):
        as_matrix(pd.DataFrame({"height": ["tall"]}), "pool")
    with pytest.raises(ValueError, match=r"y: expected shape \(4,\), got \(3,\)"):
        as_column(torch.zeros(3, 1), "y", rows=4)
