"""Choose the rows of a pool to label next: score them, weight them, draw from them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist

from fairkernels.density.candidates import Block, Candidates, Floats, host_column
from fairkernels.density.pool_scores import score
from fairkernels.density.sharded import check_agreed, gather
from fairkernels.density.walk import Scale, check_walk, walk
from fairkernels.density.weighting import Weighting, check_weighting, score_terms

if TYPE_CHECKING:
    from fairkernels.density.model import Domain, GroupDensity, Scores


def select(
    density: GroupDensity,
    pool: Any,
    probs: Any = None,
    n: int = 50,
    *,
    seed: int = 0,
    exclude: Any = None,
    gap_weight: float = 1.0,
    alpha: float = 1.0,
    domain: Domain = "log",
    process_group: dist.ProcessGroup | None = None,
    **score_options: Any,
) -> torch.Tensor:
    """Indices of the ``n`` rows of ``pool`` to label next, best first.

    ``pool``, ``probs`` and ``score_options`` are those of :func:`score`, and the other arguments
    those of :func:`select_from_scores`. The indices are on the device of a tensor pool.
    """
    check_walk(n, seed, alpha)
    check_weighting(gap_weight, domain)
    if process_group is not None:
        check_agreed(process_group, n=n, seed=seed, alpha=alpha, gap_weight=gap_weight)
        _check_one_density(density, process_group)
    picks = select_from_scores(
        score(density, pool, probs, domain=domain, **score_options),
        n,
        seed=seed,
        exclude=exclude,
        gap_weight=gap_weight,
        alpha=alpha,
        domain=domain,
        process_group=process_group,
    )
    return picks.to(pool.device) if isinstance(pool, torch.Tensor) else picks


def select_from_scores(
    scores: Scores,
    n: int = 50,
    *,
    seed: int = 0,
    exclude: Any = None,
    gap_weight: float = 1.0,
    alpha: float = 1.0,
    domain: Domain = "log",
    process_group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """:func:`query_weights` and then :func:`draw`, without storing the weights.

    Args:
        scores: ``.log_density`` and ``.gap`` of every row.
        n: How many rows to pick. A pool with fewer gives them all.
        seed: Fixes the draws, together with each row's number.
        exclude: Row numbers, or a boolean mask. These rows are neither picked nor counted in the
            pool's statistics.
        gap_weight: FACTION's lambda, the weight of the gap against the log-density.
        alpha: A row is accepted with probability ``min(alpha * weight, 1)``.
        domain: The domain in which ``scores`` were computed.
        process_group: Each rank passes the scores of its own rows. The pool is those rows in rank
            order, ``exclude`` and the result refer to it, and every rank gets the same result.
    """
    check_walk(n, seed, alpha)
    check_agreed(process_group, n=n, seed=seed, alpha=alpha)
    candidates, weighting = _weighted(scores, exclude, gap_weight, domain, process_group)
    return torch.from_numpy(walk(candidates, weighting.keys, weighting.scale, n, seed, alpha))


def query_weights(
    scores: Scores,
    *,
    exclude: Any = None,
    gap_weight: float = 1.0,
    domain: Domain = "log",
    process_group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """Each row's weight in float64: 1 for the best row, 0 for the worst and for excluded rows."""
    candidates, weighting = _weighted(scores, exclude, gap_weight, domain, process_group)
    weights = np.zeros(candidates.num_rows)
    for block in candidates.blocks():
        weights[block] = weighting.weights(weighting.keys(block))
    return torch.from_numpy(weights)


def draw(
    weights: Any,
    n: int = 50,
    *,
    seed: int = 0,
    exclude: Any = None,
    alpha: float = 1.0,
    process_group: dist.ProcessGroup | None = None,
) -> torch.Tensor:
    """Walk the rows by falling weight and accept each with probability ``min(alpha * weight, 1)``.

    The walk goes round until it has ``n`` rows, and rows of weight 0 fill what is left in order.
    """
    check_walk(n, seed, alpha)
    check_agreed(process_group, n=n, seed=seed, alpha=alpha)
    column = host_column(weights, "weights")
    candidates = Candidates(len(column), exclude, process_group)

    def keys_of(block: Block) -> Floats:
        keys: Floats = np.negative(column[block], dtype=np.float64)
        unusable = (~((keys <= 0) & (keys > -np.inf))).nonzero()[0]
        if unusable.size:
            row = candidates.pool_rows(block, unusable)[0]
            value = -keys[unusable[0]]
            raise ValueError(f"weights must be finite and 0 or more, but row {row} has {value}")
        return keys

    return torch.from_numpy(walk(candidates, keys_of, Scale(0.0, 1.0), n, seed, alpha))


def _check_one_density(density: GroupDensity, process_group: dist.ProcessGroup) -> None:
    """The means are compared loosely, since two machines round the same fit differently."""
    first, *others = gather(density.means.cpu(), process_group)
    slack = 1e-4 * float(first.abs().max())
    if any(means.shape != first.shape or (means - first).abs().max() > slack for means in others):
        raise ValueError(
            "density: expected the same on every rank, but they differ. "
            "Fit it with process_group=, or load one file on all ranks"
        )


def _weighted(
    scores: Scores,
    exclude: Any,
    gap_weight: float,
    domain: Domain,
    process_group: dist.ProcessGroup | None,
) -> tuple[Candidates, Weighting]:
    check_weighting(gap_weight, domain)
    check_agreed(process_group, gap_weight=gap_weight, domain=domain)
    log_density, gap = score_terms(scores)
    candidates = Candidates(len(gap), exclude, process_group)
    return candidates, Weighting(log_density, gap, candidates, gap_weight, domain)
