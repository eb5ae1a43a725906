"""Tensors, arrays, data frames and Datasets as rows that are read a chunk at a time."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from fairkernels.density.candidates import Candidates
from fairkernels.inputs.arrays import as_tensor

if TYPE_CHECKING:
    from fairkernels.inputs.table_encoder import TableEncoder

CHUNK_ROWS = 1024
CHUNK_VALUES = 1 << 21
FRAME_VALUES = 1 << 23  # encoding a frame has a fixed cost, so it is done in larger pieces


@dataclass(frozen=True)
class Rows:
    """Some rows of the caller's data. `positions` says which, in the caller's numbering."""

    read: Callable[[Tensor], Tensor]
    positions: Tensor
    shape: tuple[int, ...]
    read_values: int = CHUNK_VALUES

    @classmethod
    def of(cls, inputs: Tensor) -> "Rows":
        def read(positions: Tensor) -> Tensor:
            return inputs.index_select(0, positions.to(inputs.device))

        return cls(read, torch.arange(len(inputs)), tuple(inputs.shape[1:]))

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, which: Tensor | slice) -> "Rows":
        return replace(self, positions=self.positions[which])

    def without(self, exclude: Any) -> "Rows":
        """These rows less those that `exclude` names by position or mask."""
        if exclude is None:
            return self
        kept = np.zeros(len(self), dtype=bool)
        for block in Candidates(len(self), exclude).blocks():
            kept[block] = True
        return self[torch.from_numpy(kept)]

    def load(self) -> Tensor:
        """All these rows as one CPU tensor."""
        return self.read(self.positions).cpu()

    def chunks(self) -> Iterator[Tensor]:
        width = max(math.prod(self.shape), 1)
        chunk_rows = max(min(CHUNK_ROWS, CHUNK_VALUES // width), 1)
        for positions in self.positions.split(max(self.read_values // width, 1)):
            yield from self.read(positions).split(chunk_rows)

    def fingerprints(self) -> Tensor:
        return torch.cat([fingerprints(chunk) for chunk in self.chunks()])


def fingerprints(inputs: Tensor) -> Tensor:
    """A hash of each row's float32 values, the same on every device and platform."""
    count = math.prod(inputs.shape[1:])
    weights = np.random.PCG64(0).random_raw(count).view(np.int64) | 1
    hashes = []
    for chunk in inputs.reshape(len(inputs), count).split(CHUNK_ROWS):
        bits = chunk.float().cpu().contiguous().view(torch.int32)
        hashes.append(np.einsum("ij,j->i", bits.numpy(), weights))
    return torch.from_numpy(np.concatenate(hashes))


def is_frame(x: Any) -> bool:
    return hasattr(x, "iloc") and x.ndim == 2


def like(given: Any, result: Tensor) -> Any:
    """`result` as a tensor beside `given` if that is one, or else as a NumPy array."""
    return result.to(given.device) if isinstance(given, Tensor) else result.cpu().numpy()


def _first(item: Any) -> Any:
    """A Dataset's item is the input, or a tuple that starts with it."""
    return item[0] if isinstance(item, tuple) else item


@dataclass
class RowFormat:
    """What the learner's inputs look like. It is learnt from the first rows it reads."""

    table_encoder: "TableEncoder | None" = None
    keep_integers: bool = False
    shape: tuple[int, ...] | None = None
    columns: list[str] | None = None

    def rows(self, x: Any, name: str) -> Rows:
        """`x` as rows whose shape and values are checked when they are read."""
        size, fetch = self._reader(x, name)
        if self.shape is None:
            if size == 0:
                raise ValueError(f"{name}: expected at least one row, got none")
            self.shape = tuple(fetch(torch.zeros(1, dtype=torch.int64)).shape[1:])
        shape = self.shape

        def read(positions: Tensor) -> Tensor:
            if len(positions) == 0:
                return torch.empty(0, *shape)
            return self._checked(fetch(positions), positions, name)

        read_values = CHUNK_VALUES if self.table_encoder is None else FRAME_VALUES
        return Rows(read, torch.arange(size), shape, read_values)

    def one_row(self, row: Any, name: str) -> Rows:
        """A single row, with or without a leading dimension; a dict or Series for a table."""
        if isinstance(row, dict) or (hasattr(row, "iloc") and row.ndim == 1):
            import pandas as pd

            row = pd.DataFrame([dict(row)])
        elif not is_frame(row):
            row = as_tensor(_first(row), name)
            row = row[None] if tuple(row.shape) == self.shape else row
        rows = self.rows(row, name)
        if len(rows) != 1:
            raise ValueError(f"{name}: expected one row of shape {self.shape}, got {row.shape}")
        return Rows.of(rows.load())

    def _reader(self, x: Any, name: str) -> tuple[int, Callable[[Tensor], Tensor]]:
        if self.table_encoder is not None:
            if not is_frame(x):
                raise TypeError(
                    f"{name}: expected a DataFrame, as the learner was fitted on one, "
                    f"got {type(x).__name__}"
                )
            transform = self.table_encoder.transform
            return len(x), lambda at: transform(x.iloc[at.numpy()])
        if is_frame(x):
            order = self._column_order([str(column) for column in x.columns], name)
            return len(x), lambda at: as_tensor(x.iloc[at.numpy(), order], name)
        if isinstance(x, IterableDataset):
            raise TypeError(f"{name}: expected a Dataset with an index, got an IterableDataset")
        if isinstance(x, Dataset):
            return len(x), lambda at: torch.stack(  # type: ignore[arg-type]
                [as_tensor(_first(x[i]), name) for i in at.tolist()]
            )
        if isinstance(x, tuple) and x and isinstance(x[0], Tensor) and x[0].ndim > 1:
            x = x[0]  # what indexing a TensorDataset with the picks gives
        inputs = as_tensor(x, name).detach()
        if inputs.ndim < 2 and inputs.shape != (0,):
            raise ValueError(f"{name}: expected shape (rows, ...), got {tuple(inputs.shape)}")
        return len(inputs), Rows.of(inputs).read

    def _column_order(self, given: list[str], name: str) -> list[int]:
        if self.shape is None:
            self.columns = given
        if self.columns in (None, given):
            return list(range(len(given)))
        assert self.columns is not None
        if absent := [column for column in self.columns if column not in given]:
            raise ValueError(f"{name}: expected the columns given to fit, but {absent} are missing")
        return [given.index(column) for column in self.columns]

    def _checked(self, inputs: Tensor, positions: Tensor, name: str) -> Tensor:
        if tuple(inputs.shape[1:]) != self.shape:
            got = tuple(inputs.shape[1:])
            raise ValueError(f"{name}: expected rows of shape {self.shape}, got {got}")
        if not inputs.is_floating_point():
            return inputs if self.keep_integers else inputs.float()
        inputs = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        if not inputs.sum(dtype=torch.float32).isfinite():
            bad = ~inputs.float().reshape(len(inputs), -1).isfinite().all(1).cpu()
            if bad.any():
                row = int(positions[bad][0])
                raise ValueError(f"{name}: expected finite numbers, got NaN or inf in row {row}")
        return inputs
