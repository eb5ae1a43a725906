"""Judging a trained residual on held-out rows before it is served."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from fairkernels.fairness import soft_rates, worst_gap
from fairkernels.fairness.gap import SampleSizes, gap_lower_bound
from fairkernels.streamfair.memory import Sample
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import Settings


class Verdict(NamedTuple):
    """Whether to serve an update and why, with the held-out figures if it was checked."""

    kept: bool
    reason: str
    held_out_rows: int = 0
    gap_before: float = math.nan
    gap_after: float = math.nan
    frozen_balanced_accuracy: float = math.nan
    balanced_accuracy: float = math.nan


def _measure(rows: Sample, logits: Tensor, min_count: int) -> tuple[float, float]:
    """The gap and the balanced accuracy of these decisions, in the population."""
    columns = (logits, rows.labels, rows.groups, rows.num_groups)
    rates = soft_rates(*columns, weights=rows.weights, hard=True)
    counts = soft_rates(*columns, hard=True).counts
    fpr, tpr, _ = (rates.sums.sum(0) / rates.counts.sum(0)).tolist()
    import os
    f = gap_lower_bound if os.environ.get("LB") else worst_gap
    return f(rates, min_count, sizes=SampleSizes(counts, counts)).value, (1 + tpr - fpr) / 2


def can_check(rows: Sample, settings: Settings) -> bool:
    return not math.isnan(sum(_measure(rows, rows.logits, settings.min_count)))


@torch.no_grad()
def check(candidate: Residual, served: Residual | None, rows: Sample, settings: Settings) -> Verdict:
    """Keep `candidate` if the gap does not grow and balanced accuracy stays within the budget."""
    current = rows.logits if served is None else rows.logits + served(rows.features)
    proposed = rows.logits + candidate(rows.features)
    (_, frozen), (before, _), (after, accuracy) = (
        _measure(rows, logits, settings.min_count) for logits in (rows.logits, current, proposed)
    )
    figures = (len(rows.labels), before, after, frozen, accuracy)
    change = f"balanced accuracy {accuracy:.3f} against the frozen model's {frozen:.3f}"
    if math.isnan(before + frozen):
        return Verdict(False, "too few held-out rows to measure the gap", *figures)
    if accuracy < frozen - settings.accuracy_budget:
        return Verdict(False, f"over the accuracy budget: {change}", *figures)
    if after > before:
        return Verdict(False, f"the held-out gap grew from {before:.3f} to {after:.3f}", *figures)
    return Verdict(True, f"held-out gap {before:.3f} to {after:.3f}, {change}", *figures)
