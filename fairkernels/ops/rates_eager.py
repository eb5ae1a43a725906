"""Rates and penalties of CPU tensors in eager mode: one op call forward, and one backward.

At training sizes the calls cost more than the arithmetic. Both functions return None if a row is
invalid. Unless `has_unlabelled`, label -1 is the negative class, and is invalid beside label 0.
"""

from typing import Any

import torch
from torch import Tensor

from fairkernels.ops.rates import soft_rates
from fairkernels.ops.rates_reference import UNLABELED, Penalty, penalty_of_table

_RATES = torch.ops.fairkernels._eager_rates.default
_PENALTY = torch.ops.fairkernels._eager_penalty.default
_BACKWARD = torch.ops.fairkernels._eager_backward.default
_MINUS_ONE_IS_NEGATIVE, _INVALID = 1, 2

# The op's arguments after the logits: labels, groups, num_groups, weights and temperature.
Rows = tuple[Tensor | None, Tensor, int, Tensor | None, float]


class _WithGradient(torch.autograd.Function):
    """Ties a result that is already computed to its logits."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, computed: tuple[Any, ...]) -> Tensor:
        result, slopes, kept, rows, ctx.reading, ctx.penalty = computed
        _, _, ctx.num_groups, weights, ctx.temperature = rows
        ctx.save_for_backward(weights, slopes, *kept, logits)
        return result

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        weights, *saved = ctx.saved_tensors
        if not torch.is_grad_enabled():
            return _BACKWARD(grad, *saved, ctx.temperature), None
        # Under create_graph the gradient must have a gradient, so take the long way.
        # The kept slots give the labels and groups, which the caller may have changed since.
        _, slots, _, logits = saved
        labels = torch.where(slots % 3 == UNLABELED, -1, slots.int() % 3)
        if ctx.penalty and ctx.reading == _MINUS_ONE_IS_NEGATIVE:
            labels = labels == 1
        ids = labels, slots // 3, ctx.num_groups
        result, counts, _ = soft_rates(logits, *ids, weights, ctx.temperature)
        if ctx.penalty:
            rows = counts if weights is None else soft_rates(logits, *ids, weights.sign())[1]
            result = penalty_of_table(result, counts.detach(), rows.detach(), ctx.penalty)
        return torch.autograd.grad(result, logits, grad.double(), create_graph=True)[0], None


# Function.apply adds only the handling of torch.func transforms, which never come this way.
_with_gradient = super(torch.autograd.Function, _WithGradient).apply  # type: ignore[attr-defined]


def eager_rates(
    logits: Tensor, rows: Rows, has_unlabelled: bool, hard: bool
) -> tuple[Tensor, Tensor] | None:
    """Sums and counts."""
    values = logits.detach() if logits.requires_grad else logits
    learning = logits.requires_grad and not hard and torch.is_grad_enabled()
    sums, counts, reading, *kept = _RATES(values, *rows, has_unlabelled, learning, hard)
    if reading == _INVALID:
        return None
    if learning:
        sums = _with_gradient(logits, (sums, None, kept, rows, reading, None))
    return (sums.flip(1), counts.flip(1)) if reading == _MINUS_ONE_IS_NEGATIVE else (sums, counts)


def eager_penalty(
    logits: Tensor, rows: Rows, has_unlabelled: bool, penalty: Penalty
) -> Tensor | None:
    learning = logits.requires_grad and torch.is_grad_enabled()
    values = logits.detach() if learning else logits
    value, slopes, reading, *kept = _PENALTY(values, *rows, has_unlabelled, learning, *penalty)
    if reading == _INVALID:
        return None
    if learning:
        return _with_gradient(logits, (value, slopes, kept, rows, reading, penalty))
    return value
