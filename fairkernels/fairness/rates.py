"""Soft or hard rates per group."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairkernels.fairness.batch import check_num_groups, make_batch
from fairkernels.fairness.labels import Coding
from fairkernels.fairness.ranks import add_over_ranks
from fairkernels.inputs.arrays import as_tensor
from fairkernels.ops.rates_reference import NEGATIVES, POSITIVES, UNLABELED


def _rate(sums: Tensor, counts: Tensor) -> Tensor:
    if not sums.requires_grad:
        return sums / counts
    empty = counts.logical_not()  # dividing by zero here would make gradients NaN
    return (sums / counts.masked_fill(empty, 1)).masked_fill(empty, torch.nan)


class Rates(NamedTuple):
    """Summed decisions and counts, each (G, 3): negatives, positives and unlabelled rows.

    With weights, a count is a sum of weights. A rate with no rows is NaN. Tables of several
    chunks add up with `+`.
    """

    sums: Tensor
    counts: Tensor

    @property
    def tpr(self) -> Tensor:
        return _rate(self.sums.select(1, POSITIVES), self.positives)

    @property
    def fpr(self) -> Tensor:
        return _rate(self.sums.select(1, NEGATIVES), self.negatives)

    @property
    def selection_rate(self) -> Tensor:
        """Over all of a group's rows, labelled or not."""
        return _rate(self.sums.sum(1), self.counts.sum(1))

    @property
    def positives(self) -> Tensor:
        return self.counts.select(1, POSITIVES)

    @property
    def negatives(self) -> Tensor:
        return self.counts.select(1, NEGATIVES)

    @property
    def unlabeled(self) -> Tensor:
        return self.counts.select(1, UNLABELED)

    def __add__(self, other: "Rates") -> "Rates":  # type: ignore[override]
        return Rates(self.sums + other.sums, self.counts + other.counts)


def soft_rates(
    logits: Any,
    y: Any,
    groups: Any,
    num_groups: int,
    *,
    weights: Any = None,
    temperature: float = 1.0,
    hard: bool = False,
    pos_label: Any = None,
    unlabeled: Any = None,
    process_group: Any = None,
) -> Rates:
    """Each group's mean of sigmoid(logits / temperature), or of logits > 0 if `hard`, by label.

    `groups` holds ids from 0 to `num_groups` - 1. `y` holds two classes of any type; a row is
    unlabelled where it is missing or equals `unlabeled`, and all are if `y` is None. With a
    `process_group`, the rates are those of all ranks' rows together.
    """
    coding = Coding(pos_label, unlabeled, by_order=process_group is None)
    arguments = logits, y, groups, num_groups, weights, temperature, coding
    if process_group is None:
        return Rates(*make_batch(*arguments).tally(hard))
    check_num_groups(num_groups)
    shape, like = (2, num_groups, 3), as_tensor(logits, "logits")
    return Rates(
        *add_over_ranks(lambda: make_batch(*arguments).tally(hard), shape, like, process_group)
    )
