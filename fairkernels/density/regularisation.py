"""How a cell's scatter becomes its covariance: `diag(floor) + weight * scatter`."""

import math
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairkernels.density.batches import Ids, beside, put, square_batches, take
from fairkernels.density.linalg import diagonal, quadratic_form
from fairkernels.density.moments import Moments
from fairkernels.density.sizes import check_memory

# Variance this far below the pooled one is rounding noise in rows that are meant to be equal.
# A saturated activation may vary by 1e-20, and a live one divided by that would overflow.
_NEGLIGIBLE = 1e-20
_NO_SPREAD = 1e-11


@dataclass(frozen=True)
class Settings:
    shrinkage: float | Literal["oas"]
    ridge: float
    standardize: bool
    preset: Literal["default", "paper"]

    @classmethod
    def checked(cls, shrinkage: Any, ridge: Any, standardize: bool, preset: Any) -> "Settings":
        if preset not in ("default", "paper"):
            raise ValueError(f"preset: expected 'default' or 'paper', got {preset!r}")
        if shrinkage != "oas" and not (_is_amount(shrinkage) and shrinkage <= 1):
            raise ValueError(
                f"shrinkage: expected 'oas' or a number from 0 to 1, got {shrinkage!r}"
            )
        if not _is_amount(ridge):
            raise ValueError(f"ridge: expected a finite number of at least 0, got {ridge!r}")
        amount = shrinkage if shrinkage == "oas" else float(shrinkage)
        return cls(amount, float(ridge), bool(standardize), preset)


def _is_amount(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and 0 <= float(value) < math.inf


class Terms(NamedTuple):
    shrinkage: Tensor  # (B,)
    floor: Tensor  # (B, d)
    weight: Tensor  # (B,)


class Regulariser:
    """Applies `Settings` to the cells of one set of moments."""

    def __init__(self, moments: Moments, settings: Settings, jitter: float = 0.0) -> None:
        self.moments = moments
        self.settings = settings
        self.jitter = jitter
        self._counts = beside(np.maximum(moments.counts, 1.0), moments.means)
        self.pooled = _pooled_variances(moments)
        # Shrinkage works on features whose squares are divided by `units`.
        self.units = self.pooled if settings.standardize else torch.ones_like(self.pooled)
        variances = moments.squares / self._counts[:, None]
        self._mean_variances = (variances / self.units).mean(1)
        self.borrows = (variances / self.pooled).amax(1) <= _NO_SPREAD
        unbiased = settings.preset == "paper"
        self._divisors = (self._counts - 1).clamp_(min=1) if unbiased else self._counts

    def terms(self, cells: Ids, shrinkage: Tensor) -> Terms:
        borrows = take(self.borrows, cells)
        shrinkage = shrinkage.masked_fill(borrows, 1.0)
        floor = torch.outer(shrinkage * take(self._mean_variances, cells), self.units)
        floor = torch.where(borrows[:, None], self.pooled, floor)
        floor += self.settings.ridge + self.jitter
        return Terms(shrinkage, floor, (1 - shrinkage) / take(self._divisors, cells))

    def shrinkage_of_gram(self, cells: Ids, gram: Tensor) -> Tensor:
        """The amount, from B B' where B'B is the scatter in standard units."""
        if self.settings.shrinkage != "oas":
            return gram.new_full((len(cells),), self.settings.shrinkage)
        return self._oas(cells, gram.square().sum((1, 2)))

    def covariances(self, cells: Ids) -> tuple[Tensor, Tensor]:
        """The (B, d, d) regularised covariances of `cells`, and the shrinkage that each got."""
        scatter = self.moments.scatter(cells)
        if self.settings.shrinkage == "oas":
            weights = self.units.reciprocal().expand(len(cells), -1)
            shrinkage = self._oas(cells, quadratic_form(scatter.square(), weights))
        else:
            shrinkage = scatter.new_full((len(cells),), self.settings.shrinkage)
        terms = self.terms(cells, shrinkage)
        diagonal(scatter.mul_(terms.weight[:, None, None])).add_(terms.floor)
        return scatter, terms.shrinkage

    def all_covariances(self) -> Tensor:
        count, d = self.moments.means.shape
        check_memory(8 * count * d * d, count, d)
        result = self.moments.means.new_empty(count, d, d)
        for cells in square_batches(np.arange(count), d):
            put(result, cells, self.covariances(cells)[0])
        return result

    def _oas(self, cells: Ids, sum_of_squares: Tensor) -> Tensor:
        """Oracle approximating shrinkage (Chen et al., 2010), as scikit-learn defines it."""
        d = self.moments.d
        counts = take(self._counts, cells)
        mean_square = sum_of_squares / (counts * d).square()
        level = take(self._mean_variances, cells).square()
        excess = (counts + 1) * (mean_square - level / d)
        return torch.where(excess > 0, (mean_square + level) / excess, 1.0).clamp_(max=1.0)


def _pooled_variances(moments: Moments) -> Tensor:
    """Each column's variance within cells, which the distance between cells does not inflate.

    A column that is constant in every cell takes its variance over all rows, and one that is
    constant everywhere, or all but constant beside the others, takes their median.
    """
    counts = moments.counts
    rows = int(counts.sum())
    within = moments.squares.sum(0) / max(rows - int(np.count_nonzero(counts)), 1)
    shares = beside(counts / rows, within)
    # Offsets from a fitted cell's mean are exactly 0 in a constant column.
    offsets = moments.means - moments.means[int(counts.argmax())]
    overall = shares @ (offsets - shares @ offsets).square_()
    pooled = torch.where(within > _NO_SPREAD * overall, within, overall)
    varies = pooled > _NEGLIGIBLE * pooled.median()
    if varies.all():
        return pooled
    return torch.where(varies, pooled, pooled[varies].median() if varies.any() else 1.0)
