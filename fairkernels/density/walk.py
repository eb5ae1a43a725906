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
from numpy.typing import NDArray

from fairkernels.density.candidates import Block, Candidates, Floats, Rows
from fairkernels.density.sharded import gather

# SplitMix64's constants, as arrays because NumPy converts a scalar on every call.
_INCREMENT, _LAST_SHIFT = np.array(0x9E3779B97F4A7C15, np.uint64), np.array(12, np.uint64)
_MIXERS = [
    (np.array(shift, np.uint64), np.array(multiplier, np.uint64))
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB))
]


def check_walk(n: int, seed: int, alpha: float) -> None:
    """Refuse options that define no walk."""
    for name, value in (("n", n), ("seed", seed)):
        if isinstance(value, bool) or not isinstance(value, int | np.integer):
            raise TypeError(f"{name} must be an integer, got {value!r}")
    if n < 0:
        raise ValueError(f"n must be 0 or more, got {n}")
    if not 0 < alpha < math.inf:
        raise ValueError(f"alpha must be a finite number above 0, got {alpha!r}")


def uniforms(seed: int, rows: Rows) -> Floats:
    """A number in (0, 1) for each row, fixed by the seed and the row alone."""
    stream = hashlib.blake2b(b"%d" % seed, digest_size=8).digest()
    bits = rows.view(np.uint64) * _INCREMENT
    bits += np.frombuffer(stream, "<u8")
    for shift, multiplier in _MIXERS:
        bits ^= bits >> shift
        bits *= multiplier
    bits >>= _LAST_SHIFT
    return (bits.view(np.int64) + 0.5) * 2.0**-52


def _rounds(chances: Floats, draws: Floats) -> Floats:
    """How many rounds pass over each row before one accepts it; infinite at a chance of 0."""
    with np.errstate(all="ignore"):
        rounds = np.floor(np.log(1 - draws) / np.log1p(-chances))
    np.maximum(rounds, 1.0, out=rounds)
    rounds[draws <= chances] = 0.0
    return rounds


def _first(count: int, key: Floats, *tiebreaks: Floats) -> NDArray[np.intp]:
    """Rising positions of the ``count`` lowest entries; remaining ties go to the earliest."""
    if len(key) <= count:
        return np.arange(len(key))
    split = key.copy()
    split.partition(count - 1)
    cut = split[count - 1]
    within = (key <= cut).nonzero()[0]
    if len(within) == count:
        return within
    chosen = key < cut
    tied = (key == cut).nonzero()[0]
    spare = count - int(np.count_nonzero(chosen))
    if tiebreaks and len(tied) > spare:
        tied = tied[_first(spare, *(column[tied] for column in tiebreaks))]
    chosen[tied[:spare]] = True
    return chosen.nonzero()[0]


class _Entries(NamedTuple):
    """Rows still in the running, in row order."""

    rounds: Floats
    keys: Floats
    rows: Rows

    def first(self, count: int) -> _Entries:
        if len(self.rows) <= count:
            return self
        later = np.count_nonzero(self.rounds)
        kept = _first(count, self.rounds, self.keys) if later else _first(count, self.keys)
        return _Entries(self.rounds[kept], self.keys[kept], self.rows[kept])


def _joined(parts: list[_Entries]) -> _Entries:
    return parts[0] if len(parts) == 1 else _Entries(*map(np.concatenate, zip(*parts, strict=True)))


_NO_ENTRIES = _Entries(np.empty(0), np.empty(0), np.empty(0, dtype=np.int64))


def walk(
    candidates: Candidates,
    keys_of: Callable[[Block], Floats],
    weights_of: Callable[[Floats], Floats],
    n: int,
    seed: int,
    alpha: float,
) -> Rows:
    """The accepted rows, lowest key first. Weights must not rise with the key."""
    if n == 0:
        return _NO_ENTRIES.rows.copy()
    last_round = last_key = math.inf  # of the n-th entry so far

    def entries(block: Block, keys: Floats, positions: NDArray[np.intp]) -> _Entries:
        keys = keys[positions] if len(positions) < len(keys) else keys
        rows = candidates.pool_rows(block, positions)
        if n >= candidates.total_rows:
            return _Entries(np.zeros(len(rows)), keys, rows)
        chances, draws = alpha * weights_of(keys), uniforms(seed, rows)
        at_once = (draws <= chances).nonzero()[0]
        if last_round == 0 or len(at_once) >= n:
            return _Entries(np.zeros(len(at_once)), keys[at_once], rows[at_once])
        if last_round < math.inf:
            # k rounds accept a row with probability at most k times its chance.
            near = (draws <= (last_round + 2) * chances).nonzero()[0]
            chances, draws, keys, rows = chances[near], draws[near], keys[near], rows[near]
        return _Entries(_rounds(chances, draws), keys, rows)

    def contenders(block: Block) -> _Entries:
        keys = keys_of(block)
        if last_round == 0:
            return entries(block, keys, (keys < last_key).nonzero()[0])
        if last_round == math.inf and len(keys) > 8 * n + 512:
            head = entries(block, keys, _first(4 * n + 64, keys))
            if np.count_nonzero(head.rounds == 0) >= n:
                return head
        return entries(block, keys, np.arange(len(keys)))

    parts: list[_Entries] = []
    waiting = 0
    for block in candidates.blocks():
        if waiting >= n:
            parts, waiting = [_joined(parts).first(n)], 0
            last_round, last_key = parts[0].rounds.max(), parts[0].keys.max()
        parts.append(contenders(block))
        waiting += len(parts[-1].rows)
    local = _joined(parts).first(n) if parts else _NO_ENTRIES
    picks = _joined(gather(local, candidates.process_group)).first(n)
    return picks.rows[picks.keys.argsort(kind="stable")]
