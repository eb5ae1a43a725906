"""Work on many cells in one call, in batches of bounded size."""

from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

Ids = NDArray[np.int64]

BATCH_ELEMENTS = 1 << 21
# Padding this much costs less than the calls that one more batch would make.
_FREE_PADDING = 1 << 15


def batches(cells: Ids, counts: Ids, width: int) -> Iterator[Ids]:
    """Group `cells` so that padding each to its batch's largest `count * width` wastes little."""
    if len(cells) < 2:
        yield from cells[:, None]
        return
    order = np.argsort(-counts, kind="stable")
    cells, sizes = cells[order], counts[order] * width
    start = 0
    while start < len(cells):
        largest = max(int(sizes[start]), 1)
        candidates = sizes[start : start + max(BATCH_ELEMENTS // largest, 1)]
        padding = np.cumsum(largest - candidates)
        length = int(((4 * candidates >= 3 * largest) | (padding <= _FREE_PADDING)).sum())
        yield np.sort(cells[start : start + length])
        start += length


def square_batches(cells: Ids, d: int) -> Iterator[Ids]:
    """Group `cells` for work on one d x d matrix each."""
    length = max(BATCH_ELEMENTS // (d * d), 1)
    return (cells[start : start + length] for start in range(0, len(cells), length))


def beside(array: NDArray[np.generic], tensor: Tensor) -> Tensor:
    """`array` on the device of `tensor`."""
    result = torch.from_numpy(array)
    return result if tensor.is_cpu else result.to(tensor.device)


def take(tensor: Tensor, index: Ids) -> Tensor:
    """A copy of `tensor[index]`."""
    return tensor.index_select(0, beside(index, tensor))


def put(tensor: Tensor, index: Ids, values: Tensor) -> None:
    """`tensor[index] = values`."""
    if len(index) == 1:
        tensor.narrow(0, index[0], 1).copy_(values)
    elif len(index):
        tensor.index_copy_(0, beside(index, tensor), values)


def padded_runs(starts: Ids, counts: Ids, first: int, last: int) -> tuple[Ids, NDArray[np.bool_]]:
    """Positions `first` to `last` of each run, and which are real; the rest repeat its start."""
    offsets = np.arange(first, last)
    real = offsets < counts[:, None]
    return starts[:, None] + offsets * real, real


def zero_padding(blocks: Tensor, real: NDArray[np.bool_]) -> Tensor:
    """Clear the rows of contiguous (B, m, d) `blocks` that are not `real`, in place."""
    if not real.all():
        padding = beside(np.flatnonzero(~real), blocks)
        blocks.view(-1, blocks.shape[-1]).index_fill_(0, padding, 0.0)
    return blocks
