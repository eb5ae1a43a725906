"""Lay the forms of all cells out as the kernels take them, in each arithmetic that may be used."""

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from fairkernels.density.accuracy import CONTRACT, FAST_CONTRACT, Errors
from fairkernels.density.batches import beside, put
from fairkernels.density.forms import Forms
from fairkernels.ops import Cells


@dataclass(frozen=True, eq=False)
class Fit:
    double: Cells  # for float64 rows
    single: Cells  # for narrower rows: float32, or `double` where that would break the contract
    fast: Cells  # `single`, with the cells marked that may use reduced precision
    priors: Tensor  # (C, S)
    shrinkage: Tensor  # (C, S), on the host
    errors: Tensor  # (C, S, 4), on the host, in the order of `accuracy.Errors`
    jitter: float
    num_features: int
    needs_float64: bool

    def to(self, device: torch.device) -> "Fit":
        double = _moved(self.double, device)
        single = double if self.needs_float64 else _moved(self.single, device)
        fast = single if self.needs_float64 else _with_fast_cells(single, self.errors)
        return replace(self, double=double, single=single, fast=fast, priors=self.priors.to(device))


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
    factors = _stacked_factors(batches, count, depth)
    diagonals = means.new_zeros(count, d) if any_low_rank else None
    log_norms = means.new_full((count,), -math.inf)
    shrinkage, errors = means.new_zeros(count), means.new_zeros(count, len(Errors._fields))
    for forms in batches:
        ranks[forms.cells] = forms.ranks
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
    errors = errors.view(*shape, -1).cpu()
    single = fast = double
    if float32 and errors[..., 1].max() <= CONTRACT:
        single = _in_float32(double)
        fast = _with_fast_cells(single, errors)
    return Fit(
        double,
        single,
        fast,
        priors,
        shrinkage.view(shape).cpu(),
        errors,
        jitter,
        d,
        single is double,
    )


def _stacked_factors(batches: list[Forms], count: int, depth: int) -> Tensor:
    first = batches[0].factors
    if first.shape[:2] == (count, depth):
        return first.contiguous()
    factors = first.new_zeros(count, depth, first.shape[2])
    for forms in batches:
        put(factors[:, : forms.factors.shape[1]], forms.cells, forms.factors)
    return factors


def _in_float32(cells: Cells) -> Cells:
    """The means stay float64: the kernels apply what rounding them would drop as a correction."""
    return cells._replace(
        factors=cells.factors.float(),
        log_norms=cells.log_norms.float(),
        log_priors=cells.log_priors.float(),
        diagonals=None if cells.diagonals is None else cells.diagonals.float(),
    )


def _with_fast_cells(cells: Cells, errors: Tensor) -> Cells:
    """Reduced precision is a different arithmetic on each device, so the marks differ too."""
    allowed = errors[..., 2 if cells.means.is_cpu else 3] <= FAST_CONTRACT
    return cells._replace(fast=allowed.to(cells.means.device)) if allowed.any() else cells


def _moved(cells: Cells, device: torch.device) -> Cells:
    return Cells._make(tensor if tensor is None else tensor.to(device) for tensor in cells)
