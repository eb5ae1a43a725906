"""Protected columns to intersection ids, and back to readable names."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.limits import check_limit
from fairkernels.inputs.vocabulary import MISSING, Vocabulary, columns_of, factorize
from fairkernels.storage import Savable, State

MISSING_NAME = "(missing)"
MAX_NAMED_INTERSECTIONS = 1 << 20
_ADVICE = "Leave out id columns, and put number columns in buckets."

Key = tuple[Any, ...]


def _column_names(values: Any) -> list[str] | None:
    if isinstance(values, dict) or hasattr(values, "columns"):
        return [str(name) for name in values]
    return None if getattr(values, "name", None) is None else [str(values.name)]


def _bucket_names(edges: Sequence[float]) -> list[str]:
    texts = [f"{edge:.15g}" for edge in edges]
    return [f"<{texts[0]}", *(f"{a} to <{b}" for a, b in pairwise(texts)), f">={texts[-1]}"]


def _checked_edges(column: Any, edges: Sequence[float]) -> list[float]:
    numbers = np.asarray(edges, dtype=float)
    rising = numbers.ndim == 1 and len(numbers) and (np.diff(numbers) > 0).all()
    if not (rising and np.isfinite(numbers).all()):
        raise ValueError(f"buckets: expected rising, finite edges for {column!r}, got {edges}")
    return numbers.tolist()


class IntersectionEncoder(Savable):
    """Gives each combination of protected values an id that never changes.

    `fit` numbers the combinations in sorted order, and later ones are appended. A missing value is
    a value of its own, "(missing)". A combination not seen before raises, or with `unseen="add"`
    gets the next id. `buckets={"age": [30, 50]}` cuts a number column, known by its name or
    position, into <30, 30 to <50 and >=50. Named columns may come in any order.
    """

    def __init__(
        self, buckets: Mapping[Any, Sequence[float]] | None = None, unseen: str = "error"
    ) -> None:
        if unseen not in ("error", "add"):
            raise ValueError(f'unseen: expected "error" or "add", got {unseen!r}')
        self.buckets = {key: _checked_edges(key, edges) for key, edges in (buckets or {}).items()}
        self.unseen = unseen
        self._forget()

    def _forget(self) -> None:
        self.columns: list[str] = []
        self._named = False
        self._ids: dict[Key, int] = {}

    @property
    def num_groups(self) -> int:
        return len(self._ids)

    @property
    def keys(self) -> list[Key]:
        """Each id's values, one for each column."""
        return list(self._ids)

    @property
    def names(self) -> list[str]:
        return [self.name_of(key) for key in self._ids]

    def name_of(self, key: Key) -> str:
        if not self._named:
            return ", ".join(map(str, key))
        return ", ".join(f"{name}={value}" for name, value in zip(self.columns, key, strict=True))

    def fit(self, columns: Any) -> "IntersectionEncoder":
        self.fit_transform(columns)
        return self

    def partial_fit(self, columns: Any) -> "IntersectionEncoder":
        self._encode(columns, grow=True)
        return self

    def fit_transform(self, columns: Any) -> Tensor:
        fresh = IntersectionEncoder(self.buckets, self.unseen)
        ids = fresh._encode(columns, grow=True)
        vars(self).update(vars(fresh))
        return ids

    def transform(self, columns: Any) -> Tensor:
        """Each row's id, as int64 on the CPU."""
        if not self.columns and self.unseen == "error":
            raise ValueError('the encoder is not fitted: call fit, or make it with unseen="add"')
        return self._encode(columns, grow=self.unseen == "add")

    def inverse_transform(self, ids: Any) -> list[str]:
        """Each id's readable name."""
        names, wanted = self.names, as_column(ids, "ids").tolist()
        for value in wanted:
            if value not in range(len(names)):
                raise ValueError(f"ids: expected 0 to {len(names) - 1}, got {value}")
        return [names[int(value)] for value in wanted]

    def merge(self, other: "IntersectionEncoder") -> Tensor:
        """Adds another encoder's combinations, and returns the id here of each of its ids."""
        keys = other.keys
        if keys:
            names = other.columns if other._named else None
            order = self._align(names, len(other.columns))
            keys = [tuple(key[i] for i in order) for key in keys]
            if not self.columns:
                self.columns, self._named = other.columns, other._named
            self._add(keys)
        return torch.tensor([self._ids[key] for key in keys], dtype=torch.int64)

    def sorted_keys(self, keys: Sequence[Key]) -> list[Key]:
        """Numbers before text, buckets from low to high, and missing values last."""
        ranks = []
        for position, values in enumerate(zip(*keys, strict=True)):
            edges = self._edges(position, self.columns[position])
            order = _bucket_names(edges) if edges else Vocabulary(set(values)).labels
            ranks.append({value: i for i, value in enumerate(order)} | {MISSING_NAME: len(order)})
        return sorted(keys, key=lambda key: list(map(dict.__getitem__, ranks, key)))

    def _edges(self, position: int, name: str) -> list[float] | None:
        return self.buckets.get(name) or self.buckets.get(position)

    def _align(self, names: list[str] | None, width: int) -> Sequence[int]:
        """Where each fitted column stands among the given ones."""
        if self._named and names is not None:
            if not set(self.columns) <= set(names):
                raise ValueError(f"groups: expected the columns {self.columns}, got {names}")
            return [names.index(name) for name in self.columns]
        if self.columns and width != len(self.columns):
            raise ValueError(f"groups: expected {len(self.columns)} columns, got {width}")
        return range(width)

    def _add(self, keys: Sequence[Key]) -> None:
        fresh = list({key for key in keys if key not in self._ids})
        check_limit("intersections", len(self._ids) + len(fresh), MAX_NAMED_INTERSECTIONS, _ADVICE)
        for key in self.sorted_keys(fresh):
            self._ids[key] = len(self._ids)

    def _encode(self, values: Any, grow: bool) -> Tensor:
        columns, given = columns_of(values, "groups"), _column_names(values)
        lengths = [len(column) for column in columns]
        if len(set(lengths)) != 1:
            raise ValueError(f"groups: expected columns of one length, got lengths {lengths}")
        if not lengths[0]:
            return torch.zeros(0, dtype=torch.int64)
        if given is not None and not len(columns) == len(given) == len(set(given)):
            raise ValueError(f"groups: expected one column for each of the names {given}")
        columns = [columns[i] for i in self._align(given, len(columns))]
        names = self.columns or given or [f"sensitive_feature_{i}" for i in range(len(columns))]
        for column in self.buckets.keys() - {*names, *range(len(names))}:
            raise ValueError(f"buckets: expected one of the columns {names}, got {column!r}")

        positions, keys = _combine(
            [
                _factorize(column, name, self._edges(position, name))
                for position, (column, name) in enumerate(zip(columns, names, strict=True))
            ]
        )
        if grow:
            if not self.columns:
                self.columns, self._named = names, given is not None
            self._add(keys)
        ids = np.array([self._ids.get(key, -1) for key in keys])
        if ids.min() < 0:
            row = int(np.argmax(ids[positions] < 0))
            raise ValueError(
                f"groups: row {row} is {self.name_of(keys[positions[row]])!r}, which fit never "
                'saw. Call partial_fit first, or make the encoder with unseen="add".'
            )
        return torch.from_numpy(ids[positions])

    def _state(self) -> State:
        settings = {"buckets": self.buckets, "unseen": self.unseen}
        return {**settings, "columns": self.columns, "named": self._named, "keys": self.keys}

    @classmethod
    def _from_state(cls, state: State) -> "IntersectionEncoder":
        encoder = cls(state["buckets"], state["unseen"])
        encoder.columns, encoder._named = state["columns"], state["named"]
        encoder._ids = {key: i for i, key in enumerate(state["keys"])}
        return encoder


Factorized = tuple[NDArray[np.int64], list[Any]]


def _factorize(column: Any, name: str, edges: list[float] | None) -> Factorized:
    """Each row's position in a list of values. MISSING, which is -1, points at the last."""
    if edges is None:
        positions, values = factorize(column, name)
        check_limit(f"values of {name}", len(values), MAX_NAMED_INTERSECTIONS, _ADVICE)
        return positions, [*values, MISSING_NAME]
    numbers = as_column(column, name).numpy()
    positions = np.searchsorted(edges, numbers, side="right")
    positions[numbers != numbers] = MISSING
    return positions, [*_bucket_names(edges), MISSING_NAME]


def _combine(columns: list[Factorized]) -> tuple[NDArray[np.int64], list[Key]]:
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
    check_limit("intersections", len(rows), MAX_NAMED_INTERSECTIONS, _ADVICE)
    return codes, rows
