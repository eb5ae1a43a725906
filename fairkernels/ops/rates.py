"""The rates ops: wrappers, fake kernels, gradients, and the reference as a fallback."""

from typing import Any

import torch
from torch import Tensor

from fairkernels.ops import rates_reference
from fairkernels.ops.library import LIBRARY, call, register_gradient, register_reference

_SOFT_RATES = torch.ops.fairkernels.soft_rates.default
_SOFT_RATES_BACKWARD = torch.ops.fairkernels.soft_rates_backward.default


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


def _refuse_gradient(*_: Any) -> tuple[Tensor | None, ...]:
    raise NotImplementedError(
        "soft_rates_backward has no gradient: differentiate soft_rates with create_graph=True"
    )


register_reference("soft_rates", rates_reference.soft_rates)
register_reference("soft_rates_backward", rates_reference.soft_rates_backward)
register_gradient("soft_rates", ("logits", "weights"), _soft_rates_backward)
register_gradient("soft_rates_backward", ("grad_sums", "logits", "weights"), _refuse_gradient)
