"""Find, where one exists, a short matrix B with B'B equal to a cell's scatter.

A cell's centred rows are such a matrix. Features from a linear layer have a much shorter one,
which the first steps of a Cholesky factorisation give without ever forming the whole scatter.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fairkernels.density.batches import Ids, batches, beside, square_batches, take
from fairkernels.density.linalg import cholesky, diagonal, gram
from fairkernels.density.moments import Moments, keeps_scatter

# A column is spanned by those before it when this share of its variance is left.
_SPANNED = 1e-9
# Steps taken past the rank, since the first columns alone can be a poor basis.
_EXTRA_STEPS = 6
# Lets Cholesky pass the rank. It can only make B'B smaller, so the residuals account for it.
_RELATIVE_JITTER = 2e-13
_NARROWEST_PROBE = 24
# Below this width the triangular form costs next to nothing.
_MIN_FEATURES = 32


class Roots(NamedTuple):
    cells: Ids
    ranks: Ids
    rows: Tensor  # (B, R, d), zero past each cell's rank
    residuals: Tensor  # (B, d), the diagonal of scatter - B'B


def largest_useful_rank(d: int) -> int:
    """A triangular cell costs d / 2 products a feature, and a low-rank one its rank and a bit."""
    return 7 * d // 16 if d >= _MIN_FEATURES else 0


def short_roots(moments: Moments) -> Iterator[Roots]:
    """The roots of every cell that has one within the largest useful rank."""
    counts, d = moments.counts, moments.d
    limit = largest_useful_rank(d)
    if not limit:
        return
    large = keeps_scatter(counts, d)
    small = np.flatnonzero(~large & (counts > 0))
    for cells in batches(small, counts[small], d):
        rows = moments.centred_rows(cells)
        found = list(_compress(moments, cells, rows, min(limit, 3 * rows.shape[1] // 4)))
        yield from found
        rest = counts[cells] <= limit
        for roots in found:
            rest &= ~np.isin(cells, roots.cells)
        if rest.any():
            rows = rows if rest.all() else moments.centred_rows(cells[rest])
            yield Roots(cells[rest], counts[cells[rest]], rows, rows.new_zeros(len(rows), d))
    for cells in square_batches(np.flatnonzero(large), d):
        yield from _compress(moments, cells, None, limit)


def _compress(moments: Moments, cells: Ids, rows: Tensor | None, limit: int) -> Iterator[Roots]:
    """Probe ever wider leading blocks of the scatters for a rank that is lower than the block."""
    for width in (limit // 4, limit // 2, limit):
        if width < min(_NARROWEST_PROBE, largest_useful_rank(moments.d)) or not len(cells):
            continue
        if rows is None:
            leading = take(moments.scatters[:, :width, :width], moments.scatter_slots(cells))
        else:
            leading = gram(rows[:, :, :width])
        lower, ranks = _factor_past_rank(leading)
        found = ranks <= width
        if not found.any():
            continue
        chosen, steps = np.flatnonzero(found), int(ranks[found].max())
        if rows is None:
            strip = take(moments.scatters[:, :steps], moments.scatter_slots(cells[found]))
        else:
            own = rows if found.all() else take(rows, chosen)
            strip = torch.bmm(own[:, :, :steps].mT, own)
            rows = take(rows, np.flatnonzero(~found))
        lower = take(lower[:, :steps, :steps], chosen)
        root = torch.linalg.solve_triangular(lower, strip, upper=False)
        root *= beside(np.arange(steps) < ranks[found, None], root)[:, :, None]
        squares = take(moments.squares, cells[found])
        residuals = squares - root.square().sum(1)
        # Leading columns can repeat each other although later ones do not.
        whole = np.flatnonzero((residuals <= 1e3 * _SPANNED * squares).all(1).cpu().numpy())
        if len(whole):
            kept = chosen[whole]
            yield Roots(cells[kept], ranks[kept], take(root, whole), take(residuals, whole))
        cells = cells[~found]


def _factor_past_rank(leading: Tensor) -> tuple[Tensor, Ids]:
    """Cholesky factors, and how many steps each needs: more than it has if it is of full rank."""
    variances = diagonal(leading).clone()
    diagonal(leading).mul_(1 + _RELATIVE_JITTER).masked_fill_(variances == 0, 1.0)
    lower, failed = cholesky(leading)
    spanned = (diagonal(lower).square() < _SPANNED * variances) & (failed == 0)[:, None]
    return lower, (spanned.cumsum(1) < _EXTRA_STEPS).sum(1).cpu().numpy() + 1
