"""The two ways to write a cell's quadratic form for the kernels, with their errors."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairkernels.density.accuracy import low_rank_errors, triangular_errors
from fairkernels.density.batches import Ids
from fairkernels.density.linalg import cholesky, diagonal, gram, invert_lower_
from fairkernels.density.regularisation import Regulariser
from fairkernels.density.roots import Roots
from fairkernels.ops import TRIANGULAR


class Forms(NamedTuple):
    """A batch of cells in one form, in float64."""

    cells: Ids
    ranks: Ids
    factors: Tensor  # (B, R, d)
    diagonals: Tensor | None  # (B, d), for the low-rank form
    log_norms: Tensor  # (B,)
    shrinkage: Tensor  # (B,)
    errors: Tensor  # (B, 4), in the order of `accuracy.Errors`


def triangular(cells: Ids, covariances: Tensor, lower: Tensor, shrinkage: Tensor) -> Forms:
    """From covariances and their Cholesky factors, which are overwritten."""
    log_norms = _log_norms(diagonal(lower).log().sum(1), lower.shape[-1])
    factors = invert_lower_(lower)
    errors = torch.stack(triangular_errors(factors, covariances), 1)
    ranks = np.full(len(cells), TRIANGULAR)
    return Forms(cells, ranks, factors, None, log_norms, shrinkage, errors)


def diagonal_only(cells: Ids, variances: Tensor, shrinkage: Tensor) -> Forms:
    """The low-rank form with rank 0."""
    count, d = variances.shape
    log_norms = _log_norms(variances.log().sum(1) / 2, d)
    ones = torch.ones_like(log_norms)
    errors = torch.stack(low_rank_errors(ones, 0 * ones, variances), 1)
    factors = variances.new_empty(count, 0, d)
    ranks = np.zeros(count, np.int64)
    return Forms(cells, ranks, factors, variances.reciprocal(), log_norms, shrinkage, errors)


def low_rank(roots: Roots, regulariser: Regulariser) -> Forms:
    """Invert `diag(floor) + weight * B'B` by Woodbury's identity, on the small matrix B B'."""
    cells, units = roots.cells, regulariser.units
    scaled = roots.rows * units.rsqrt()
    inner = gram(scaled.mT)
    shrinkage, floor, weight = regulariser.terms(cells, regulariser.shrinkage_of_gram(cells, inner))
    if not weight.any():
        return diagonal_only(cells, floor, shrinkage)
    gains = weight[:, None] / floor
    if regulariser.settings.ridge:
        inner = gram((roots.rows * gains.sqrt()[:, None]).mT)
    else:
        inner *= (gains[:, 0] * units[0])[:, None, None]
    condition = 1 + _largest_eigenvalue_bound(inner)
    diagonal(inner).add_(1)
    lower, failed = cholesky(inner)
    condition.masked_fill_(failed > 0, math.inf)
    log_norms = _log_norms(floor.log().sum(1) / 2 + diagonal(lower).log().sum(1), floor.shape[1])
    factors = torch.bmm(invert_lower_(lower), roots.rows)
    factors *= (weight.sqrt()[:, None] / floor)[:, None]
    dropped = (roots.residuals * gains).sum(1).abs_()
    errors = torch.stack(low_rank_errors(condition, dropped, floor), 1)
    ranks = np.where((weight > 0).cpu().numpy(), roots.ranks, 0)
    return Forms(cells, ranks, factors, floor.reciprocal(), log_norms, shrinkage, errors)


def _log_norms(half_log_determinants: Tensor, d: int) -> Tensor:
    return -0.5 * d * math.log(2 * math.pi) - half_log_determinants


def _largest_eigenvalue_bound(matrices: Tensor) -> Tensor:
    """The fourth root of the sum of the eigenvalues' fourth powers."""
    return torch.bmm(matrices, matrices).square_().sum((1, 2)).pow_(0.125).square_()
