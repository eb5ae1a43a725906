"""The fairness term of the loss: mu * max(gap - epsilon, 0), on labelled rows or on the pool."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.faction.rows import Rows
from fairkernels.faction.settings import check_choice, check_number
from fairkernels.fairness import demographic_parity_penalty, equal_opportunity_penalty, soft_rates
from fairkernels.storage import State

SAMPLE_ROWS = 8192
SAMPLE_VALUES = 1 << 24
FEWEST_SAMPLE_ROWS = 512
FEWEST_GROUP_ROWS = 10
MULTIPLIER_RATE = 0.2
DAMPING = 1.0


@dataclass(frozen=True)
class Penalty:
    """How much a gap between groups costs.

    Args:
        mu: The weight of the gap against cross-entropy. 0 turns the penalty off.
        epsilon: The gap that costs nothing.
        notion: "ddp" compares the groups' selection rates, "deo" their true positive rates.
        on: "pool" measures decisions on unlabelled rows; "labelled" measures mean probabilities
            on the labelled rows, as the paper does. "deo" needs labels.
    """

    mu: float = 1.0
    epsilon: float = 0.005
    notion: str = "ddp"
    on: str = "pool"

    def __post_init__(self) -> None:
        check_number("mu", self.mu)
        check_number("epsilon", self.epsilon, most=1)
        check_choice("notion", self.notion, ("ddp", "deo"))
        check_choice("on", self.on, ("pool", "labelled"))
        if self.notion == "deo":
            object.__setattr__(self, "on", "labelled")

    def hinge(self, logits: Tensor, labels: Tensor, groups: Tensor, num_groups: int) -> Tensor:
        """The penalty on a batch of labelled rows."""
        if logits.shape[1] == 2:
            logits = logits[:, 1] - logits[:, 0]
        if self.notion == "ddp":
            gap = demographic_parity_penalty(logits, groups, num_groups)
        else:
            gap = equal_opportunity_penalty(logits, labels, groups, num_groups)
        return self.mu * (gap - self.epsilon).clamp(min=0)


@dataclass
class Population:
    """A sample of the latest pools, and the Lagrange multipliers that hold parity on it.

    A hinge on a small batch mostly punishes sampling noise. The same penalty in its dual form is
    linear in the rates, so small batches give an unbiased gradient; and since the multipliers
    need no gradient, they follow the hard decisions, which are what parity is judged on.
    """

    inputs: Tensor = field(default_factory=lambda: torch.empty(0))
    groups: Tensor = field(default_factory=lambda: torch.empty(0, dtype=torch.int64))
    added: int = 0
    multipliers: Tensor = field(default_factory=lambda: torch.empty(0, 0, dtype=torch.float64))

    @property
    def size(self) -> int:
        return min(self.added, len(self.groups))

    def sample(self) -> tuple[Tensor, Tensor]:
        return self.inputs[: self.size], self.groups[: self.size]

    def state(self) -> State:
        return vars(self) | dict(zip(("inputs", "groups"), self.sample(), strict=True))

    def add(self, rows: Rows, groups: Tensor, generator: torch.Generator) -> None:
        """Writes a uniform sample of `rows` over the oldest rows. `groups` covers their pool."""
        if len(rows) == 0:
            return
        room = SAMPLE_VALUES // max(math.prod(rows.shape), 1)
        room = min(SAMPLE_ROWS, max(room, FEWEST_SAMPLE_ROWS))
        if len(rows) > 16 * room:
            rows = rows[torch.randint(len(rows), (room,), generator=generator)]
        elif len(rows) > 1:
            rows = rows[torch.randperm(len(rows), generator=generator)[:room]]
        inputs = rows.load()
        if spare := room - len(self.groups):
            self.inputs = torch.cat([self.inputs.to(inputs), inputs.new_zeros(spare, *rows.shape)])
            self.groups = F.pad(self.groups, (0, spare))
        slots = (self.added + torch.arange(len(rows))) % room
        self.inputs.index_copy_(0, slots, inputs.to(self.inputs))
        self.groups[slots] = groups[rows.positions]
        self.added += len(rows)

    def multipliers_for(self, num_groups: int, num_classes: int) -> Tensor:
        """One for each group and class, or for the second class of two. New ones start at 0."""
        columns = 1 if num_classes == 2 else num_classes
        kept = self.multipliers if self.multipliers.shape[1] == columns else torch.empty(0, columns)
        self.multipliers = F.pad(kept.double(), (0, 0, 0, num_groups - len(kept)))
        return self.multipliers


class ParityTerm:
    """One training round of the penalty on unlabelled rows. It moves `multipliers` in place."""

    def __init__(
        self, penalty: Penalty, inputs: Tensor, groups: Tensor, multipliers: Tensor, batch: int
    ) -> None:
        self.penalty, self.inputs, self.multipliers = penalty, inputs, multipliers
        sizes = groups.bincount()
        self.measured = (sizes >= FEWEST_GROUP_ROWS).nonzero()[:, 0]
        self.by_group = groups.argsort(stable=True)
        self.starts = (sizes.cumsum(0) - sizes)[self.measured, None]
        self.sizes = sizes[self.measured, None]
        self.per_group = max(batch // max(len(self.measured), 1), 8)
        self.cells = torch.arange(len(self.measured) * multipliers.shape[1])
        self.cells = self.cells.view(-1, multipliers.shape[1]).repeat_interleave(self.per_group, 0)

    def batch(self, generator: torch.Generator) -> Tensor:
        """Equally many rows of each group, group after group."""
        draws = torch.randint(2**31, (len(self.measured), self.per_group), generator=generator)
        return self.inputs.index_select(
            0, self.by_group[self.starts + draws % self.sizes].flatten()
        )

    def __call__(self, logits: Tensor) -> Tensor:
        """The loss for the logits of `batch()`."""
        margins = _margins(logits).flatten()
        cells = self.cells.flatten().to(margins.device)
        shape = (len(self.measured), self.multipliers.shape[1])

        def rates(values: Tensor, hard: bool) -> Tensor:
            sums = soft_rates(values, None, cells, math.prod(shape), hard=hard).sums
            return sums[:, 2].view(shape) / self.per_group

        decided = rates(margins.detach(), hard=True).cpu()
        excess = 2 * (decided - decided.mean(0))
        moved = self.multipliers[self.measured] + MULTIPLIER_RATE * excess
        moved = self._feasible(F.softshrink(moved, MULTIPLIER_RATE * self.penalty.epsilon))
        self.multipliers[self.measured] = moved
        weights = self._feasible(moved + DAMPING * excess).to(margins.device)
        return (weights * rates(margins, hard=False)).sum(0).mean()

    def _feasible(self, multipliers: Tensor) -> Tensor:
        """Those that sum to 0 with an absolute sum of at most 2 mu give mu * (max - min)."""
        centred = multipliers - multipliers.mean(0)
        return centred / (centred.abs().sum(0) / (2 * self.penalty.mu)).clamp(min=1)


def _margins(logits: Tensor) -> Tensor:
    """How far each class is ahead of its best rival; with two classes, only the second."""
    if logits.shape[1] == 2:
        return logits[:, 1:] - logits[:, :1]
    best, second = logits.topk(2).values.split(1, dim=1)
    return logits - torch.where(logits == best, second, best)
