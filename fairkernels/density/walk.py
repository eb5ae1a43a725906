"""FACTION's walk: go down the ranking, accept each row with probability min(alpha * weight, 1),
and go round the rest again until enough are accepted.

The number of rounds that pass over a row is geometric, so one draw a row settles the whole walk:
the picks are the first n rows by (round, rank). The draw is a hash of the seed and the row's
number, which no chunking or sharding changes.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch

from fairkernels.density.candidates import Block, Candidates, Floats, Rows
from fairkernels.density.sharded import gather
from fairkernels.ops.selection import first_entries, uniform_draws


class Scale(NamedTuple):
    """A row's weight is (highest - key) / extent, or 1 if the extent is 0."""

    highest: float
    extent: float


def check_walk(n: int, seed: int, alpha: float) -> None:
    """Refuse options that define no walk."""
    for name, value in (("n", n), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise TypeError(f"{name} must be an integer, got {value!r}")
    if n < 0:
        raise ValueError(f"n must be 0 or more, got {n}")
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be a finite number above 0, got {alpha!r}")


def _stream(seed: int) -> int:
    digest = hashlib.blake2b(b"%d" % seed, digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True)


def uniforms(seed: int, rows: Rows) -> Floats:
    """A number in (0, 1) for each row, fixed by the seed and the row alone."""
    draws: Floats = uniform_draws(torch.from_numpy(rows), _stream(seed)).numpy()
    return draws


def walk(
    candidates: Candidates,
    keys_of: Callable[[Block], Floats],
    scale: Scale,
    n: int,
    seed: int,
    alpha: float,
) -> Rows:
    """The accepted rows, lowest key first."""
    n = min(int(n), candidates.total_rows)
    if n == 0:
        return np.empty(0, dtype=np.int64)
    options = n, *scale, float(alpha), _stream(seed)
    entries = None
    for block in candidates.blocks():
        keys, first_row = torch.from_numpy(keys_of(block)), candidates.first_row
        if isinstance(block, slice):
            entries = first_entries(entries, keys, None, first_row + block.start, *options)
        else:
            entries = first_entries(entries, keys, torch.from_numpy(block), first_row, *options)
    own = np.empty((0, 3)) if entries is None else entries.numpy()
    parts = gather(own, candidates.process_group)
    if len(parts) > 1:
        joined = np.concatenate(parts)
        own = joined[np.lexsort(joined.T[::-1])[:n]]
    _, pick_keys, rows = own.T
    picks: Rows = rows[np.lexsort((rows, pick_keys))].astype(np.int64)
    return picks
