"""`GroupDensity`: one Gaussian for each (class, group) cell of a feature space."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor, nn

from fairkernels import ops
from fairkernels.density import description, fitting, interop, persistence
from fairkernels.density.assembly import Fit
from fairkernels.density.chunks import Results, RowFunction, is_streamed, map_chunks
from fairkernels.density.parameters import Parameters
from fairkernels.density.persistence import Source
from fairkernels.density.regularisation import Regulariser, Settings
from fairkernels.density.rows import KERNEL_DTYPES, feature_matrix, in_class_order, in_column_order
from fairkernels.density.sharded import merged
from fairkernels.density.statistics import CellStatistics
from fairkernels.storage import Savable, State

Domain = Literal["log", "density"]
Precision = Literal["exact", "fast"]

_DOMAINS = {"log": ops.LOG_DOMAIN, "density": ops.DENSITY_DOMAIN}


class Scores(NamedTuple):
    """FACTION's two terms for each row, before they are normalised over the pool."""

    log_density: Tensor
    gap: Tensor


@contextmanager
def _constants() -> Iterator[None]:
    """Tensors made here have no graph, yet may join one later, unlike inference tensors."""
    with torch.inference_mode(False), torch.no_grad():
        yield


class GroupDensity(nn.Module, Savable):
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
        super().__init__()
        if shrinkage is None:
            shrinkage = 0.0 if preset == "paper" else "oas"
        self.settings = Settings.checked(shrinkage, ridge, standardize, preset)
        self.device = torch.device("cpu")
        # Plain attributes, since wrappers cast buffers and broadcast them between ranks.
        self._fitted: tuple[Source, Fit] | None = None

    def fit(
        self, z: Any, y: Any, groups: Any = None, *, classes: Any = None, process_group: Any = None
    ) -> "GroupDensity":
        """Fit to features `z` (N, d). `classes` may add classes that have no row yet.

        With a `process_group`, each rank passes its own rows and gets the fit to all of them.
        """
        with _constants():
            statistics = CellStatistics.from_rows(z, y, groups, classes)
            return self.fit_statistics(merged(statistics, process_group))

    def partial_fit(
        self, z: Any, y: Any, groups: Any = None, *, classes: Any = None, process_group: Any = None
    ) -> "GroupDensity":
        """Add rows, of known or new classes and groups. Equal to one `fit` on all rows so far."""
        if self._fitted is None:
            return self.fit(z, y, groups, classes=classes, process_group=process_group)
        earlier = self.statistics
        z = in_column_order(z, earlier.columns, "features")
        with _constants():
            statistics = CellStatistics.from_rows(z, y, groups, classes)
            return self.fit_statistics(earlier.merge(merged(statistics, process_group)))

    def fit_statistics(self, statistics: CellStatistics) -> "GroupDensity":
        """Fit to statistics that were merged from batches or processes."""
        device = statistics.moments.means.device
        return self._adopt(
            self.settings, statistics, self.device if device.type == "cpu" else device
        )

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

    @property
    def classes(self) -> list[Any]:
        return list(self._parts()[0].classes.labels)

    @property
    def groups(self) -> list[Any]:
        """The sorted group labels, or `[None]` for a density that was fitted without groups."""
        return description.group_labels(self._parts()[0])

    @property
    def num_features(self) -> int:
        return self.cells.means.shape[-1]

    @property
    def feature_names(self) -> list[str] | None:
        """The columns of the data frame that was fitted, by which later frames are read."""
        return self._parts()[0].columns

    @property
    def means(self) -> Tensor:
        """(C, S, d), float64; 0 in an empty cell."""
        return self.cells.means.clone()

    @property
    def priors(self) -> Tensor:
        """(C, S), float64: each cell's share of the rows."""
        return self._parts()[1].priors.clone()

    @property
    def counts(self) -> Tensor:
        return torch.tensor(self.statistics.moments.counts).view(self.statistics.shape)

    @property
    def cells(self) -> ops.Cells:
        """The arguments with which the raw ops score rows of float32 or less."""
        return self._parts()[1].single

    @property
    def statistics(self) -> CellStatistics:
        source = self._parts()[0]
        if isinstance(source, Parameters):
            raise ValueError(
                "this density was built from parameters and has seen no rows: call fit"
            )
        return source

    def covariances(self) -> Tensor:
        """(C, S, d, d), float64, as regularised. An empty cell holds a placeholder diagonal."""
        source, fit = self._parts()
        if isinstance(source, Parameters):
            return source.lower @ source.lower.mT
        regulariser = Regulariser(source.moments, self.settings, fit.jitter)
        return regulariser.all_covariances().unflatten(0, source.shape)

    def describe(self) -> list[description.CellReport]:
        """For each cell: its rows, regularisation, form, arithmetic and estimated error."""
        return description.describe(*self._parts(), self.settings)

    def extra_repr(self) -> str:
        if self._fitted is None:
            return "not fitted"
        return "classes={}, groups={}, features={}".format(*self.cells.means.shape)

    def _parts(self) -> tuple[Source, Fit]:
        if self._fitted is None:
            raise ValueError("this GroupDensity is not fitted: call fit first")
        return self._fitted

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
        with _constants():
            parameters = build()
        return density._adopt(density.settings, parameters, parameters.means.device)

    def _adopt(
        self, settings: Settings, source: Source | None, device: torch.device
    ) -> "GroupDensity":
        """Replace the fit. If that fails, the density stays as it was."""
        fitted: tuple[Source, Fit] | None = None
        if source is not None:
            with _constants():
                source = source.to(device)
                if isinstance(source, Parameters):
                    fitted = source, source.fit()
                else:
                    fitted = source, fitting.fit(source, settings)
        self.settings, self._fitted, self.device = settings, fitted, device
        return self

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "GroupDensity":
        """Follow a change of device and ignore one of dtype."""
        device = fn(torch.empty(0, device=self.device)).device
        if self._fitted is not None and device != self.device:
            with _constants():
                self._fitted = self._fitted[0].to(device), self._fitted[1].to(device)
        self.device = device
        return self

    def _state(self) -> State:
        summary, tensors = persistence.split(self.settings, self._fitted and self._fitted[0])
        return {"description": summary, "tensors": tensors}

    @classmethod
    def _from_state(cls, state: State) -> "GroupDensity":
        return cls()._adopt(*persistence.join(**state), torch.device("cpu"))

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        state = self._state()
        entries = {"description": persistence.as_bytes(state["description"]), **state["tensors"]}
        destination.update({prefix + name: tensor for name, tensor in entries.items()})

    def _load_from_state_dict(  # type: ignore[override]
        self, state: Any, prefix: str, metadata: Any, strict: bool, missing: list[str], *_: Any
    ) -> None:
        own = {key.removeprefix(prefix): state[key] for key in state if key.startswith(prefix)}
        if "description" not in own:
            missing.append(prefix + "description")
            return
        summary = persistence.from_bytes(own.pop("description"))
        with _constants():
            copies = {name: tensor.clone() for name, tensor in own.items()}
        self._adopt(*persistence.join(summary, copies), self.device)
