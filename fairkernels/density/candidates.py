"""The rows that a selection may pick, visited in blocks that stay in cache."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray

from fairkernels.density.sharded import gather, rank_of

BLOCK_ROWS = 1 << 16

Floats = NDArray[np.floating[Any]]
Rows = NDArray[np.int64]
Block = slice | Rows


def host_array(values: Any) -> NDArray[Any]:
    """A NumPy view of a tensor, array or Series, copied only if it must be."""
    if not isinstance(values, torch.Tensor):
        return np.asarray(values)
    if values.dtype == torch.bfloat16:
        values = values.float()
    return values.numpy(force=True)


def host_column(values: Any, name: str) -> Floats:
    """One number a row, on the host."""
    column = host_array(values)
    if column.ndim != 1 or column.dtype.kind not in "fiub":
        raise ValueError(
            f"{name} must hold one number a row, got shape {column.shape} of {column.dtype}"
        )
    return column if column.dtype.char in "efd" else column.astype(np.float64)


class Candidates:
    """This rank's rows of the pool, less the excluded ones.

    The pool is the ranks' rows laid end to end, and ``exclude`` refers to the whole of it.
    """

    def __init__(
        self, num_rows: int, exclude: Any = None, process_group: dist.ProcessGroup | None = None
    ) -> None:
        sizes = gather(num_rows, process_group)
        self.process_group = process_group
        self.num_rows = num_rows
        self.first_row = sum(sizes[: rank_of(process_group)])
        self.is_one_block = num_rows <= BLOCK_ROWS
        self.total_rows = sum(sizes)
        self._excluded = None if exclude is None else self._mask(exclude, self.total_rows)

    def blocks(self) -> Iterator[Block]:
        """Indices into this rank's arrays, in row order. No block is empty."""
        for start in range(0, self.num_rows, BLOCK_ROWS):
            block = slice(start, min(start + BLOCK_ROWS, self.num_rows))
            if self._excluded is None or not self._excluded[block].any():
                yield block
            elif (kept := np.flatnonzero(~self._excluded[block])).size:
                yield kept + start

    def pool_rows(self, block: Block, positions: NDArray[np.intp]) -> Rows:
        """The row numbers, in the whole pool, of some positions in a block."""
        if isinstance(block, slice):
            return positions + (block.start + self.first_row)
        return block[positions] + self.first_row

    def _mask(self, exclude: Any, pool_size: int) -> NDArray[np.bool_]:
        given = host_array(list(exclude) if isinstance(exclude, set | frozenset) else exclude)
        start, stop = self.first_row, self.first_row + self.num_rows
        if given.dtype == np.bool_:
            if given.shape != (pool_size,):
                raise ValueError(
                    f"exclude as a mask must have shape ({pool_size},), got {given.shape}"
                )
            return given[start:stop]
        mask = np.zeros(self.num_rows, dtype=np.bool_)
        if given.size == 0:
            return mask
        if given.dtype.kind not in "iu":
            raise TypeError(f"exclude must be row numbers or a boolean mask, got {given.dtype}")
        for row in (given.min(), given.max()):
            if not 0 <= row < pool_size:
                raise ValueError(f"exclude names row {row}, but the pool has {pool_size} rows")
        given = given.astype(np.int64, copy=False)
        mask[given[(given >= start) & (given < stop)] - start] = True
        return mask
