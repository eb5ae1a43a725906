"""The parameters that both density ops take."""

from typing import NamedTuple

from torch import Tensor

TRIANGULAR = -1
LOG_DOMAIN = 0
DENSITY_DOMAIN = 1


class Cells(NamedTuple):
    """One Gaussian for each (class, group). docs/ops.md defines the layouts."""

    means: Tensor
    factors: Tensor
    log_norms: Tensor
    log_priors: Tensor
    ranks: Tensor | None = None
    diagonals: Tensor | None = None
    fast: Tensor | None = None
