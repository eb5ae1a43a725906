"""Feature rows as a caller gives them. A data frame's columns are matched by name."""

from typing import Any

import torch
from torch import Tensor

from fairkernels.inputs.arrays import as_matrix

KERNEL_DTYPES = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})


def feature_matrix(values: Any, name: str, columns: int | None = None) -> Tensor:
    matrix = as_matrix(values, name, columns)
    if matrix.layout != torch.strided:
        raise TypeError(f"{name}: expected a dense tensor, got layout {matrix.layout}")
    return matrix if matrix.dtype in KERNEL_DTYPES else matrix.float()


def column_names(values: Any) -> list[str] | None:
    """The names of a data frame's columns, if they are distinct strings."""
    names = list(values.columns) if hasattr(values, "iloc") and values.ndim == 2 else []
    named = names and all(isinstance(name, str) for name in names)
    return names if named and len(set(names)) == len(names) else None


def in_column_order(values: Any, fitted: list[str] | None, name: str) -> Any:
    given = None if fitted is None else column_names(values)
    if fitted is None or given is None or given == fitted:
        return values
    missing = sorted(set(fitted) - set(given))
    if missing:
        raise ValueError(f"{name}: expected the fitted columns, but {missing[:10]} are missing")
    return values[fitted]


def in_class_order(probs: Any, classes: list[Any]) -> Any:
    """A frame of probabilities whose columns are the classes is read by name, too."""
    names = list(probs.columns) if hasattr(probs, "iloc") and probs.ndim == 2 else None
    return probs[classes] if names and names != classes and {*names} == {*classes} else probs
