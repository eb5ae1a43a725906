"""Estimates, made at fit time, of a cell's largest log-density error as a share of d + q.

They are for the least favourable row. Float32 is judged as on CUDA, where it is three products
of float16, which has TF32's 11 bits. `precision="fast"` is one there, and 16-bit integers on a CPU.
Roundings count as independent, with room for about five standard deviations, except where a
covariance's structure is measured to line them up.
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
# As in csrc/cpu/density_int16.h.
_INT16_LENGTH = 32760
_MIN_INT16_FEATURES = 64
_PROBED_ROWS = 16
_POWER_STEPS = 8
# Beyond this, squares of features or of their reciprocal spreads leave float32's range.
_FLOAT32_VARIANCE_RANGE = 1e24


class Errors(NamedTuple):
    float64: Tensor
    float32: Tensor
    int16: Tensor
    tf32: Tensor


def triangular_errors(factors: Tensor, covariances: Tensor) -> Errors:
    """For q = |F x|^2. The terms of one entry of F x can be far larger than their sum."""
    d = factors.shape[-1]
    variances = diagonal(covariances)
    squares = factors.square()
    precisions = squares.sum(1)
    row_norms = torch.bmm(torch.stack([variances, precisions.reciprocal()], 1), squares.mT)
    in_spreads, in_column_norms = row_norms.amax(2).unbind(1)
    inflation = precisions * variances
    cancellation = torch.maximum(in_spreads, inflation.amax(1)).sqrt_()
    integer = torch.zeros_like(cancellation)
    sums: Tensor | float = math.sqrt(d)
    if d >= _MIN_INT16_FEATURES:
        # Integers round by a share of a whole vector's norm. With columns scaled by their norms in
        # F, a row's squared norm is at most q times an eigenvalue that `stretch` bounds.
        stretch = quadratic_form(torch.square(covariances, out=squares), precisions).sqrt_()
        shifts = _int16_shifts(factors, covariances, precisions.sqrt()[:, None])
        largest = shifts.amax(1).sqrt_()
        integer = _INT16 * (stretch * in_column_norms).sqrt_() + largest + shifts.mean(1) * (d / 2)
        # Equal entries all round one way, in float32 sums as in integers. This measures how far.
        if_independent = _INT16 * (in_column_norms * inflation.sum(1) / 12).sqrt_()
        sums = sums * (largest / (6 * if_independent)).clamp_(min=1)
    return _errors(cancellation, sums, integer, torch.maximum(variances, precisions))


def banded_errors(factors: Tensor, covariances: Tensor) -> Errors:
    """What to add when rows of F may repeat each other, as they do for a Toeplitz covariance.

    Their roundings then add up. That is measured along the widest direction, where it is worst.
    """
    precisions = factors.square().sum(1)[:, :, None]
    widest = covariances[:, :, covariances.shape[-1] // 2, None]
    for _ in range(_POWER_STEPS):
        widest = torch.bmm(covariances, widest * precisions)
        widest /= torch.bmm(factors, widest).norm(dim=1, keepdim=True)
    whitened = torch.bmm(factors, widest)
    fractions, exponents = torch.frexp(factors)

    def shift(unit: float) -> Tensor:
        rounding = torch.ldexp((fractions / unit).round_() * unit - fractions, exponents)
        return 2 * (whitened * torch.bmm(rounding, widest)).sum((1, 2)).abs_()

    float32 = shift(2 * _TF32**2)
    return Errors(0 * float32, float32, 0 * float32, shift(_TF32))


def low_rank_errors(condition: Tensor, dropped: Tensor, floor: Tensor) -> Errors:
    """For q = A - B, where A reaches `condition` times q, and a relative `dropped` is left out."""
    sums = math.sqrt(floor.shape[-1])
    integer = condition * (_INT16 * sums)
    errors = _errors(condition, sums, integer, torch.maximum(floor, floor.reciprocal()))
    return Errors(*(error + dropped for error in errors))


def _errors(
    cancellation: Tensor, sums: Tensor | float, integer: Tensor, extremes: Tensor
) -> Errors:
    """`sums` is how many roundings' worth of error a running sum gathers."""
    float32 = cancellation * (_TRIPLE_TF32 + _FLOAT32 * sums)
    float32.masked_fill_(extremes.amax(1) > _FLOAT32_VARIANCE_RANGE, math.inf)
    float64 = cancellation * (_FLOAT64 * (8 + sums))
    # The integer estimate measures how far equal entries line up, which TF32 suffers from too.
    tf32 = torch.maximum(2 * _TF32 * cancellation, integer)
    return Errors(float64, float32, integer + float32, tf32 + float32)


def _int16_shifts(factors: Tensor, covariances: Tensor, column_norms: Tensor) -> Tensor:
    """For some rows of F, the largest square of what rounding adds to that entry of F x, over q."""
    step = factors.shape[-1] // _PROBED_ROWS
    rows = factors[:, step - 1 :: step] / column_norms
    unit = rows.norm(dim=2, keepdim=True) / _INT16_LENGTH
    rounding = ((rows / unit).round_() * unit - rows) * column_norms
    return (torch.bmm(rounding, covariances) * rounding).sum(2)
