"""Count, mean and centred scatter of numbered cells, in float64, in a form that can be merged."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.density.batches import Ids, beside, owners_and_positions, put, starts, take
from fairkernels.density.sizes import check_memory
from fairkernels.ops.fit import cell_moments


def max_kept_rows(d: int) -> int:
    """A cell with more rows keeps their d x d scatter instead. Saved files rely on this rule."""
    return 2 * d if d >= 32 else 0


def _layout(counts: Ids, d: int) -> tuple[Ids, NDArray[np.bool_]]:
    """How many rows each cell keeps, and whether it keeps a scatter."""
    large = counts > max_kept_rows(d)
    return counts * ~large, large


def _checked_rows(counts: Ids, d: int) -> int:
    """The number of kept rows, once it is known that there is room for all the moments."""
    kept, large = _layout(counts, d)
    num_rows, num_scatters = int(kept.sum()), int(np.count_nonzero(large))
    # Twice the size, because merging holds the old moments and the new.
    check_memory(16 * d * (2 * len(counts) + num_rows + num_scatters * d), len(counts), d)
    return num_rows


@dataclass(frozen=True, eq=False)
class Moments:
    """A cell with few rows keeps them, centred, which spares the fit all d x d work."""

    counts: Ids  # (K,)
    means: Tensor  # (K, d); 0 in an empty cell
    squares: Tensor  # (K, d), the diagonal of each scatter
    rows: Tensor  # (M, d), centred, in cell order
    scatters: Tensor  # (cells that keep one, d, d), in cell order

    @classmethod
    def from_rows(cls, features: Tensor, cell_ids: Ids, num_cells: int) -> "Moments":
        """Summarise (N, d) `features`, given each row's cell."""
        counts, d = np.bincount(cell_ids, minlength=num_cells), features.shape[1]
        _checked_rows(counts, d)
        ids = torch.from_numpy(cell_ids)
        return cls(counts, *cell_moments(features, ids, torch.from_numpy(counts), max_kept_rows(d)))

    @property
    def d(self) -> int:
        return self.means.shape[1]

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
        counts, d = self.counts + other.counts, self.d
        num_rows = _checked_rows(counts, d)
        share = other.counts / np.maximum(counts, 1)
        step = other.means - self.means
        means = torch.addcmul(self.means, step, beside(share[:, None], step))
        between = step * beside(np.sqrt(self.counts * share)[:, None], step)
        squares = torch.addcmul(self.squares + other.squares, between, between)

        kept, large = _layout(counts, d)
        slots, steps = large.cumsum() - 1, take(between, large.nonzero()[0])
        rows, scatters = means.new_empty(num_rows, d), steps[:, :, None] * steps[:, None]
        for part, offsets in ((self, starts(kept)), (other, starts(kept) + self.counts)):
            own_kept, own_large = _layout(part.counts, d)
            if len(part.scatters):
                scatters.index_add_(0, beside(slots[own_large], step), part.scatters)
            if not len(part.rows):
                continue
            owners, positions = owners_and_positions(own_kept)
            stay, leave = (~large[owners]).nonzero()[0], large[owners].nonzero()[0]
            if len(stay):
                moved = take(part.rows, stay).add_(take(part.means - means, owners[stay]))
                put(rows, offsets[owners[stay]] + positions[stay], moved)
            if len(leave):
                outgrown = own_kept[large]
                ids, sizes = torch.from_numpy(slots[owners[leave]]), torch.from_numpy(outgrown)
                added = cell_moments(take(part.rows, leave), ids, sizes, 0)[3]
                scatters.index_add_(0, beside(outgrown.nonzero()[0], step), added)
        return Moments(counts, means, squares, rows, scatters)

    def renumbered(self, new_ids: Ids, num_cells: int) -> "Moments":
        """The same cells under rising `new_ids`, among `num_cells` of which the rest are empty."""
        if len(new_ids) == num_cells:
            return self
        counts = np.zeros(num_cells, np.int64)
        counts[new_ids] = self.counts
        _checked_rows(counts, self.d)
        means, squares = (self.means.new_zeros(num_cells, self.d) for _ in range(2))
        put(means, new_ids, self.means)
        put(squares, new_ids, self.squares)
        return Moments(counts, means, squares, self.rows, self.scatters)

    def tensors(self) -> dict[str, Tensor]:
        return vars(self) | {"counts": torch.from_numpy(self.counts)}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Moments":
        floats = (tensors[name] for name in ("means", "squares", "rows", "scatters"))
        return cls(tensors["counts"].cpu().numpy(), *floats)

    def to(self, device: torch.device) -> "Moments":
        floats = (self.means, self.squares, self.rows, self.scatters)
        return Moments(self.counts, *(tensor.to(device) for tensor in floats))
