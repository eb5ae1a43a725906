"""The accuracy contract. csrc/cpu/fit_errors.h estimates how near each fitted cell comes to it."""

import torch
from torch import Tensor

CONTRACT = 5e-5
FAST_CONTRACT = 5e-3

_TF32 = 2.0**-11
_POWER_STEPS = 8


def banded_errors(factors: Tensor, covariances: Tensor) -> tuple[Tensor, Tensor]:
    """What float32 and TF32 add when rows of F repeat each other, as for a Toeplitz covariance.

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

    return shift(2 * _TF32**2), shift(_TF32)
