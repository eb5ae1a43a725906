"""`score` and `select` for any pool, including one that is named by its path."""

from __future__ import annotations

from os import PathLike
from typing import Any

import torch
import torch.distributed as dist

from fairkernels.density import pool_scores, selection
from fairkernels.density.model import GroupDensity, Scores


def score(
    density: GroupDensity,
    pool: Any,
    probs: Any = None,
    *,
    process_group: dist.ProcessGroup | None = None,
    **options: Any,
) -> Scores:
    """Both score terms of every row of `pool`, in bounded memory and without gradients.

    `pool` is a tensor, array or data frame, a DataLoader, or what `open_pool` takes or gives.
    `probs` is a (rows, classes) table or a function from features to one. The options are
    `encoder`, `batch_size`, `domain`, `precision`, `progress`, `cache` and `cache_key`; see
    `fairkernels.density.pool_scores.score`.

    Under a process group a path names the whole pool, and each rank scores and returns its share.
    """
    return pool_scores.score(density, *_opened(pool, probs, process_group), **options)


def select(
    density: GroupDensity,
    pool: Any,
    probs: Any = None,
    n: int = 50,
    *,
    seed: int = 0,
    exclude: Any = None,
    process_group: dist.ProcessGroup | None = None,
    **options: Any,
) -> torch.Tensor:
    """Indices into `pool` of the `n` rows to label next, best first.

    `exclude` holds row numbers or a boolean mask. The options are those of `score`, and
    `gap_weight` and `alpha`; see
    `fairkernels.density.selection.select_from_scores`.

    Under a process group a path names the whole pool, and any other pool is this rank's part of
    it. Every rank returns the picks that one process would.
    """
    pool, probs = _opened(pool, probs, process_group)
    return selection.select(
        density, pool, probs, n, seed=seed, exclude=exclude, process_group=process_group, **options
    )


def _opened(pool: Any, probs: Any, process_group: dist.ProcessGroup | None) -> tuple[Any, Any]:
    """This rank's share of a pool that is given by path, and of its probabilities."""
    first = pool[0] if isinstance(pool, list | tuple) and pool else pool
    if not isinstance(first, str | PathLike):
        return pool, probs
    from fairkernels.data.pools import open_pool

    files = open_pool(pool, process_group=process_group)
    if probs is None or callable(probs):
        return files, probs
    if len(probs) != files.total_rows:
        raise ValueError(
            f"probs: expected {files.total_rows} rows, like the pool, got {len(probs)}"
        )
    return files, getattr(probs, "iloc", probs)[files.first_row : files.first_row + files.num_rows]
