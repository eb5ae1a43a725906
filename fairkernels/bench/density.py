"""The scoring benchmark: `GroupDensity.score` against its rivals."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from fairkernels import ops
from fairkernels.bench import density_rivals as rivals
from fairkernels.bench import machine
from fairkernels.bench.results import OURS, Result, compare
from fairkernels.bench.timing import best_times
from fairkernels.density import GroupDensity
from fairkernels.density.accuracy import CONTRACT, FAST_CONTRACT
from fairkernels.density.model import Precision
from fairkernels.inputs.limits import check_limit

LOW_RANK_RIVAL = "BLAS: low-rank product"

_CHECKED_ROWS = 256
_MAX_POOL_VALUES = 1 << 32
_MAX_COVARIANCE_VALUES = 1 << 28


@dataclass(frozen=True)
class Shape:
    rows: int
    dims: int
    cells: int
    fitted_rows: int | None = None
    """Rows that each cell is fitted on. By default the covariances have full rank."""
    dtype: torch.dtype = torch.float32
    precision: Precision = "exact"

    def __post_init__(self) -> None:
        if min(self.rows, self.dims, self.cells, self.fitted_rows or 1) < 1:
            raise ValueError(f"shape: expected positive sizes, got {self}")
        values = max(self.rows * max(self.dims, self.cells), self.labelled_rows * self.dims)
        check_limit("values in the pool", values, _MAX_POOL_VALUES)
        check_limit("values in the covariances", self.cells * self.dims**2, _MAX_COVARIANCE_VALUES)

    @property
    def classes(self) -> int:
        return 2 if self.cells % 2 == 0 and self.cells > 2 else 1

    @property
    def labelled_rows(self) -> int:
        return self.cells * (self.fitted_rows or 0)

    def __str__(self) -> str:
        notes = [
            f"{self.fitted_rows} rows a cell" if self.fitted_rows else "",
            "" if self.dtype == torch.float32 else str(self.dtype).removeprefix("torch."),
            "fast" if self.precision == "fast" else "",
        ]
        return ", ".join([f"{self.rows:,} × {self.dims} × {self.cells}", *filter(None, notes)])


def make_problem(shape: Shape, device: torch.device) -> tuple[GroupDensity, Tensor, Tensor]:
    """A density, a pool and class probabilities, all seeded."""
    normal = partial(torch.randn, generator=torch.Generator(device).manual_seed(0), device=device)
    grid, dims = (shape.classes, shape.cells // shape.classes), shape.dims
    if shape.fitted_rows:
        cell = torch.arange(shape.labelled_rows) % shape.cells
        density = GroupDensity().fit(normal(len(cell), dims), cell // grid[1], cell % grid[1])
    else:
        spread = normal(*grid, dims, min(dims, 256), dtype=torch.float64) / min(dims, 256) ** 0.5
        covariances = spread @ spread.mT + torch.eye(dims, device=device)
        priors = torch.full(grid, 1 / shape.cells, device=device)
        density = GroupDensity.from_parameters(normal(*grid, dims) / 4, covariances, priors)
    features = normal(shape.rows, dims).to(shape.dtype)
    return density.to(device), features, normal(shape.rows, shape.classes).softmax(1)


def mixture_of(density: GroupDensity, dtype: torch.dtype) -> rivals.Mixture:
    return rivals.Mixture(
        density.means.flatten(0, 1).to(dtype),
        density.covariances().flatten(0, 1),
        density.priors.flatten().log().to(dtype),
        len(density.classes),
    )


def _with_best_chunk(
    build: Callable[[int], rivals.Scorer], shape: Shape, features: Tensor, probs: Tensor
) -> rivals.Scorer:
    """Tries chunks from a cache's size upwards, until they stop paying."""
    least = (1 << (24 if features.is_cuda else 17)) // (shape.dims * shape.cells)
    best, best_pace, rows = None, float("inf"), max(128, least)
    while True:
        scorer = build(rows)
        if best is None and rows >= shape.rows:
            return scorer
        sample = slice(max(4 * rows, shape.rows // 16))
        trial = partial(scorer, features[sample], probs[sample])
        pace = best_times({"": trial}, features.device, 0.01)[""] / len(probs[sample])
        if best is not None and pace > 1.05 * best_pace:
            return best
        if best is None or pace < best_pace:
            best, best_pace = scorer, pace
        if rows >= shape.rows or rows * shape.dims * shape.cells > 1 << 27:
            return best
        rows *= 4


def _with_tf32(scorer: rivals.Scorer) -> rivals.Scorer:
    def score(features: Tensor, probs: Tensor) -> rivals.Terms:
        with machine.tf32(True):
            return scorer(features, probs)

    return score


def _builders(
    shape: Shape, density: GroupDensity, mixture: rivals.Mixture, on_gpu: bool
) -> dict[str, Callable[[int], rivals.Scorer]]:
    product = partial(rivals.torch_product, mixture)
    builders: dict[str, Callable[[int], rivals.Scorer]] = {"BLAS: torch product": product}
    if not on_gpu:
        builders["BLAS: NumPy product"] = partial(rivals.numpy_product, mixture)
        builders["BLAS: SciPy trmm"] = partial(rivals.scipy_trmm, mixture)
    elif shape.precision == "fast":
        builders["BLAS: torch product, TF32"] = lambda rows: _with_tf32(product(rows))
        builders["BLAS: torch product, bfloat16"] = partial(product, dtype=torch.bfloat16)
    cells = density.cells
    low_rank = cells.ranks is not None and bool((cells.ranks != ops.TRIANGULAR).all())
    if low_rank and cells.factors.dtype == mixture.means.dtype:
        builders[LOW_RANK_RIVAL] = partial(rivals.low_rank_product, mixture, cells=cells)
    return builders


def _compiled(shape: Shape, mixture: rivals.Mixture) -> dict[str, rivals.Scorer]:
    """The whole pool in one compiled graph, which fuses the passes after each product."""
    torch.compiler.reset()

    def build(dtype: torch.dtype | None = None) -> rivals.Scorer:
        return torch.compile(rivals.torch_product(mixture, shape.rows, dtype), dynamic=False)

    if shape.precision == "exact":
        return {"BLAS: torch.compile": build()}
    return {
        "BLAS: torch.compile, TF32": _with_tf32(build()),
        "BLAS: torch.compile, bfloat16": build(torch.bfloat16),
    }


def _error_meter(
    shape: Shape, density: GroupDensity, features: Tensor, probs: Tensor
) -> Callable[[rivals.Terms], float]:
    """Against float64 `MultivariateNormal`, on rows from all over the pool."""
    picked = slice(None, None, max(1, shape.rows // _CHECKED_ROWS))
    exact, rows = mixture_of(density, torch.float64), features[picked].double()
    normal = torch.distributions.MultivariateNormal(
        exact.means, scale_tril=exact.scale_tril, validate_args=False
    )
    log_densities = normal.log_prob(rows[:, None]).T
    expected = exact.terms(log_densities, probs[picked].double())
    distances = 2 * (exact.log_norms[:, None] - log_densities).amax(0)
    bound = (FAST_CONTRACT if shape.precision == "fast" else CONTRACT) * (shape.dims + distances)

    def error_of(terms: rivals.Terms) -> float:
        # The gap is a difference of two log-densities, so it gets twice the bound.
        shares = [
            (term[picked] - right).abs() / (slack * bound)
            for term, right, slack in zip(terms, expected, (1, 2), strict=False)
        ]
        return float(torch.stack(shares).max())

    return error_of


def run(
    shape: Shape,
    device: torch.device,
    *,
    libraries: bool = True,
    compiled: bool = False,
    seconds_each: float = 0.6,
) -> Result:
    """`libraries` adds the slow, ready-made rivals to the hand-written ones."""
    density, features, probs = make_problem(shape, device)
    arithmetic = torch.promote_types(shape.dtype, torch.float32)
    mixture = mixture_of(density, arithmetic)
    builders = _builders(shape, density, mixture, features.is_cuda)
    if libraries:
        builders["MultivariateNormal"] = partial(rivals.multivariate_normal, mixture)
    with machine.tf32(False):
        scorers: dict[str, rivals.Scorer] = {
            OURS: partial(density.score, precision=shape.precision),
            **{name: _with_best_chunk(b, shape, features, probs) for name, b in builders.items()},
            **(_compiled(shape, mixture) if compiled else {}),
        }
        if libraries and not features.is_cuda:
            scorers["scikit-learn"] = rivals.scikit_learn(mixture)
        calls = {name: partial(scorer, features, probs) for name, scorer in scorers.items()}
        entries = compare(
            calls, _error_meter(shape, density, features, probs), device, seconds_each
        )

    ranks = density.cells.ranks
    forms = [ops.TRIANGULAR] * shape.cells if ranks is None else ranks.flatten().tolist()
    per_row = sum(shape.dims + 1 if rank == ops.TRIANGULAR else 2 * rank + 2 for rank in forms)
    work = shape.rows * shape.dims * per_row
    return Result(f"score {shape}", entries, work, machine.peak_flops(device, arithmetic), "FLOP")
