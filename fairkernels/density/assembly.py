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
    Floats,
    LowRankForms,
)


class Triangles(NamedTuple):
    """Some cells in the triangular form."""

    cells: Ids  # in rising order
    factors: Floats  # (B, d, d)
    summaries: Floats


@dataclass(frozen=True, eq=False)
class Fit:
    double: Cells  # for float64 rows
    single: Cells  # for narrower rows: float32, or `double` where that would break the contract
    fast: Cells  # `single`, with the cells marked that may use reduced precision
    priors: Tensor  # (C, S)
    summaries: Floats  # (C, S, columns)
    jitter: float
    num_features: int
    needs_float64: bool

    def to(self, device: torch.device) -> "Fit":
        double = _moved(self.double, device)
        single = double if self.needs_float64 else _moved(self.single, device)
        fast = single if self.needs_float64 else _with_fast_cells(single, self.summaries)
        return replace(self, double=double, single=single, fast=fast, priors=self.priors.to(device))


def in_float32(summaries: Floats) -> NDArray[np.bool_]:
    """Which cells keep the contract in float32."""
    return summaries[..., FLOAT32_ERROR] <= CONTRACT


def assemble(
    low_rank: LowRankForms,
    triangles: list[Triangles],
    means: Floats,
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
    any_low_rank = sum(len(batch.cells) for batch in triangles) < np.count_nonzero(priors)
    forms = torch.from_numpy(ranks.reshape(shape)) if any_low_rank else None
    # The means stay float64: the kernels apply what rounding them would drop as a correction.
    centres, shares = torch.from_numpy(means), torch.from_numpy(priors)

    def cells_in(dtype: type[np.floating]) -> Cells:
        arrays = factors, summaries[..., LOG_NORM].copy(), np.log(priors)
        diagonals = _cast(low_rank.diagonals.reshape(means.shape), dtype) if any_low_rank else None
        return Cells._make([centres, *(_cast(x, dtype) for x in arrays), forms, diagonals, None])

    # An empty cell's log-prior is -inf, and the unused diagonal of a triangle may overflow.
    with np.errstate(divide="ignore", over="ignore"):
        double = cells_in(np.float64)
        if not (float32 and in_float32(summaries).all()):
            return Fit(double, double, double, shares, summaries, jitter, d, True)
        single = cells_in(np.float32)
    fast = _with_fast_cells(single, summaries)
    return Fit(double, single, fast, shares, summaries, jitter, d, False)


def _stacked_factors(
    low_rank: LowRankForms, triangles: list[Triangles], ranks: NDArray[np.int32]
) -> Floats:
    if triangles and len(triangles[0].cells) == len(ranks):
        return triangles[0].factors
    d = low_rank.factors.shape[1]
    depth = d if triangles else max(int(ranks.max()), 1)
    factors = np.zeros((len(ranks), depth, d))
    factors[np.arange(depth) < low_rank.ranks[:, None]] = low_rank.factors
    for batch in triangles:
        factors[batch.cells] = batch.factors
    return factors


def _cast(array: Floats, dtype: type[np.floating]) -> Tensor:
    return torch.from_numpy(array.astype(dtype, copy=False))


def _with_fast_cells(cells: Cells, summaries: Floats) -> Cells:
    """Reduced precision is a different arithmetic on each device, so the marks differ too."""
    allowed = summaries[..., INT16_ERROR if cells.means.is_cpu else TF32_ERROR] <= FAST_CONTRACT
    return cells._replace(fast=beside(allowed, cells.means)) if allowed.any() else cells


def _moved(cells: Cells, device: torch.device) -> Cells:
    return Cells._make(tensor if tensor is None else tensor.to(device) for tensor in cells)
