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
    # Merging, and finding the low-rank forms, each hold up to three times the size.
    check_memory(24 * d * (2 * len(counts) + num_rows + num_scatters * d), len(counts), d)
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
        steps = take(between, large.nonzero()[0])
        rows, scatters = means.new_empty(num_rows, d), steps[:, :, None] * steps[:, None]
        merged = Moments(counts, means, squares, rows, scatters)
        for part, offsets in ((self, 0), (other, self.counts)):
            part._add_scatters(scatters, large)
            if num_rows:
                part._copy_rows(merged, starts(kept) + offsets, large)
        return merged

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
        if device == self.means.device:
            return self
        floats = (self.means, self.squares, self.rows, self.scatters)
        return Moments(self.counts, *(tensor.to(device) for tensor in floats))

    def _add_scatters(self, scatters: Tensor, large: NDArray[np.bool_]) -> None:
        """Add these moments to `scatters`, which has one matrix for each `large` cell."""
        kept, own = _layout(self.counts, self.d)
        if own.any():
            _add_at(scatters, own[large], self.scatters)
        outgrown = kept[large]
        if outgrown.any():
            rows = take(self.rows, large.repeat(kept).nonzero()[0])
            ids = torch.from_numpy(owners_and_positions(outgrown)[0])
            added = cell_moments(rows, ids, torch.from_numpy(outgrown), 0)[3]
            _add_at(scatters, outgrown > 0, added)

    def _copy_rows(self, merged: "Moments", offsets: Ids, large: NDArray[np.bool_]) -> None:
        """Write the rows of cells that are not `large` at `offsets`, centred on the new means."""
        owners, positions = owners_and_positions(_layout(self.counts, self.d)[0])
        stay = (~large[owners]).nonzero()[0]
        rows = take(self.rows, stay).add_(take(self.means - merged.means, owners[stay]))
        put(merged.rows, offsets[owners[stay]] + positions[stay], rows)


def _add_at(tensor: Tensor, mask: NDArray[np.bool_], values: Tensor) -> None:
    if len(values) == len(mask):
        tensor.add_(values)
    else:
        tensor.index_add_(0, beside(mask.nonzero()[0], tensor), values)
