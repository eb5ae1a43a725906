"""One batch's arguments as tensors, and its tally: the checked way to the rates op."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairkernels.fairness.labels import Coding, column_beside, readings
from fairkernels.inputs.arrays import as_column
from fairkernels.inputs.limits import MAX_INTERSECTIONS, check_limit
from fairkernels.ops import rates as rates_ops
from fairkernels.ops import rates_reference


def is_traced(logits: Tensor) -> bool:
    """Whether values must not be read back: under compilation, graph capture or torch.func."""
    return (
        torch.compiler.is_compiling()
        or torch._C._are_functorch_transforms_active()
        or (logits.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def refuse_rows(bad: Tensor, values: Tensor, name: str, expected: str) -> None:
    if bad.any():
        row = int(bad.nonzero()[0])
        raise ValueError(f"{name}: expected {expected}, got {values[row].item()} in row {row}")


def check_ids(ids: Tensor, size: int, name: str) -> None:
    bad = rates_reference.row_slots(None, ids, size, None) == 3 * size
    refuse_rows(bad, ids, name, f"whole numbers from 0 to {size - 1}")


def check_weights(weights: Tensor, name: str) -> None:
    refuse_rows(~(weights.isfinite() & (weights >= 0)), weights, name, "finite numbers >= 0")


def check_num_groups(num_groups: int) -> None:
    if not 1 <= num_groups <= MAX_INTERSECTIONS:
        check_limit("num_groups", num_groups, MAX_INTERSECTIONS)
        raise ValueError(f"num_groups: expected at least 1, got {num_groups}")


class Batch(NamedTuple):
    logits: Tensor
    y: Any
    groups: Tensor
    num_groups: int
    weights: Tensor | None
    temperature: float
    coding: Coding

    def check(self) -> None:
        """Names the row that the op found invalid, unless its label was the cause."""
        check_ids(self.groups, self.num_groups, "groups")
        if self.weights is not None:
            check_weights(self.weights, "weights")

    def tally(self, hard: bool = False) -> tuple[Tensor, Tensor]:
        """Sums and counts. An invalid row raises, or in a trace makes every entry NaN."""
        logits, y, groups, num_groups, weights, temperature, coding = self
        rest = groups, num_groups, weights, temperature, hard
        if is_traced(logits):
            # torch.func cannot transform a custom op's Python gradient.
            transformed = torch._C._are_functorch_transforms_active()
            op = rates_reference.soft_rates if transformed else rates_ops.soft_rates
            labels, _ = next(readings(y, coding, logits, traced=True))
            sums, counts, invalid = op(logits, labels, *rest)
            spoiled = torch.where(invalid > 0, torch.nan, 1.0)
            return sums * spoiled, counts * spoiled
        for labels, has_unlabelled in readings(y, coding, logits):
            sums, counts, invalid = rates_ops.soft_rates(logits, labels, *rest)
            if invalid.item():
                continue
            if has_unlabelled:
                return sums, counts
            zeros, _, minus_ones = counts.sum(0).tolist()
            if not minus_ones:
                return sums, counts
            if not zeros:
                return sums.flip(1), counts.flip(1)
        self.check()
        raise ValueError("y: changed while it was being read")


def make_batch(
    logits: Any,
    y: Any,
    groups: Any,
    num_groups: int,
    weights: Any,
    temperature: float,
    coding: Coding,
) -> Batch:
    check_num_groups(num_groups)
    logits = as_column(logits, "logits")
    if not logits.is_floating_point():
        logits = logits.float()
    if weights is not None:
        weights = column_beside(weights, "weights", logits)
        if not weights.is_floating_point():
            weights = weights.double()
    groups = column_beside(groups, "groups", logits)
    return Batch(logits, y, groups, num_groups, weights, temperature, coding)
