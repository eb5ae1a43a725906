"""Judging a trained residual on held-out rows before it is served."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairkernels.fairness import soft_rates
from fairkernels.streamfair.memory import Sample
from fairkernels.streamfair.records import Window
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import Settings

# A residual that costs too much accuracy is tried again at these strengths.
_STRENGTHS = (1.0, 0.95, 0.9, 0.85, 0.8, 0.7)


class Verdict(NamedTuple):
    """Whether to serve an update and why, with the held-out figures if it was checked."""

    kept: bool
    reason: str
    held_out_rows: int = 0
    gap_before: float = math.nan
    gap_after: float = math.nan
    frozen_balanced_accuracy: float = math.nan
    balanced_accuracy: float = math.nan


class _Figures(NamedTuple):
    """`clear_gap` takes one standard error, at its largest, off each rate's deviation."""

    gap: float
    clear_gap: float
    accuracy: float


def _measure(rows: Sample, logits: Tensor, min_count: int) -> _Figures:
    columns = (logits, rows.labels, rows.groups, rows.num_groups)
    population = Window(soft_rates(*columns, weights=rows.weights, hard=True), min_count)
    counts = soft_rates(*columns, hard=True).counts[:, :2]
    measured = counts >= min_count
    if not measured.any():
        return _Figures(math.nan, math.nan, math.nan)
    deviations = population.deviations[measured]
    clear = deviations - 0.5 * counts[measured].rsqrt()
    return _Figures(float(deviations.max()), float(clear.max()), population.balanced_accuracy)


def can_check(rows: Sample, settings: Settings) -> bool:
    return not math.isnan(sum(_measure(rows, rows.logits, settings.min_count)))


@torch.no_grad()
def check(
    candidate: Residual, served: Residual | None, rows: Sample, settings: Settings
) -> Verdict:
    """Keep `candidate` if the gap does not grow and balanced accuracy stays within the budget.

    It is weakened in place if that brings it within the budget.
    """

    def measure(correction: Tensor | float) -> _Figures:
        return _measure(rows, rows.logits + correction, settings.min_count)

    frozen = measure(0.0)
    before = frozen if served is None else measure(served(rows.features))
    lowest = frozen.accuracy - settings.accuracy_budget
    correction = candidate(rows.features)
    for strength in _STRENGTHS:
        after = measure(strength * correction)
        if after.accuracy >= lowest:
            break
    for parameter in candidate.last.parameters():
        parameter.mul_(strength)

    figures = (len(rows.labels), before.gap, after.gap, frozen.accuracy, after.accuracy)
    gaps = f"from {before.gap:.3f} to {after.gap:.3f}"
    cost = (
        f"balanced accuracy {after.accuracy:.3f} against the frozen model's {frozen.accuracy:.3f}"
    )
    if not after.accuracy >= lowest:
        return Verdict(False, f"over the accuracy budget: {cost}", *figures)
    # Thin rates make two good residuals trade places at random, and the later has seen more rows.
    compared = after.clear_gap if served is not None and strength == 1 else after.gap
    if compared > before.gap and before.accuracy >= lowest:
        return Verdict(False, f"the held-out gap grew {gaps}", *figures)
    if after.gap > frozen.gap:
        reason = f"held-out gap {after.gap:.3f} against the frozen model's {frozen.gap:.3f}"
        return Verdict(False, reason, *figures)
    remarks = "" if strength == 1 else f", at {strength:.0%} strength"
    if after.gap > before.gap:
        remarks += " (within noise)" if compared <= before.gap else " (the last was over budget)"
    return Verdict(True, f"held-out gap {gaps}{remarks}; {cost}", *figures)
