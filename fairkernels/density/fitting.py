"""From statistics to a fit: the cheapest form of each cell that keeps the accuracy contract."""

import math

import numpy as np
import torch

from fairkernels.density.accuracy import CONTRACT
from fairkernels.density.assembly import Fit, Triangles, assemble, in_float32
from fairkernels.density.batches import Ids
from fairkernels.density.regularisation import Settings, regularised
from fairkernels.density.sizes import check_memory
from fairkernels.density.statistics import CellStatistics
from fairkernels.ops import TRIANGULAR
from fairkernels.ops import fit as ops
from fairkernels.ops.fit import FLOAT64_ERROR, LowRankForms, RegularisedMoments

# Float64 rows are scored far inside the contract, so a root may leave only this much out.
_FLOAT64_TOLERANCE = CONTRACT / 5
# A float64 error estimate this large means a pivot within a hundred roundings of 0.
_NOISE = 1e-8
# Below this width the triangular form costs next to nothing.
_MIN_LOW_RANK_FEATURES = 32


class _SingularError(Exception):
    """Its argument is the number of a cell whose covariance Cholesky refused."""


def fit(statistics: CellStatistics, settings: Settings) -> Fit:
    """`statistics` must be on the CPU."""
    counts, d, rows = statistics.moments.counts, statistics.moments.d, statistics.num_rows
    if not rows:
        raise ValueError("features: expected at least one row to fit, got none")
    moments = regularised(statistics.moments, settings)
    paper = settings.preset == "paper"
    # A triangular cell costs d / 2 products a feature, and a low-rank one its rank and a bit.
    max_rank = 0 if paper or d < _MIN_LOW_RANK_FEATURES else 7 * d // 16
    low_rank = ops.low_rank_forms(moments, max_rank)
    try:
        if paper:
            triangles, jitter = _with_jitter(moments, counts.nonzero()[0])
        else:
            triangles, jitter = _cheapest(moments, low_rank), 0.0
    except _SingularError as error:
        raise _not_positive_definite(statistics, error.args[0]) from None
    shape = statistics.shape
    means = statistics.moments.means.numpy().reshape(*shape, d)
    priors = (counts / rows).reshape(shape)
    return assemble(low_rank, triangles, means, priors, jitter, float32=not paper)


def _cheapest(moments: RegularisedMoments, low_rank: LowRankForms) -> list[Triangles]:
    """The triangles that replace low-rank forms, or stand in where there is none."""
    ranks, summaries, d = low_rank.ranks, low_rank.summaries, low_rank.factors.shape[1]
    needed = (ranks == TRIANGULAR) | (summaries[:, FLOAT64_ERROR] > _FLOAT64_TOLERANCE)
    cells = needed.nonzero()[0]
    _check_room(moments, d if len(cells) else int(ranks.max()))
    triangles = [_triangular(moments, cells)] if len(cells) else []
    unsafe = (~(needed | in_float32(summaries))).nonzero()[0]
    if not len(unsafe) or not all(in_float32(batch.summaries).all() for batch in triangles):
        return triangles
    # Some low-rank cells need float64. Writing them as triangles may let all cells use float32.
    products = np.where(needed, d / 2, ranks + 2) * (moments.counts.numpy() > 0)
    in_float64 = 2 * products.sum()
    # Factorising a cell takes about as long as scoring 10 d rows; suppose a pool of 20,000.
    products[unsafe] = d / 2 * (1 + 10 * d / 20_000)
    if products.sum() < in_float64:
        _check_room(moments, d)
        rewritten = _triangular(moments, unsafe)
        if in_float32(rewritten.summaries).all():
            return [*triangles, rewritten]
    return triangles


def _triangular(moments: RegularisedMoments, cells: Ids, noise: float = _NOISE) -> Triangles:
    factors, summaries = ops.triangular_forms(moments, torch.from_numpy(cells))
    # Rounding lets Cholesky pass some singular matrices; their densities would be noise.
    passed = summaries[:, FLOAT64_ERROR] < noise
    if not passed.all():
        raise _SingularError(cells[passed.argmin()])
    return Triangles(cells, factors, summaries)


def _with_jitter(moments: RegularisedMoments, cells: Ids) -> tuple[list[Triangles], float]:
    """One jitter for all cells: 0, or the smallest power of ten with which Cholesky passes."""
    _check_room(moments, len(moments.pooled))
    first = math.floor(math.log10(float(moments.pooled.mean()) * torch.finfo(torch.float64).eps))
    jitter = 0.0
    for exponent in range(first, first + 33):
        try:
            jittered = moments._replace(ridge=moments.ridge + jitter)
            return [_triangular(jittered, cells, noise=math.inf)], jitter
        except _SingularError as error:
            jitter, last_error = 10.0**exponent, error
    raise last_error


def _check_room(moments: RegularisedMoments, depth: int) -> None:
    count, d = moments.squares.shape
    # The forms, their assembled copy in both arithmetics, and one cell's work.
    needed = moments.rows.nbytes + moments.scatters.nbytes + (20 * count + 32) * depth * d
    check_memory(needed, count, d)


def _not_positive_definite(statistics: CellStatistics, cell: int) -> ValueError:
    class_id, group_id = divmod(int(cell), statistics.shape[1])
    name = f"class {statistics.classes.labels[class_id]!r}"
    if statistics.groups:
        name += f", group {statistics.groups.labels[group_id]!r}"
    return ValueError(
        f"features: expected a positive definite covariance, but that of {name} is singular "
        f"({statistics.moments.counts[cell]} rows, {statistics.moments.d} columns). "
        "Use shrinkage='oas', or a larger shrinkage or ridge"
    )
