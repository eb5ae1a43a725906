"""Lay the forms of all cells out as the kernels take them, in each arithmetic that may be used."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.density.accuracy import CONTRACT, FAST_CONTRACT
from fairkernels.density.batches import Ids, beside
from fairkernels.ops import TRIANGULAR, Cells
from fairkernels.ops.fit import (
    FLOAT32_ERROR,
    INT16_ERROR,
    LOG_NORM,
    TF32_ERROR,
    LowRankForms,
    Summaries,
)


Floats = NDArray[np.float64]


class Triangles(NamedTuple):
    """Some cells in the triangular form."""

    cells: Ids  # in rising order
    factors: Tensor  # (B, d, d)
    summaries: Summaries


@dataclass(frozen=True, eq=False)
class Fit:
    double: Cells  # for float64 rows
    single: Cells  # for narrower rows: float32, or `double` where that would break the contract
    fast: Cells  # `single`, with the cells marked that may use reduced precision
    priors: Tensor  # (C, S)
    summaries: Summaries  # (C, S, columns)
    jitter: float
    num_features: int
    needs_float64: bool

    def to(self, device: torch.device) -> "Fit":
        if device == self.priors.device:
            return self
        double = _moved(self.double, device)
        single = double if self.needs_float64 else _moved(self.single, device)
        fast = single if self.needs_float64 else _with_fast_cells(single, self.summaries)
        return replace(self, double=double, single=single, fast=fast, priors=self.priors.to(device))


def in_float32(summaries: Summaries) -> NDArray[np.bool_]:
    """Which cells keep the contract in float32."""
    return summaries[..., FLOAT32_ERROR] <= CONTRACT


def assemble(
    low_rank: LowRankForms,
    triangles: list[Triangles],
    means: Tensor,
    priors: Floats,
    jitter: float = 0.0,
    float32: bool = True,
) -> Fit:
    """`means` is (C, S, d) and `priors` (C, S). A cell's triangle replaces its low-rank form."""
    shape, d = priors.shape, means.shape[-1]
    ranks, summaries = low_rank.ranks.copy(), low_rank.summaries.copy()
    for batch in triangles:
        ranks[batch.cells], summaries[batch.cells] = TRIANGULAR, batch.summaries
    summaries = summaries.reshape(*shape, -1)
    factors = _stacked_factors(low_rank, triangles, ranks).reshape(*shape, -1, d)
    with np.errstate(divide="ignore"):
        arrays = factors, summaries[..., LOG_NORM].copy(), np.log(priors)
    mixed = sum(len(batch.cells) for batch in triangles) < np.count_nonzero(priors)
    forms = torch.from_numpy(ranks.reshape(shape)) if mixed else None
    diagonals = low_rank.diagonals.view(*shape, d) if mixed else None
    wide_factors, log_norms, log_priors = map(torch.from_numpy, arrays)
    double = Cells(means, wide_factors, log_norms, log_priors, forms, diagonals)
    shares = torch.from_numpy(priors)
    if not (float32 and in_float32(summaries).all()):
        return Fit(double, double, double, shares, summaries, jitter, d, True)
    # The means stay float64: the kernels apply what rounding them would drop as a correction.
    narrow_factors, log_norms, log_priors = map(_narrowed, arrays)
    diagonals = None if diagonals is None else diagonals.float()
    single = Cells(means, narrow_factors, log_norms, log_priors, forms, diagonals)
    fast = _with_fast_cells(single, summaries)
    return Fit(double, single, fast, shares, summaries, jitter, d, False)


def _stacked_factors(
    low_rank: LowRankForms, triangles: list[Triangles], ranks: NDArray[np.int32]
) -> Floats:
    if triangles and len(triangles[0].cells) == len(ranks):
        return triangles[0].factors.numpy()
    d = low_rank.factors.shape[1]
    depth = d if triangles else max(int(ranks.max()), 1)
    factors = np.zeros((len(ranks), depth, d))
    factors[np.arange(depth) < low_rank.ranks[:, None]] = low_rank.factors.numpy()
    for batch in triangles:
        factors[batch.cells] = batch.factors.numpy()
    return factors


def _narrowed(array: Floats) -> Tensor:
    return torch.from_numpy(array.astype(np.float32))


def _with_fast_cells(cells: Cells, summaries: Summaries) -> Cells:
    """Reduced precision is a different arithmetic on each device, so the marks differ too."""
    allowed = summaries[..., INT16_ERROR if cells.means.is_cpu else TF32_ERROR] <= FAST_CONTRACT
    return Cells(*cells[:-1], beside(allowed, cells.means)) if allowed.any() else cells


def _moved(cells: Cells, device: torch.device) -> Cells:
    return Cells._make(tensor if tensor is None else tensor.to(device) for tensor in cells)
