"""Protected columns to intersection ids, and back to readable names."""

from collections.abc import Mapping, Sequence
from itertools import count
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairkernels.fairness.combinations import (
    MISSING_NAME,
    Key,
    bucket_names,
    check_size,
    combine,
    default_names,
    factorize_column,
    name_of,
)
from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.vocabulary import Vocabulary, columns_of
from fairkernels.storage import Savable, State


def column_names(values: Any) -> list[str] | None:
    if isinstance(values, dict) or hasattr(values, "columns"):
        return [str(name) for name in values]
    return None if getattr(values, "name", None) is None else [str(values.name)]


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

    @property
    def given_columns(self) -> list[str] | None:
        """The columns' names, if they came with any."""
        return self.columns if self._named else None

    def name_of(self, key: Key) -> str:
        return name_of(key, self.given_columns)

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
            order = self._align(other.given_columns, len(other.columns))
            keys = [tuple(key[i] for i in order) for key in keys]
            if not self.columns:
                self.columns, self._named = other.columns, other._named
            self._add(self.sorted_keys(keys))
        return torch.tensor([self._ids[key] for key in keys], dtype=torch.int64)

    def sorted_keys(self, keys: Sequence[Key]) -> list[Key]:
        """Numbers before text, buckets from low to high, and missing values last."""
        places = []
        for values, edges in zip(zip(*keys, strict=True), self._edges(self.columns), strict=False):
            order = bucket_names(edges) if edges else Vocabulary(set(values)).labels
            rank = {value: i for i, value in enumerate(order)} | {MISSING_NAME: len(order)}
            places.append(list(map(rank.__getitem__, values)))
        return [keys[i] for i in np.lexsort(places[::-1]).tolist()] if places else []

    def _edges(self, names: list[str]) -> list[list[float] | None]:
        """Each column's bucket edges. A name wins over a position, as a name may be a number."""
        edges: list[list[float] | None] = [None] * len(names)
        for column, its_edges in self.buckets.items():
            position = names.index(str(column)) if str(column) in names else column
            if position not in range(len(names)):
                raise ValueError(f"buckets: expected one of the columns {names}, got {column!r}")
            edges[position] = its_edges
        return edges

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
        fresh = [key for key in keys if key not in self._ids] if self._ids else keys
        check_size("intersections", len(self._ids) + len(fresh))
        self._ids.update(zip(fresh, count(len(self._ids))))

    def _encode(self, values: Any, grow: bool) -> Tensor:
        columns, given = columns_of(values, "groups"), column_names(values)
        lengths = [len(column) for column in columns]
        if len(set(lengths)) != 1:
            raise ValueError(f"groups: expected columns of one length, got lengths {lengths}")
        if not lengths[0]:
            return torch.zeros(0, dtype=torch.int64)
        if given is not None and not len(columns) == len(given) == len(set(given)):
            raise ValueError(f"groups: expected one column for each of the names {given}")
        columns = [columns[i] for i in self._align(given, len(columns))]
        names = self.columns or given or default_names(len(columns))
        positions, keys = combine(list(map(factorize_column, columns, names, self._edges(names))))
        if grow:
            if not self.columns:
                self.columns, self._named = names, given is not None
            is_first = not self._ids
            self._add(keys)
            if is_first:
                return torch.from_numpy(positions)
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
