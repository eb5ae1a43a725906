"""Lay the forms of all cells out as the kernels take them, in each arithmetic that may be used."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairkernels.density.accuracy import CONTRACT, FAST_CONTRACT
from fairkernels.density.batches import beside, put
from fairkernels.density.forms import Forms
from fairkernels.ops import Cells


@dataclass(frozen=True, eq=False)
class Fit:
    double: Cells  # for float64 rows
    single: Cells  # for narrower rows: float32, or `double` where that would break the contract
    fast: Cells  # `single`, with the cells marked that may use reduced precision
    priors: Tensor  # (C, S)
    shrinkage: Tensor  # (C, S)
    errors: Tensor  # (C, S, 3), in the order of `accuracy.Errors`
    jitter: float
    num_features: int
    needs_float64: bool

    def to(self, device: torch.device) -> "Fit":
        # The three sets of cells share tensors, and must go on sharing them.
        shared = {id(t): t for cells in (self.double, self.single, self.fast) for t in cells}
        moved = {key: t if t is None else t.to(device) for key, t in shared.items()}
        double, single, fast = (
            Cells(*(moved[id(t)] for t in cells))  # type: ignore[arg-type]
            for cells in (self.double, self.single, self.fast)
        )
        priors, shrinkage, errors = (
            t.to(device) for t in (self.priors, self.shrinkage, self.errors)
        )
        return replace(
            self,
            double=double,
            single=single,
            fast=fast,
            priors=priors,
            shrinkage=shrinkage,
            errors=errors,
        )


def keeps_contract_in_float32(forms: Forms) -> Tensor:
    return forms.errors[:, 1] <= CONTRACT


def assemble(
    batches: list[Forms], means: Tensor, priors: Tensor, jitter: float = 0.0, float32: bool = True
) -> Fit:
    """`means` is (C, S, d) and `priors` (C, S). Cells that are in no batch are empty."""
    shape, count, d = priors.shape, priors.numel(), means.shape[-1]
    depth = max(max(forms.factors.shape[1] for forms in batches), 1)
    any_low_rank = any(forms.diagonals is not None for forms in batches)
    ranks = np.zeros(count, np.int32)
    factors = means.new_zeros(count, depth, d)
    diagonals = means.new_zeros(count, d) if any_low_rank else None
    log_norms = means.new_full((count,), -math.inf)
    shrinkage, errors = means.new_zeros(count), means.new_zeros(count, 3)
    for forms in batches:
        ranks[forms.cells] = forms.ranks
        put(factors[:, : forms.factors.shape[1]], forms.cells, forms.factors)
        put(log_norms, forms.cells, forms.log_norms)
        put(shrinkage, forms.cells, forms.shrinkage)
        put(errors, forms.cells, forms.errors)
        if diagonals is not None and forms.diagonals is not None:
            put(diagonals, forms.cells, forms.diagonals)

    double = Cells(means, factors.view(*shape, depth, d), log_norms.view(shape), priors.log())
    if diagonals is not None:
        double = double._replace(
            ranks=beside(ranks, means).view(shape), diagonals=diagonals.view(*shape, d)
        )
    errors = errors.view(*shape, 3)
    single = fast = double
    if float32 and errors[..., 1].max() <= CONTRACT:
        single = fast = _in_float32(double)
        allowed = errors[..., 2] <= FAST_CONTRACT
        if allowed.any():
            fast = single._replace(fast=allowed)
    return Fit(
        double, single, fast, priors, shrinkage.view(shape), errors, jitter, d, single is double
    )


def _in_float32(cells: Cells) -> Cells:
    """The means stay float64: the kernels apply what rounding them would drop as a correction."""
    return cells._replace(
        factors=cells.factors.float(),
        log_norms=cells.log_norms.float(),
        log_priors=cells.log_priors.float(),
        diagonals=None if cells.diagonals is None else cells.diagonals.float(),
    )
