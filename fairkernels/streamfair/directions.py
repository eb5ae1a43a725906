"""The few directions of the frozen features that a repair needs."""

import torch
from torch import Tensor
from torch.nn import functional as F

_MAX_COMPONENTS = 256
_MAX_ROWS = 20_000
_RIDGE = 1e-3
# A group's mean is shrunk toward 0 as if it had this many more rows, so noise picks no direction.
_PRIOR_ROWS = 100


def whitening(centred: Tensor, seed: int) -> Tensor:
    """A (width, components) matrix that gives the leading principal components unit variance."""
    rows = centred[:: -(-len(centred) // _MAX_ROWS)]
    variance = rows.square().mean(0)
    typical = variance[variance > 0].median().nan_to_num(1.0)
    scale = (variance + 0.01 * typical).rsqrt()
    rows = rows * scale
    if len(scale) > _MAX_COMPONENTS:
        generator = torch.Generator().manual_seed(seed)
        sketch = torch.randn(len(scale), _MAX_COMPONENTS, generator=generator, dtype=rows.dtype)
        basis = torch.linalg.qr(rows.T @ (rows @ sketch)).Q
        rows = rows @ basis
    else:
        basis = torch.eye(len(scale), dtype=rows.dtype)
    spread, axes = torch.linalg.eigh((rows.T @ rows).double() / len(rows))
    spread = spread.clamp(min=0) + _RIDGE * spread.mean().clamp(min=1e-3)
    return scale[:, None] * basis @ (axes * spread.rsqrt()).float()


def group_directions(white: Tensor, groups: Tensor, num_groups: int, count: int) -> Tensor:
    """The at most `count` directions of whitened rows along which the groups' means differ most."""
    sums = white.new_zeros(num_groups, white.shape[1]).index_add_(0, groups, white)
    sizes = torch.bincount(groups, minlength=num_groups)
    means = (sums / (sizes[:, None] + _PRIOR_ROWS))[sizes > 0]
    return torch.linalg.svd(means, full_matrices=False).Vh[:count].T


def with_direction(directions: Tensor, extra: Tensor) -> Tensor:
    return torch.cat([directions, F.normalize(extra, dim=0)[:, None]], dim=1)
