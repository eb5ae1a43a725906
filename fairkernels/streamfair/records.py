"""What StreamFair reports: one step a chunk, a log of alarms, and the residual's versions."""

import math
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from torch import Tensor

from fairkernels.fairness import Gap, Rates, worst_gap


@dataclass(frozen=True)
class Alarm:
    """One alarm and what came of it.

    `rows` counts the labelled rows behind the named rate. The figures from `held_out_rows` on
    are those of the check, and NaN if there was none.
    """

    chunk: int
    detector: str
    group: int | str | None
    rate: str | None
    rows: int
    trained: bool
    kept: bool
    reason: str
    held_out_rows: int = 0
    gap_before: float = math.nan
    gap_after: float = math.nan
    frozen_balanced_accuracy: float = math.nan
    balanced_accuracy: float = math.nan


@dataclass(frozen=True)
class Version:
    """A residual that has been served. Version 0 is the frozen model alone, and has no weights."""

    number: int
    chunk: int
    weights: dict[str, Tensor] | None = field(default=None, repr=False, compare=False)


@dataclass(frozen=True)
class Window:
    """A table of hard decisions, such as the monitor's. Figures are worked out when read."""

    rates: Rates
    min_count: int

    @cached_property
    def gap(self) -> Gap:
        return worst_gap(self.rates, self.min_count, with_floor=False)

    @cached_property
    def noise_floor(self) -> float:
        return worst_gap(self.rates, self.min_count).noise_floor

    @property
    def deviations(self) -> Tensor:
        """Each group's distance from the overall FPR and TPR, (groups, 2); NaN without rows."""
        sums, counts = (table[:, :2] for table in self.rates)
        return (sums / counts - sums.sum(0) / counts.sum(0)).abs()

    @property
    def accuracy(self) -> float:
        (false_positives, true_positives, _), rows = (table.sum(0) for table in self.rates)
        return float((rows[0] - false_positives + true_positives) / rows[:2].sum())

    @property
    def balanced_accuracy(self) -> float:
        fpr, tpr, _ = (self.rates.sums.sum(0) / self.rates.counts.sum(0)).tolist()
        return float(1 + tpr - fpr) / 2

    @property
    def positive_share(self) -> float:
        return float(self.rates.sums.sum() / self.rates.counts.sum())


@dataclass(frozen=True, repr=False)
class Step:
    """The outcome of one `update`. `predictions` were made before learning from the chunk."""

    chunk: int
    predictions: Any
    window: Window
    record: Alarm | None
    group_names: list[str] | None

    @property
    def gap(self) -> float:
        """The window's equalized-odds gap; NaN until some rate has `min_count` rows."""
        return self.window.gap.value

    @property
    def noise_floor(self) -> float:
        return self.window.noise_floor

    @property
    def worst_group(self) -> int | str | None:
        return name_of(self.window.gap.group, self.group_names)

    @property
    def balanced_accuracy(self) -> float:
        return self.window.balanced_accuracy

    @property
    def positive_share(self) -> float:
        return self.window.positive_share

    @property
    def alarm(self) -> bool:
        return self.record is not None

    @property
    def adapted(self) -> bool:
        """Whether a new residual is served from now on."""
        return self.record is not None and self.record.kept

    def __repr__(self) -> str:
        figures = ("gap", "noise_floor", "balanced_accuracy", "positive_share")
        shown = [f"{name}={getattr(self, name):.3f}" for name in figures]
        facts = ("worst_group", "alarm", "adapted")
        shown += [f"{name}={getattr(self, name)!r}" for name in facts]
        return f"Step(chunk={self.chunk}, {', '.join(shown)})"


def name_of(group: int | None, names: list[str] | None) -> int | str | None:
    return group if group is None or names is None else names[group]
