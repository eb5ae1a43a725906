"""Discrete labels of any type, from one column or several, to integer ids and back."""

from collections.abc import Hashable, Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.inputs.arrays import is_missing

MISSING = -1
UNKNOWN = -2


def columns_of(values: Any, name: str) -> list[Any]:
    """The columns of a frame, dict, matrix or list of tuples; anything else is one column."""
    if isinstance(values, dict):
        return [column for part in values.values() for column in columns_of(part, name)]
    if hasattr(values, "iloc"):
        frame = values.to_frame() if values.ndim == 1 else values
        return [column for _, column in frame.items()]
    if isinstance(values, Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    if np.ma.isMaskedArray(values):
        values = values.tolist()  # with None where a value is masked
    # As objects, since NumPy would turn a NaN among strings into the text "nan".
    array = values if isinstance(values, np.ndarray) else np.asarray(values, dtype=object)
    if array.ndim not in (1, 2):
        raise ValueError(f"{name}: expected one value a row, or columns, got shape {array.shape}")
    return [array] if array.ndim == 1 else list(array.T)


def _plain(value: Any) -> Hashable:
    """The value as JSON holds it. 1.0 is 1, as a missing value turns a column of integers float."""
    if type(value) in (int, str):
        return value  # type: ignore[no-any-return]
    if isinstance(value, tuple):
        return tuple(map(_plain, value))
    if isinstance(value, np.number | np.bool_ | np.str_ | Tensor):
        value = value.item()
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value if isinstance(value, bool | int | float | str) else str(value)


def _sort_key(value: Any) -> tuple[int, Any]:
    if isinstance(value, tuple):
        return 2, [_sort_key(part) for part in value]
    return int(isinstance(value, str)), value


def _factorize_numbers(column: NDArray[Any]) -> tuple[NDArray[np.int64], NDArray[Any]]:
    if column.dtype.kind in "biu" and len(column):
        low = int(column[column.argmin()])
        span = int(column[column.argmax()]) - low
        if span <= 4 * len(column) and low + span < 2**63:  # a table beats sorting
            offsets = np.subtract(column, low, dtype=np.int64, casting="unsafe")
            present = np.bincount(offsets) > 0
            distinct = (present.nonzero()[0] + low).astype(column.dtype)
            return offsets if len(distinct) > span else (present.cumsum() - 1)[offsets], distinct
    distinct, codes = np.unique(column, return_inverse=True)
    return np.where(is_missing(column), MISSING, codes), distinct[~is_missing(distinct)]


def _factorize_column(column: Any) -> tuple[NDArray[np.int64], list[Hashable]]:
    if isinstance(column, np.ndarray) and column.dtype.kind in "biuf":
        codes, distinct = _factorize_numbers(column)
        distinct = distinct.tolist()
    else:
        import pandas as pd

        codes, distinct = pd.factorize(column)
    return codes.astype(np.int64, copy=False), [_plain(value) for value in distinct]


def factorize(values: Any, name: str) -> tuple[NDArray[np.int64], list[Hashable]]:
    """Each row's position among the distinct values (tuples for several columns), or MISSING."""
    columns = [_factorize_column(column) for column in columns_of(values, name)]
    if len({len(codes) for codes, _ in columns}) != 1:
        lengths = [len(codes) for codes, _ in columns]
        raise ValueError(f"{name}: expected columns of one length, got lengths {lengths}")
    if len(columns) == 1:
        return columns[0]
    whole = np.logical_and.reduce([codes != MISSING for codes, _ in columns])
    joint = np.zeros(int(whole.sum()), dtype=np.int64)
    tuples: list[Any] = [()]
    for codes, distinct in columns:
        size = len(distinct)
        joint, pairs = _factorize_numbers(joint * size + codes[whole])
        tuples = [(*tuples[pair // size], distinct[pair % size]) for pair in pairs.tolist()]
    positions = np.full(len(whole), MISSING, dtype=np.int64)
    positions[whole] = joint
    return positions, tuples


class Vocabulary:
    """An immutable, sorted set of labels: numbers first, then text. A label's id is its position.

    Labels that JSON cannot hold, such as dates, are known by their text.
    """

    def __init__(self, labels: Iterable[Any] = ()) -> None:
        self.labels: list[Any] = sorted({_plain(label) for label in labels}, key=_sort_key)
        self._ids = {label: i for i, label in enumerate(self.labels)}

    @classmethod
    def of(cls, values: Any, name: str) -> "Vocabulary":
        return cls(factorize(values, name)[1])

    @classmethod
    def with_ids(
        cls, values: Any, name: str, declared: Iterable[Any] = ()
    ) -> tuple["Vocabulary", NDArray[np.int64]]:
        """The vocabulary of `values` and `declared`, and the values' ids, in one pass."""
        positions, distinct = factorize(values, name)
        vocabulary = cls([*distinct, *declared])
        return vocabulary, vocabulary._look_up(positions, distinct, name, strict=True)

    def __len__(self) -> int:
        return len(self.labels)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Vocabulary) and self.labels == other.labels

    def __repr__(self) -> str:
        return f"Vocabulary({self.labels!r})"

    def union(self, other: "Vocabulary") -> "Vocabulary":
        return self if self == other else Vocabulary([*self.labels, *other.labels])

    def ids_in(self, other: "Vocabulary") -> Tensor:
        """Where each of these labels stands in a vocabulary that has them all."""
        return torch.from_numpy(np.array([other._ids[label] for label in self.labels], np.int64))

    def encode(self, values: Any, name: str, *, strict: bool = True) -> Tensor:
        """int64 ids on the CPU. Unless strict, other values give MISSING or UNKNOWN."""
        return torch.from_numpy(self._look_up(*factorize(values, name), name, strict=strict))

    def _look_up(
        self, positions: NDArray[np.int64], distinct: list[Hashable], name: str, *, strict: bool
    ) -> NDArray[np.int64]:
        ids = positions
        if distinct != self.labels:
            ids = np.array([*(self._ids.get(label, UNKNOWN) for label in distinct), MISSING])[ids]
        if strict and len(ids) and ids[ids.argmin()] < 0:
            row = int(np.argmax(ids < 0))
            if ids[row] == MISSING:
                raise ValueError(f"{name}: expected a value in every row, but row {row} is missing")
            known = ", ".join(map(repr, self.labels[:10])) + (", ..." if len(self) > 10 else "")
            got = distinct[positions[row]]
            raise ValueError(f"{name}: expected one of {known}, got {got!r} in row {row}")
        return ids

    def decode(self, ids: Tensor | NDArray[np.integer]) -> NDArray[Any]:
        """The labels of `ids`: a typed array if all are of one plain type, else objects."""
        kinds = {type(label) for label in self.labels}
        if len(kinds) == 1 and kinds != {tuple}:
            table = np.array(self.labels)
        else:
            table = np.fromiter(self.labels, dtype=object, count=len(self))
        return table[ids.cpu().numpy() if isinstance(ids, Tensor) else ids]

    def _state(self) -> dict[str, Any]:
        return {"labels": [list(x) if isinstance(x, tuple) else x for x in self.labels]}

    @classmethod
    def _from_state(cls, state: dict[str, Any], **parts: Any) -> "Vocabulary":
        return cls(tuple(x) if isinstance(x, list) else x for x in state["labels"])
