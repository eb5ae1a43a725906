"""Batched matrix routines that skip the half of the work that symmetry or a triangle makes void."""

import torch
from torch import Tensor

_GRAM_BLOCK = 48
_INVERSE_BLOCK = 64


def gram(blocks: Tensor) -> Tensor:
    """`blocks.mT @ blocks`, multiplying only the lower block triangle where that pays."""
    count, length, d = blocks.shape
    if d < 4 * _GRAM_BLOCK or length < _GRAM_BLOCK or not blocks.is_cpu:
        return torch.bmm(blocks.mT, blocks)
    result = blocks.new_empty(count, d, d)
    step = _GRAM_BLOCK * (1 if d < 8 * _GRAM_BLOCK else 2)
    for rows, matrix in zip(blocks, result, strict=True):
        for start in range(0, d, step):
            stop = start + step
            torch.mm(rows[:, start:].T, rows[:, start:stop], out=matrix[start:, start:stop])
            matrix[start:stop, stop:] = matrix[stop:, start:stop].T
    return result


def cholesky(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """Row-major lower factors of symmetric matrices, and a number above 0 for each that failed."""
    # LAPACK works by columns, so asking for the transposes spares two transposing copies.
    upper, failed = torch.linalg.cholesky_ex(matrices.mT, upper=True)
    return upper.mT, failed


def invert_lower_(lower: Tensor) -> Tensor:
    """Invert lower triangular matrices in place, mostly by matrix products."""
    d = lower.shape[-1]
    if d <= _INVERSE_BLOCK:
        identity = torch.eye(d, dtype=lower.dtype, device=lower.device)
        return lower.copy_(torch.linalg.solve_triangular(lower, identity, upper=False))
    half = d // 2
    top = invert_lower_(lower[:, :half, :half])
    bottom = invert_lower_(lower[:, half:, half:])
    corner = lower[:, half:, :half]
    torch.neg(_lower_times(bottom, _times_lower(corner, top)), out=corner)
    return lower


def _lower_times(lower: Tensor, matrices: Tensor) -> Tensor:
    half = lower.shape[-1] // 2
    if half <= _INVERSE_BLOCK:
        return torch.bmm(lower, matrices)
    top = _lower_times(lower[:, :half, :half], matrices[:, :half])
    return torch.cat([top, torch.bmm(lower[:, half:], matrices)], 1)


def _times_lower(matrices: Tensor, lower: Tensor) -> Tensor:
    half = lower.shape[-1] // 2
    if half <= _INVERSE_BLOCK:
        return torch.bmm(matrices, lower)
    right = _times_lower(matrices[:, :, half:], lower[:, half:, half:])
    return torch.cat([torch.bmm(matrices, lower[:, :, :half]), right], 2)


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


def quadratic_form(matrices: Tensor, vectors: Tensor) -> Tensor:
    """v' M v for each matrix and vector of a batch."""
    return (torch.bmm(vectors[:, None], matrices)[:, 0] * vectors).sum(-1)
