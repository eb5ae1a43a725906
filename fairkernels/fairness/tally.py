"""What an audit keeps of its rows: small tables that add up over batches and ranks."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fairkernels.fairness.combinations import joint_positions
from fairkernels.fairness.noise import Floats
from fairkernels.ops.rates import soft_rates
from fairkernels.ops.rates_reference import NEGATIVES, POSITIVES, UNLABELED

Ids = NDArray[np.int64]

# The first two axes of a tally's tables.
PLAIN, WEIGHTED = 0, 1
SUMS, COUNTS = 0, 1

_SWAPPED = np.array([POSITIVES, NEGATIVES, UNLABELED])


class WeightBins(NamedTuple):
    """Each bin's slot, its rows, and the sum of their squared weights."""

    slots: Ids
    rows: Floats
    squares: Floats

    def merged(self) -> "WeightBins":
        """One bin for each slot and power of two of a squared weight; by slot, heaviest first."""
        if not len(self.slots):
            return self
        exponents = np.frexp(self.squares / self.rows)[1]
        ranks = int(exponents.max()) - exponents.astype(np.int64)
        bins, firsts = joint_positions([(c, int(c.max()) + 1) for c in (self.slots, ranks)])
        totals = np.array([np.bincount(bins, self.rows), np.bincount(bins, self.squares)])
        return WeightBins(self.slots[firsts], totals[0], totals[1])


class Tally(NamedTuple):
    """`tables[p]` is the sums and the counts, each (G, 3), under the weights to the power p.

    A slot is a position in a flattened (G, 3) table. Without `bins`, every weight is 1.
    """

    tables: Floats
    bins: WeightBins | None = None

    @classmethod
    def of(
        cls, logits: Tensor, labels: Tensor, groups: Tensor, num_groups: int, weights: Tensor | None
    ) -> "Tally":
        rows, tables = (logits, labels, groups, num_groups), np.empty((3, 2, num_groups, 3))
        if weights is None:
            sums, counts, _ = soft_rates(*rows, hard=True)
            tables[:, SUMS], tables[:, COUNTS] = sums.numpy(), counts.numpy()
            return cls(tables)
        powers = weights.sign(), weights, weights.square()
        for table, power in zip(tables, powers, strict=True):
            torch.stack(soft_rates(*rows, power, hard=True)[:2], out=torch.from_numpy(table))
        slots, squares = 3 * groups.numpy() + labels.numpy() % 3, powers[2].numpy()
        held = squares > 0
        return cls(tables, WeightBins(slots[held], np.ones(held.sum()), squares[held]).merged())

    @property
    def num_groups(self) -> int:
        return int(self.tables.shape[2])

    def _all_bins(self) -> WeightBins:
        if self.bins is not None:
            return self.bins
        rows = self.tables[PLAIN, COUNTS].ravel()
        return WeightBins(np.flatnonzero(rows), rows[rows > 0], rows[rows > 0])

    def _bins_at(self, groups: Ids, columns: Ids) -> WeightBins | None:
        if self.bins is None:
            return None
        group, column = np.divmod(self.bins.slots, 3)
        return self.bins._replace(slots=3 * groups[group] + columns[column])

    def plus(self, other: "Tally") -> "Tally":
        """Both tallies' rows. `other` may lack the last groups."""
        tables = self.tables.copy()
        tables[:, :, : other.num_groups] += other.tables
        if self.bins is None and other.bins is None:
            return Tally(tables)
        columns: Any = zip(self._all_bins(), other._all_bins(), strict=True)
        return Tally(tables, WeightBins(*map(np.concatenate, columns)).merged())

    def swapped(self) -> "Tally":
        """With the other class as the positive one."""
        tables = self.tables[..., _SWAPPED]
        tables[:, SUMS] = (tables[:, COUNTS] - tables[:, SUMS]).clip(min=0)
        return Tally(tables, self._bins_at(np.arange(self.num_groups), _SWAPPED))

    def regrouped(self, ids: Ids, num_groups: int) -> "Tally":
        """Each group at its new id. A group that has no rows may have the id -1, and is dropped."""
        tables = np.zeros((3, 2, num_groups, 3))
        tables[:, :, ids[ids >= 0]] = self.tables[:, :, ids >= 0]
        return Tally(tables, self._bins_at(ids, np.arange(3)))
