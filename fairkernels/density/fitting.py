"""From statistics to a fit: the cheapest form of each cell that keeps the accuracy contract."""

import math
from collections.abc import Iterator

import numpy as np
import torch

from fairkernels.density import forms
from fairkernels.density.accuracy import CONTRACT
from fairkernels.density.assembly import Fit, assemble, keeps_contract_in_float32
from fairkernels.density.batches import Ids, beside, square_batches, take
from fairkernels.density.forms import Forms
from fairkernels.density.linalg import cholesky
from fairkernels.density.regularisation import Regulariser, Settings
from fairkernels.density.roots import short_roots
from fairkernels.density.sizes import check_memory
from fairkernels.density.statistics import CellStatistics
from fairkernels.ops import TRIANGULAR

# Float64 rows are scored far inside the contract, so a root may leave only this much out.
_FLOAT64_TOLERANCE = CONTRACT / 5
# A float64 error estimate this large means a pivot within a hundred roundings of 0.
_NOISE = 1e-8


class _SingularError(Exception):
    """Its argument is the number of a cell whose covariance Cholesky refused."""


def fit(statistics: CellStatistics, settings: Settings) -> Fit:
    moments = statistics.moments
    if not statistics.num_rows:
        raise ValueError("features: expected at least one row to fit, got none")
    regulariser = Regulariser(moments, settings)
    fitted = np.flatnonzero(moments.counts)
    paper = settings.preset == "paper"
    try:
        batches = (_with_jitter if paper else _cheapest)(regulariser, fitted)
    except _SingularError as error:
        raise _not_positive_definite(statistics, error.args[0]) from None
    means = moments.means.view(*statistics.shape, -1)
    priors = beside(moments.counts / statistics.num_rows, means).view(statistics.shape)
    return assemble(batches, means, priors, regulariser.jitter, float32=not paper)


def _cheapest(regulariser: Regulariser, fitted: Ids) -> list[Forms]:
    low_rank = list(_low_rank(regulariser))
    if not low_rank:
        return _triangular(regulariser, fitted)
    triangular = _triangular(regulariser, np.setdiff1d(fitted, _cells_of(low_rank)))
    safe = [keeps_contract_in_float32(batch).cpu().numpy() for batch in low_rank]
    if all(mask.all() for mask in safe) or not _all_in_float32(triangular):
        return low_rank + triangular
    # Some low-rank cells need float64. Writing them as triangles may let all cells use float32.
    unsafe = np.sort(_cells_of(low_rank)[~np.concatenate(safe)])
    kept = [_subset(batch, mask) for batch, mask in zip(low_rank, safe, strict=True) if mask.any()]
    d = regulariser.moments.d
    # Factorising a cell takes about as long as scoring 10 d rows; suppose a pool of 20,000.
    rewriting = len(unsafe) * d / 2 * (1 + 10 * d / 20_000)
    if 2 * _cost(low_rank + triangular, d) > _cost(kept + triangular, d) + rewriting:
        rewritten = _triangular(regulariser, unsafe)
        if _all_in_float32(rewritten):
            return kept + triangular + rewritten
    return low_rank + triangular


def _low_rank(regulariser: Regulariser) -> Iterator[Forms]:
    moments = regulariser.moments
    for roots in short_roots(moments):
        _check_room(regulariser, roots.rows.shape[1])
        batch = forms.low_rank(roots, regulariser)
        usable = (batch.errors[:, 0] <= _FLOAT64_TOLERANCE).cpu().numpy()
        if usable.any():
            yield _subset(batch, usable)


def _triangular(regulariser: Regulariser, cells: Ids) -> list[Forms]:
    moments, settings = regulariser.moments, regulariser.settings
    if len(cells):
        _check_room(regulariser, moments.d)
    result = []
    for batch in square_batches(cells, moments.d):
        covariances, shrinkage = regulariser.covariances(batch)
        lower, failed = cholesky(covariances)
        if failed.any():
            raise _SingularError(batch[int(failed.argmax())])
        result.append(forms.triangular(batch, covariances, lower, shrinkage))
        # Rounding lets Cholesky pass some singular matrices; their densities would be noise.
        noise = ~(result[-1].errors[:, 0] < _NOISE)
        if settings.preset != "paper" and noise.any():
            raise _SingularError(batch[int(noise.byte().argmax())])
    return result


def _with_jitter(regulariser: Regulariser, fitted: Ids) -> list[Forms]:
    """One jitter for all cells: 0, or the smallest power of ten with which Cholesky passes."""
    level = float(regulariser.pooled.mean())
    first = math.floor(math.log10(level * torch.finfo(torch.float64).eps))
    for exponent in range(first, first + 32):
        try:
            return _triangular(regulariser, fitted)
        except _SingularError:
            regulariser.jitter = 10.0**exponent
    return _triangular(regulariser, fitted)


def _check_room(regulariser: Regulariser, depth: int) -> None:
    count, d = regulariser.moments.means.shape
    held = regulariser.moments.rows.nbytes + regulariser.moments.scatters.nbytes
    # The batches, their assembled copy in both arithmetics, and one cell's work.
    check_memory(held + (20 * count + 32) * depth * d, count, d)


def _all_in_float32(batches: list[Forms]) -> bool:
    return all(keeps_contract_in_float32(batch).all() for batch in batches)


def _cost(batches: list[Forms], d: int) -> float:
    """Products a feature to score one row."""
    costs = (np.where(b.ranks == TRIANGULAR, d / 2, b.ranks + 2).sum() for b in batches)
    return float(sum(costs))


def _cells_of(batches: list[Forms]) -> Ids:
    return np.concatenate([batch.cells for batch in batches])


def _subset(batch: Forms, mask: np.ndarray) -> Forms:
    if mask.all():
        return batch
    index = np.flatnonzero(mask)
    tensors = (tensor if tensor is None else take(tensor, index) for tensor in batch[2:])
    return Forms(batch.cells[index], batch.ranks[index], *tensors)  # type: ignore[arg-type]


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
