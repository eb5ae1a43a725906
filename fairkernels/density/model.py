"""`GroupDensity`: one Gaussian for each (class, group) cell of a feature space."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

from fairkernels import ops
from fairkernels.density import interop, persistence
from fairkernels.density.chunks import Results, RowFunction, is_streamed, map_chunks
from fairkernels.density.fitted import HOST, FittedCells, constants
from fairkernels.density.parameters import Parameters
from fairkernels.density.regularisation import Settings
from fairkernels.density.rows import KERNEL_DTYPES, feature_matrix, in_class_order, in_column_order
from fairkernels.density.sharded import merged
from fairkernels.density.statistics import CellStatistics
from fairkernels.storage import State

Domain = Literal["log", "density"]
Precision = Literal["exact", "fast"]

_DOMAINS = {"log": ops.LOG_DOMAIN, "density": ops.DENSITY_DOMAIN}


class Scores(NamedTuple):
    """FACTION's two terms for each row, before they are normalised over the pool."""

    log_density: Tensor
    gap: Tensor


class GroupDensity(FittedCells):
    """One Gaussian for each (class, group) cell, scored by fused kernels.

    Args:
        shrinkage: "oas" (the default), or a fixed amount from 0 to 1 toward a scaled identity.
        ridge: added to each covariance's diagonal, in the features' own units.
        standardize: shrink after dividing each column by its pooled spread.
        preset: "paper" gives sample covariances plus the smallest jitter that works, in float64.

    The density picks its own arithmetic, so `.half()` and the like leave it as it is.
    """

    def __init__(
        self,
        shrinkage: float | Literal["oas"] | None = None,
        ridge: float = 0.0,
        standardize: bool = True,
        preset: Literal["default", "paper"] = "default",
    ) -> None:
        if shrinkage is None:
            shrinkage = 0.0 if preset == "paper" else "oas"
        super().__init__(Settings.checked(shrinkage, ridge, standardize, preset))

    def fit(
        self, z: Any, y: Any, groups: Any = None, *, classes: Any = None, process_group: Any = None
    ) -> "GroupDensity":
        """Fit to features `z` (N, d). `classes` may add classes that have no row yet.

        With a `process_group`, each rank passes its own rows and gets the fit to all of them.
        """
        with constants():
            statistics = CellStatistics.from_rows(z, y, groups, classes)
            return self._fit_to(merged(statistics, process_group))

    def partial_fit(
        self, z: Any, y: Any, groups: Any = None, *, classes: Any = None, process_group: Any = None
    ) -> "GroupDensity":
        """Add rows, of known or new classes and groups. Equal to one `fit` on all rows so far."""
        if self._fitted is None:
            return self.fit(z, y, groups, classes=classes, process_group=process_group)
        earlier = self.statistics
        z = in_column_order(z, earlier.columns, "features")
        with constants():
            statistics = CellStatistics.from_rows(z, y, groups, classes)
            return self._fit_to(earlier.merge(merged(statistics, process_group)))

    def fit_statistics(self, statistics: CellStatistics) -> "GroupDensity":
        """Fit to statistics that were merged from batches or processes."""
        with constants():
            return self._fit_to(statistics)

    @classmethod
    def from_parameters(cls, means: Any, covariances: Any, priors: Any) -> "GroupDensity":
        """From copies of (C, S, d), (C, S, d, d) and (C, S) values. Prior 0 marks an empty cell."""
        return cls._given(lambda: Parameters.checked(means, covariances, priors))

    @classmethod
    def from_sklearn(cls, estimator: Any) -> "GroupDensity":
        """From a fitted `GaussianMixture` or `QuadraticDiscriminantAnalysis`, with one group."""
        return cls._given(lambda: interop.sklearn_parameters(estimator))

    @classmethod
    def from_distribution(cls, normal: Any, priors: Any = None) -> "GroupDensity":
        """From a `MultivariateNormal` of batch shape (), (C,) or (C, S)."""
        return cls._given(lambda: interop.normal_parameters(normal, priors))

    def log_prob(self, pool: Any, *, precision: Precision = "exact") -> Tensor:
        """Each row's log-density in each cell, (N, C, S); -inf in an empty cell."""
        if not self._is_ready(pool):
            if self._needs_chunks(pool):
                of_chunk = partial(self.log_prob, precision=precision)
                return self._in_chunks(lambda chunk, _: (of_chunk(chunk),), pool)[0]
            pool = self._rows(pool)
        cells, narrow = self._cells_for(pool, precision)
        result = ops.gaussian_log_density(pool, cells)
        return result.float() if narrow else result

    def score(
        self,
        pool: Any,
        probs: Any = None,
        *,
        domain: Domain = "log",
        precision: Precision = "exact",
    ) -> Scores:
        """Each row's mixture log-density, and its gap between groups weighted by `probs` (N, C).

        Without `probs`, the densities' own class posterior weighs the gap. With
        `domain="density"` the gap is between densities, and is returned as its logarithm.
        """
        if domain not in _DOMAINS:
            raise ValueError(f"domain: expected 'log' or 'density', got {domain!r}")
        if not (self._is_ready(pool) and (probs is None or self._is_ready(probs))):
            probs = in_class_order(probs, self.classes)
            if callable(probs) or self._needs_chunks(pool):
                of_chunk = partial(self.score, domain=domain, precision=precision)
                return Scores(*self._in_chunks(of_chunk, pool, probs))
            pool = self._rows(pool)
            probs = None if probs is None else feature_matrix(probs, "probs").to(self.device)
        cells, narrow = self._cells_for(pool, precision)
        log_density, gap = ops.fair_score(pool, probs, cells, _DOMAINS[domain])
        return Scores(log_density.float(), gap.float()) if narrow else Scores(log_density, gap)

    forward = score

    def _fit_to(self, statistics: CellStatistics) -> "GroupDensity":
        device = statistics.moments.means.device
        self._adopt(self.settings, statistics, self.device if device == HOST else device)
        return self

    def _is_ready(self, rows: Any) -> bool:
        dense = isinstance(rows, Tensor) and rows.layout == torch.strided
        return dense and rows.dtype in KERNEL_DTYPES and rows.device == self.device

    def _needs_chunks(self, pool: Any) -> bool:
        on_host = not isinstance(pool, Tensor) or pool.is_cpu
        return is_streamed(pool) or (on_host and self.device.type != "cpu")

    def _in_chunks(self, function: RowFunction, pool: Any, probs: Any = None) -> Results:
        return map_chunks(
            function,
            pool,
            probs,
            device=self.device,
            num_features=self.num_features,
            feature_names=self.feature_names,
        )

    def _rows(self, pool: Any) -> Tensor:
        rows = feature_matrix(in_column_order(pool, self.feature_names, "pool"), "pool")
        if rows.device != self.device:
            raise ValueError(
                f"pool: expected the density's device, {self.device}, got {rows.device}. "
                "Move the density with .to()"
            )
        return rows

    def _cells_for(self, pool: Tensor, precision: Precision) -> tuple[ops.Cells, bool]:
        """The cells that score `pool`, and whether their float64 results must be narrowed."""
        fit = self._parts()[1]
        if precision not in ("exact", "fast"):
            raise ValueError(f"precision: expected 'exact' or 'fast', got {precision!r}")
        if pool.ndim != 2 or pool.shape[1] != fit.num_features:
            raise ValueError(
                f"pool: expected shape (rows, {fit.num_features}), got {tuple(pool.shape)}"
            )
        if pool.dtype == torch.float64:
            return fit.double, False
        return (fit.fast if precision == "fast" else fit.single), fit.needs_float64

    @classmethod
    def _given(cls, build: Callable[[], Parameters]) -> "GroupDensity":
        density = cls()
        with constants():
            parameters = build()
            density._adopt(density.settings, parameters, parameters.means.device)
        return density

    @classmethod
    def _from_state(cls, state: State) -> "GroupDensity":
        density = cls()
        with constants():
            density._adopt(*persistence.join(**state), HOST)
        return density
