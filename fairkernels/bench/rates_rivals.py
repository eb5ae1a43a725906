"""Other ways to compute the equalized-odds penalty, each written as tightly as torch allows."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

Penalty = Callable[[Tensor, Tensor, Tensor, int], Tensor]
"""(logits, labels, groups, num_groups) to the penalty."""

_Adder = Callable[[Tensor, int, Tensor, Tensor], Tensor]


def sample(
    rows: int, num_groups: int, dtype: torch.dtype, device: torch.device | str, seed: int = 0
) -> tuple[Tensor, Tensor, Tensor]:
    """Logits that need a gradient, 0/1 labels, and groups of unequal sizes and rates."""
    generator = torch.Generator().manual_seed(seed)
    groups = (torch.rand(rows, generator=generator).square_() * num_groups).long()
    labels = (torch.rand(rows, generator=generator) < 0.4).long()
    logits = torch.randn(rows, generator=generator) + 2 * labels - 1.5 + groups / num_groups
    return logits.to(device, dtype).requires_grad_(), labels.to(device), groups.to(device)


def _penalty(
    add: _Adder, logits: Tensor, labels: Tensor, groups: Tensor, num_groups: int
) -> Tensor:
    slots = torch.add(labels.long(), groups.long(), alpha=2)
    decisions = logits.sigmoid() if logits.element_size() > 2 else logits.float().sigmoid()
    zeros = decisions.new_zeros(2 * num_groups)
    sums = add(zeros, 0, slots, decisions).view(num_groups, 2)
    counts = add(zeros, 0, slots, decisions.new_ones(1).expand_as(slots)).view(num_groups, 2)
    overall = sums.sum(0) / counts.sum(0).clamp(min=1)
    return ((sums / counts.clamp(min=1) - overall).abs() * counts.sign()).sum()


def rivals(compiled: bool = True) -> dict[str, Penalty]:
    """They check nothing and add up in the logits' precision, so they do less work than the op."""
    plain: dict[str, Penalty] = {
        "index_add": partial(_penalty, torch.index_add),
        "scatter_add": partial(_penalty, torch.scatter_add),
    }
    if not compiled:
        return plain
    return plain | {
        f"compiled {name}": torch.compile(f, dynamic=False) for name, f in plain.items()
    }


def with_gradient(
    penalty: Penalty, logits: Tensor, labels: Tensor, groups: Tensor, num_groups: int
) -> tuple[Tensor, Tensor]:
    """One forward and one backward pass."""
    value = penalty(logits, labels, groups, num_groups)
    return value.detach(), torch.autograd.grad(value, logits)[0]
