"""Estimates, made at fit time, of a cell's largest log-density error as a share of d + q.

They are for the least favourable row, and for the least exact device: float32 on CUDA is three
TF32 products, and `precision="fast"` is one such product there and 16-bit integers on a CPU.
Rounding errors are taken as independent, with room for about five standard deviations.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairkernels.density.linalg import diagonal, quadratic_form

CONTRACT = 5e-5
FAST_CONTRACT = 5e-3

_FLOAT32 = 2.0**-24
_FLOAT64 = 2.0**-53
_TRIPLE_TF32 = 2.0**-21
_TF32 = 2.0**-11
_INT16 = 2.0**-15
# Beyond this, squares of features or of their reciprocal spreads leave float32's range.
_FLOAT32_VARIANCE_RANGE = 1e24


class Errors(NamedTuple):
    float64: Tensor
    float32: Tensor
    fast: Tensor


def triangular_errors(factors: Tensor, covariances: Tensor) -> Errors:
    """For q = |F x|^2. The terms of one entry of F x can be far larger than their sum."""
    d = factors.shape[-1]
    variances = diagonal(covariances)
    squares = factors.square()
    precisions = squares.sum(1)
    row_norms = torch.bmm(torch.stack([variances, precisions.reciprocal()], 1), squares.mT)
    in_spreads, in_column_norms = row_norms.amax(2).unbind(1)
    cancellation = torch.maximum(in_spreads, (precisions * variances).amax(1)).sqrt_()
    # Integers round by a share of a whole vector's norm. With columns scaled by their norms in F,
    # a row's squared norm is at most q times the largest eigenvalue, which this bounds.
    stretch = quadratic_form(covariances.square(), precisions).sqrt_()
    integer = _INT16 * (stretch * in_column_norms).sqrt_()
    extremes = torch.maximum(variances, precisions)
    return _errors(cancellation, torch.maximum(2 * _TF32 * cancellation, integer), extremes, d)


def low_rank_errors(condition: Tensor, dropped: Tensor, floor: Tensor) -> Errors:
    """For q = A - B, where A reaches `condition` times q, and a relative `dropped` is left out."""
    d = floor.shape[-1]
    fast = condition * max(2 * _TF32, 2 * _INT16 * math.sqrt(d))
    errors = _errors(condition, fast, torch.maximum(floor, floor.reciprocal()), d)
    return Errors(*(error + dropped for error in errors))


def _errors(cancellation: Tensor, fast: Tensor, extremes: Tensor, d: int) -> Errors:
    sums = math.sqrt(d)
    float32 = cancellation * (_TRIPLE_TF32 + _FLOAT32 * sums)
    float32.masked_fill_(extremes.amax(1) > _FLOAT32_VARIANCE_RANGE, math.inf)
    return Errors(cancellation * (_FLOAT64 * (8 + sums)), float32, fast + float32)
