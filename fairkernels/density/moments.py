"""Count, mean and centred scatter of numbered cells, in float64, in a form that can be merged."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.density.batches import (
    BATCH_ELEMENTS,
    Ids,
    batches,
    beside,
    padded_runs,
    put,
    square_batches,
    take,
    zero_padding,
)
from fairkernels.density.linalg import diagonal, gram
from fairkernels.density.sizes import check_memory


def keeps_scatter(counts: Ids, d: int) -> NDArray[np.bool_]:
    """Which cells keep a d x d scatter rather than their rows. Saved files rely on this rule."""
    return counts > (2 * d if d >= 32 else 0)


def kept_rows(counts: Ids, d: int) -> Ids:
    return np.where(keeps_scatter(counts, d), 0, counts)


def _starts(counts: Ids) -> Ids:
    return counts.cumsum() - counts


@dataclass(frozen=True, eq=False)
class Moments:
    """A cell with few rows keeps them, centred, which spares the fit all d x d work."""

    counts: Ids  # (K,)
    means: Tensor  # (K, d); 0 in an empty cell
    squares: Tensor  # (K, d), the diagonal of each scatter
    rows: Tensor  # (M, d), centred, in cell order
    scatters: Tensor  # (cells that keep one, d, d), in cell order

    @classmethod
    def allocate(cls, counts: Ids, d: int, device: torch.device) -> "Moments":
        num_rows, num_scatters = (
            int(kept_rows(counts, d).sum()),
            int(keeps_scatter(counts, d).sum()),
        )
        # Twice the size, because merging holds the old moments and the new.
        check_memory(16 * d * (2 * len(counts) + num_rows + num_scatters * d), len(counts), d)
        means = torch.zeros(len(counts), d, dtype=torch.float64, device=device)
        rows, scatters = means.new_empty(num_rows, d), means.new_empty(num_scatters, d, d)
        return cls(counts, means, torch.zeros_like(means), rows, scatters)

    @classmethod
    def from_rows(cls, features: Tensor, cell_ids: Ids, counts: Ids) -> "Moments":
        """Summarise (N, d) `features`, given each row's cell and how many rows each cell has."""
        d = features.shape[1]
        moments = cls.allocate(counts, d, features.device)
        # NumPy sorts integers of up to 16 bits by radix.
        order = np.argsort(cell_ids.astype(np.min_scalar_type(len(counts))), kind="stable")
        large = keeps_scatter(counts, d)
        small = np.flatnonzero(~large & (counts > 0))
        for cells in batches(small, counts[small], d):
            moments._fill_rows(cells, features, order)
        for cells in batches(np.flatnonzero(large), np.maximum(counts[large], d), d):
            moments._fill_scatters(cells, features, order)
        return moments

    @property
    def d(self) -> int:
        return self.means.shape[1]

    def centred_rows(self, cells: Ids) -> Tensor:
        """(B, m, d) rows of cells that keep theirs, padded with zeros; a view for one cell."""
        index, real = self._row_positions(cells)
        if len(cells) == 1:
            return self.rows[index[0, 0] : index[0, -1] + 1][None]
        return zero_padding(take(self.rows, index.ravel()).view(*index.shape, self.d), real)

    def scatter(self, cells: Ids) -> Tensor:
        """A new (B, d, d) tensor with the scatters of `cells`, which must be in rising order."""
        counts = self.counts[cells]
        large = keeps_scatter(counts, self.d)
        if large.all():
            return take(self.scatters, self.scatter_slots(cells))
        if len(cells) == 1 and counts[0]:
            return gram(self.centred_rows(cells))
        result = self.means.new_zeros(len(cells), self.d, self.d)
        put(result, np.flatnonzero(large), take(self.scatters, self.scatter_slots(cells[large])))
        small = np.flatnonzero(~large & (counts > 0))
        for slots in batches(small, counts[small], self.d):
            put(result, slots, gram(self.centred_rows(cells[slots])))
        return result

    def scatter_slots(self, cells: Ids) -> Ids:
        return np.cumsum(keeps_scatter(self.counts, self.d))[cells] - 1

    def merge(self, other: "Moments") -> "Moments":
        """The moments of both sets of rows (Chan, Golub and LeVeque's update)."""
        counts = self.counts + other.counts
        merged = Moments.allocate(counts, self.d, self.means.device)
        share = other.counts / np.maximum(counts, 1)
        step = other.means - self.means
        torch.addcmul(self.means, step, beside(share[:, None], step), out=merged.means)
        between = step * beside(np.sqrt(self.counts * share)[:, None], step)
        torch.addcmul(self.squares + other.squares, between, between, out=merged.squares)

        large = keeps_scatter(counts, self.d)
        starts = _starts(kept_rows(counts, self.d))
        for part, offsets in ((self, starts), (other, starts + self.counts)):
            owners, positions = part._row_owners()
            stay = np.flatnonzero(~large[owners])
            rows = take(part.rows, stay).add_(take(part.means - merged.means, owners[stay]))
            put(merged.rows, offsets[owners[stay]] + positions[stay], rows)
        for cells in square_batches(np.flatnonzero(large), self.d):
            scatter = self.scatter(cells).add_(other.scatter(cells))
            steps = take(between, cells)
            scatter.addcmul_(steps[:, :, None], steps[:, None])
            put(merged.scatters, merged.scatter_slots(cells), scatter)
        return merged

    def renumbered(self, new_ids: Ids, num_cells: int) -> "Moments":
        """The same cells under `new_ids`, among `num_cells` of which the rest are empty."""
        if np.array_equal(new_ids, np.arange(num_cells)):
            return self
        counts = np.zeros(num_cells, np.int64)
        counts[new_ids] = self.counts
        moved = Moments.allocate(counts, self.d, self.means.device)
        put(moved.means, new_ids, self.means)
        put(moved.squares, new_ids, self.squares)
        owners, positions = self._row_owners()
        put(moved.rows, _starts(kept_rows(counts, self.d))[new_ids[owners]] + positions, self.rows)
        large = keeps_scatter(self.counts, self.d)
        put(moved.scatters, moved.scatter_slots(new_ids[large]), self.scatters)
        return moved

    def tensors(self) -> dict[str, Tensor]:
        return vars(self) | {"counts": torch.from_numpy(self.counts)}

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "Moments":
        floats = (tensors[name] for name in ("means", "squares", "rows", "scatters"))
        return cls(tensors["counts"].cpu().numpy(), *floats)

    def to(self, device: torch.device) -> "Moments":
        floats = (self.means, self.squares, self.rows, self.scatters)
        return Moments(self.counts, *(tensor.to(device) for tensor in floats))

    def _row_owners(self) -> tuple[Ids, Ids]:
        """The cell of each kept row, and the row's position in that cell."""
        kept = kept_rows(self.counts, self.d)
        owners = np.repeat(np.arange(len(kept)), kept)
        return owners, np.arange(len(owners)) - _starts(kept)[owners]

    def _row_positions(self, cells: Ids) -> tuple[Ids, NDArray[np.bool_]]:
        counts = self.counts[cells]
        return padded_runs(_starts(kept_rows(self.counts, self.d))[cells], counts, 0, counts.max())

    def _gather(
        self, cells: Ids, features: Tensor, order: Ids, first: int, last: int
    ) -> tuple[Tensor, NDArray[np.bool_]]:
        index, real = padded_runs(_starts(self.counts)[cells], self.counts[cells], first, last)
        return take(features, order[index.ravel()]).double().view(*index.shape, self.d), real

    def _fill_rows(self, cells: Ids, features: Tensor, order: Ids) -> None:
        blocks, real = self._gather(cells, features, order, 0, self.counts[cells].max())
        put(self.means, cells, _centre_(blocks, real))
        if len(cells) == 1:
            self.centred_rows(cells).copy_(blocks)
        else:
            index, rows = self._row_positions(cells)[0], blocks.view(-1, self.d)
            put(self.rows, index[real], rows if real.all() else take(rows, np.flatnonzero(real)))
        put(self.squares, cells, blocks.square_().sum(1))

    def _fill_scatters(self, cells: Ids, features: Tensor, order: Ids) -> None:
        counts = self.counts[cells]
        longest = int(counts.max())
        step = max(BATCH_ELEMENTS // (len(cells) * self.d), min(2 * self.d, 4096))
        blocks, real = self._gather(cells, features, order, 0, min(step, longest))
        means = _centre_(blocks, real)
        scatter = gram(blocks)
        if longest > step:
            # Later slices are centred on the first one's mean, and the drift is taken out once.
            drift = torch.zeros_like(means)
            for first in range(step, longest, step):
                blocks, real = self._gather(
                    cells, features, order, first, min(first + step, longest)
                )
                zero_padding(blocks.sub_(means[:, None]), real)
                drift += blocks.sum(1)
                scatter += gram(blocks)
            shift = drift / beside(counts[:, None], drift)
            scatter.addcmul_(drift[:, :, None], shift[:, None], value=-1)
            means += shift
        put(self.means, cells, means)
        put(self.squares, cells, diagonal(scatter))
        put(self.scatters, self.scatter_slots(cells), scatter)


def _centre_(blocks: Tensor, real: NDArray[np.bool_]) -> Tensor:
    """Centre the real rows in place, clear the padding and return the means.

    Subtracting the first row first makes a constant column exactly 0, and the padding too.
    """
    first = blocks[:, :1].clone()
    shift = blocks.sub_(first).sum(1, keepdim=True).div_(beside(real.sum(1)[:, None, None], first))
    zero_padding(blocks.sub_(shift), real)
    return first.add_(shift)[:, 0]
