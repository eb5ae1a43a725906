"""Batched matrix routines that skip the half of the work that symmetry or a triangle makes void."""

import torch
from torch import Tensor

_GRAM_BLOCK = 128
_INVERSE_BLOCK = 64


def gram(blocks: Tensor) -> Tensor:
    """`blocks.mT @ blocks`, multiplying only the lower block triangle."""
    count, length, d = blocks.shape
    if d < 2 * _GRAM_BLOCK or length < _GRAM_BLOCK:
        return torch.bmm(blocks.mT, blocks)
    result = blocks.new_empty(count, d, d)
    step = max(_GRAM_BLOCK, d // 8)
    for start in range(0, d, step):
        stop = start + step
        strip = torch.bmm(blocks[:, :, start:stop].mT, blocks[:, :, :stop])
        result[:, start:stop, :stop] = strip
        result[:, :start, start:stop] = strip[:, :, :start].mT
    return result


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
    corner.copy_(torch.bmm(bottom, torch.bmm(corner, top)).neg_())
    return lower


def diagonal(matrices: Tensor) -> Tensor:
    return matrices.diagonal(dim1=-2, dim2=-1)


def quadratic_form(matrices: Tensor, vectors: Tensor) -> Tensor:
    """v' M v for each matrix and vector of a batch."""
    return (torch.bmm(vectors[:, None], matrices)[:, 0] * vectors).sum(-1)
