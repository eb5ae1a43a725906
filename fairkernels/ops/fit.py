"""The ops behind `GroupDensity.fit`. They work in float64 and have no gradients.

Moments are gathered on the features' device. The rest is small beside the features, and runs on
the CPU. Each cell's form comes with a row of `summaries`, whose columns are named here.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.ops import library  # noqa: F401 (loads the kernels)

Floats = NDArray[np.float64]

# The last four estimate the largest error of a log-density in that arithmetic, over d + q.
SHRINKAGE, BORROWED, LOG_NORM, FLOAT64_ERROR, FLOAT32_ERROR, INT16_ERROR, TF32_ERROR = range(7)
OAS = -1.0

_OPS = torch.ops.fairkernels
# About a second of factorising on one thread, where a cell counts as d cubed.
_THREAD_WORK = 2 * 10**10


class RegularisedMoments(NamedTuple):
    """What covariances are made from. `cell_moments` describes the first five."""

    counts: Tensor
    squares: Tensor
    rows: Tensor
    scatters: Tensor
    max_kept_rows: int
    pooled: Tensor
    shrinkage: float  # or OAS
    ridge: float
    standardize: bool
    unbiased: bool


class LowRankForms(NamedTuple):
    """Every cell. An empty one has rank 0, and one with no such form the rank TRIANGULAR."""

    ranks: NDArray[np.int32]
    factors: Floats  # (sum of the ranks, d), in cell order
    diagonals: Floats  # (cells, d)
    summaries: Floats


def cell_moments(
    features: Tensor, cell_ids: Tensor, counts: Tensor, max_kept_rows: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Means, scatters' diagonals, the centred rows of small cells, and the scatters of the others.

    A small cell has at most `max_kept_rows` rows. `cell_ids` and `counts` are on the CPU.
    """
    function = _OPS._cell_moments.default if features.is_cpu else reference_cell_moments
    return function(features, cell_ids, counts, max_kept_rows)


def reference_cell_moments(
    features: Tensor, cell_ids: Tensor, counts: Tensor, max_kept_rows: int
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    d = features.shape[1]
    means = features.new_zeros(len(counts), d, dtype=torch.float64)
    squares, rows, scatters = torch.zeros_like(means), [means[:0]], [means.new_empty(0, d, d)]
    order = cell_ids.argsort(stable=True).to(features.device)
    for cell, members in enumerate(order.split(counts.tolist())):
        if not len(members):
            continue
        # Working from the first row makes a constant column exactly 0.
        first = features[members[:1]].double()
        slices = members.split(max(2 * d, (1 << 22) // d, max_kept_rows))
        shift = torch.stack([(features[part] - first).sum(0) for part in slices]).sum(0)
        shift /= len(members)
        means[cell] = first[0] + shift
        centred = ((features[part] - first).sub_(shift) for part in slices)
        if len(members) <= max_kept_rows:
            rows.append(next(centred))
            squares[cell] = rows[-1].square().sum(0)
        else:
            scatters.append(means.new_zeros(1, d, d))
            for block in centred:
                scatters[-1][0].addmm_(block.T, block)
            squares[cell] = scatters[-1][0].diagonal()
    return means, squares, torch.cat(rows), torch.cat(scatters)


def pooled_variances(counts: Tensor, means: Tensor, squares: Tensor) -> Tensor:
    """Each column's variance within cells, or a positive stand-in where it has none."""
    return _OPS._pooled_variances.default(counts, means, squares)


def low_rank_forms(moments: RegularisedMoments, max_rank: int) -> LowRankForms:
    return LowRankForms._make(map(Tensor.numpy, _OPS._low_rank_forms.default(max_rank, *moments)))


def covariances(moments: RegularisedMoments, cells: Tensor) -> Tensor:
    return _matrices(_OPS._covariances.default, moments, cells)[0]


def triangular_forms(moments: RegularisedMoments, cells: Tensor) -> tuple[Floats, Floats]:
    """The inverses of the cells' Cholesky factors. A cell that has none gets infinite errors."""
    factors, summaries = _matrices(_OPS._triangular_forms.default, moments, cells)
    return factors.numpy(), summaries.numpy()


def _matrices(
    op: Callable[..., Tensor], moments: RegularisedMoments, cells: Tensor
) -> tuple[Tensor, Tensor]:
    """A matrix and a summary for each cell. Long work goes in batches, so that Ctrl-C is heard."""
    count, d = cells.numel(), moments.pooled.numel()
    matrices = moments.pooled.new_empty(count, d, d)
    length = torch.get_num_threads() * max(_THREAD_WORK // d**3, 1)
    if count <= length:
        return matrices, op(matrices, cells, *moments)
    batches = zip(matrices.split(length), cells.split(length), strict=True)
    return matrices, torch.cat([op(*batch, *moments) for batch in batches])


def given_forms(lower: Tensor) -> tuple[Tensor, Tensor, Floats]:
    """From (cells, d, d) Cholesky factors: the covariances, and the factors' inverses."""
    products, factors, summaries = _OPS._given_forms.default(lower)
    return products, factors, summaries.numpy()


def diagonal_forms(variances: Tensor) -> LowRankForms:
    """Cells with these (cells, d) variances and no correlations: the low-rank form of rank 0."""
    summaries = _OPS._diagonal_forms.default(variances).numpy()
    ranks = np.zeros(len(variances), np.int32)
    return LowRankForms(ranks, variances[:0].numpy(), variances.reciprocal().numpy(), summaries)
