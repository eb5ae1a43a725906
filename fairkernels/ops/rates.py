"""The rates ops: wrappers, fake kernels, gradients, and the reference as a fallback."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from fairkernels.ops import rates_reference
from fairkernels.ops.library import LIBRARY, call, register_gradient, register_reference

_SOFT_RATES = torch.ops.fairkernels.soft_rates.default
_SOFT_RATES_BACKWARD = torch.ops.fairkernels.soft_rates_backward.default
_FUSED_PENALTY = torch.ops.fairkernels._fused_penalty.default
_FUSED_PENALTY_BACKWARD = torch.ops.fairkernels._fused_penalty_backward.default


class Penalty(NamedTuple):
    """A penalty's last step. The rows of one group and class share the id `group * classes + c`."""

    classes: int
    criterion: int
    form: int
    damping: float


def soft_rates(
    logits: Tensor,
    labels: Tensor | None,
    groups: Tensor,
    num_groups: int,
    weights: Tensor | None = None,
    temperature: float = 1.0,
    hard: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """Sums and counts, each (num_groups, 3), and the number of invalid rows, which are skipped."""
    return call(_SOFT_RATES, logits, labels, groups, num_groups, weights, temperature, hard)


@torch.library.register_fake("fairkernels::soft_rates", lib=LIBRARY)
def _fake_soft_rates(
    logits: Tensor, labels: Tensor | None, groups: Tensor, num_groups: int, *_: Any
) -> tuple[Tensor, Tensor, Tensor]:
    sums = logits.new_empty(num_groups, 3, dtype=torch.float64)
    return sums, torch.empty_like(sums), logits.new_empty((), dtype=torch.int64)


@torch.library.register_fake("fairkernels::soft_rates_backward", lib=LIBRARY)
def _fake_soft_rates_backward(grad_sums: Tensor, logits: Tensor, *_: Any) -> Tensor:
    return logits.new_empty(logits.shape)


def _soft_rates_backward(
    args: tuple[Any, ...], grads: tuple[Tensor, ...]
) -> tuple[Tensor, Tensor | None]:
    logits, labels, groups, num_groups, weights, temperature, hard = args
    grad_sums, grad_counts, _ = grads
    if hard:
        grad_logits = torch.zeros_like(logits)
    else:
        # Under create_graph the gradient must have a gradient, which the reference's has.
        again = torch.is_grad_enabled()
        backward = rates_reference.soft_rates_backward if again else _SOFT_RATES_BACKWARD
        grad_logits = backward(grad_sums, logits, labels, groups, weights, temperature)
    if weights is None or not weights.requires_grad:
        return grad_logits, None
    slots = rates_reference.row_slots(labels, groups, num_groups, weights)
    decided = rates_reference.decisions(logits, temperature, hard)
    by_sums, by_counts = (rates_reference.look_up(g, slots) for g in (grad_sums, grad_counts))
    return grad_logits, (by_sums * decided + by_counts).to(weights.dtype)


register_reference("soft_rates", rates_reference.soft_rates)
register_reference("soft_rates_backward", rates_reference.soft_rates_backward)
register_gradient("soft_rates", ("logits", "weights"), _soft_rates_backward)

# Labels, groups, num_groups, weights, temperature: the arguments that follow the logits.
Rows = tuple[Tensor | None, Tensor, int, Tensor | None, float]


def penalty_of_table(sums: Tensor, counts: Tensor, rows: Tensor, penalty: Penalty) -> Tensor:
    """The last step in torch, for when the tables have to exist: other devices, several ranks."""
    sums, counts, rows = (table.view(-1, penalty.classes, 3) for table in (sums, counts, rows))
    return rates_reference.penalty_of_table(sums, counts, rows, *penalty[1:])


def _unfused_penalty(logits: Tensor, rows: Rows, penalty: Penalty, has_unlabelled: bool) -> Tensor:
    labels, groups, num_groups, weights, temperature = rows
    if labels is not None and not has_unlabelled:
        labels = labels == 1
    sums, counts, _ = soft_rates(logits, labels, groups, num_groups, weights, temperature)
    return penalty_of_table(
        sums, counts, soft_rates(logits, labels, groups, num_groups)[1], penalty
    )


class _FusedPenalty(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, rest: tuple[Rows, Penalty, bool]) -> Tensor:
        rows, penalty, has_unlabelled = ctx.rest = rest
        value, slopes, slots = _FUSED_PENALTY(logits, *rows, *penalty, has_unlabelled)
        ctx.save_for_backward(slopes, slots, logits, rows[3])
        return value

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        if torch.is_grad_enabled():  # create_graph: the gradient must have a gradient
            logits = ctx.saved_tensors[2]
            value = _unfused_penalty(logits, *ctx.rest)
            return torch.autograd.grad(value, logits, grad.double(), create_graph=True)[0], None
        temperature = ctx.rest[0][4]
        return _FUSED_PENALTY_BACKWARD(grad, *ctx.saved_tensors, temperature), None


def fused_penalty(logits: Tensor, rows: Rows, penalty: Penalty, has_unlabelled: bool) -> Tensor:
    """A whole penalty of CPU tensors in one op; NaN if any row is invalid.

    Unless `has_unlabelled`, label -1 is the negative class, and is invalid beside label 0.
    """
    if logits.requires_grad and torch.is_grad_enabled():
        return _FusedPenalty.apply(logits, (rows, penalty, has_unlabelled))
    return _FUSED_PENALTY(logits, *rows, *penalty, has_unlabelled)[0]
