"""Where a pool's chunks come from: the Pool protocol, arrays and data loaders."""

from __future__ import annotations

import math
import mmap
from collections.abc import Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from os import PathLike
from typing import Any, Protocol, TypeVar

import numpy as np
from torch.utils.data import BatchSampler, DataLoader, IterableDataset, SequentialSampler

from fairkernels.inputs.arrays import as_tensor

CHUNK_BYTES = 1 << 24
MAX_CHUNK_ROWS = 1 << 16

Item = TypeVar("Item")


class Pool(Protocol):
    """Rows that are read a chunk at a time."""

    def chunks(self) -> Iterator[Any]:
        """The rows in order. The next chunk is read while the last is in use, on another thread,
        so chunks must not share a buffer."""


def chunk_rows(row_bytes: int) -> int:
    """How many rows of this size make a chunk."""
    return max(1, min(MAX_CHUNK_ROWS, CHUNK_BYTES // max(row_bytes, 1)))


def is_streamed(pool: Any) -> bool:
    """Whether the pool's rows are not simply at hand in memory."""
    if isinstance(pool, DataLoader | np.memmap | str | PathLike):
        return True
    return callable(getattr(type(pool), "chunks", None))


def as_rows(values: Any, name: str) -> Any:
    """Something that `read_rows` can slice. Nothing large is converted here."""
    rows = values if hasattr(values, "shape") else as_tensor(values, name)
    if len(rows.shape) == 0:
        raise ValueError(f"{name}: expected rows, got the single value {values!r}")
    return rows


def read_rows(rows: Any, start: int, stop: int) -> Any:
    """A range of rows. Those of a memory-mapped file are copied, and its pages let go."""
    part = getattr(rows, "iloc", rows)[start:stop]
    # A copy-on-write map keeps the user's edits in its pages.
    if not isinstance(part, np.memmap) or part.mode in ("c", None):
        return part
    copy = np.array(part)
    mapping: Any = part
    while not isinstance(mapping, mmap.mmap):
        mapping = mapping.base
    mapping.madvise(mmap.MADV_DONTNEED)
    return copy


def chunks_of(pool: Any) -> Iterator[Any]:
    """The chunks of a Pool, a DataLoader or an array of any kind."""
    if isinstance(pool, str | PathLike):
        raise TypeError(
            f"pool: got the path {str(pool)!r}; pass fairkernels.open_pool(path), "
            "or call fairkernels.score or fairkernels.select, which open it"
        )
    if isinstance(pool, DataLoader):
        _check_in_order(pool)
        return (batch[0] if isinstance(batch, list | tuple) else batch for batch in pool)
    if is_streamed(pool) and not isinstance(pool, np.memmap):
        return iter(pool.chunks())
    rows = as_rows(pool, "pool")
    item_size = getattr(getattr(rows, "dtype", None), "itemsize", 8)
    step = chunk_rows(math.prod(rows.shape[1:]) * item_size)
    return (read_rows(rows, start, start + step) for start in range(0, rows.shape[0], step))


def _check_in_order(loader: DataLoader[Any]) -> None:
    batcher: Any = loader.batch_sampler
    order = loader.sampler if batcher is None else batcher
    if isinstance(batcher, BatchSampler):
        order = batcher.sampler
    if loader.drop_last or getattr(batcher, "drop_last", False):
        raise ValueError("pool: expected a DataLoader that yields every row, got drop_last=True")
    sequential = isinstance(order, SequentialSampler) or isinstance(loader.dataset, IterableDataset)
    if not sequential or not getattr(loader, "in_order", True):
        raise ValueError(
            "pool: expected a DataLoader that keeps its data set's order, so that indices name its "
            f"rows, got {type(order).__name__ if not sequential else 'in_order=False'}. "
            "Use shuffle=False, and a Subset for a part of the data set"
        )


def read_ahead(items: Iterable[Item]) -> Generator[Item, None, None]:
    """Yield each item while a second thread reads the next."""
    remaining = ((item,) for item in items)
    with ThreadPoolExecutor(1, thread_name_prefix="fairkernels-reader") as reader:
        pending = reader.submit(next, remaining, None)
        while (boxed := pending.result()) is not None:
            pending = reader.submit(next, remaining, None)
            yield boxed[0]
