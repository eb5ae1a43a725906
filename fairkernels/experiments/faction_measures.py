"""What a replay records about one task's predictions."""

from __future__ import annotations

import math

import torch

from fairkernels.faction.strategies.fal import mutual_information
from fairkernels.fairness import audit, demographic_parity_penalty

_SMALLEST_PROBABILITY = 1e-12


def measure(probs: torch.Tensor, labels: torch.Tensor, groups: torch.Tensor) -> dict[str, float]:
    """Accuracy and fairness of the class probabilities `probs` (N, C).

    With more than two classes, DDP and EOD are those of the worst class against the rest.
    `violation` is FACTION's Eq. 1: the spread of the groups' mean probabilities. A measure that
    has no two groups to compare is NaN.
    """
    probs = probs.detach().cpu().double().clamp_min(_SMALLEST_PROBABILITY)
    predicted = probs.argmax(1)
    right = (predicted == labels).double()
    class_sizes = torch.bincount(labels)
    recalls = (torch.bincount(labels, right) / class_sizes)[class_sizes > 0]
    measures = {
        "accuracy": float(right.mean()),
        "balanced_accuracy": float(recalls.mean()),
        "loss": float(-probs.gather(1, labels[:, None]).log().mean()),
    }
    if groups.min() == groups.max():
        return measures | dict.fromkeys(("ddp", "eod", "mi", "violation"), math.nan)
    classes = [1] if probs.shape[1] == 2 else range(probs.shape[1])
    reports = [audit(labels == one, predicted == one, groups) for one in classes]
    return measures | {
        "ddp": _worst([report.demographic_parity_difference for report in reports]),
        "eod": _worst([report.equalized_odds_difference for report in reports]),
        "mi": float(mutual_information(predicted[:, None], groups, probs.shape[1])),
        "violation": float(demographic_parity_penalty(probs.log(), groups, int(groups.max()) + 1)),
    }


def _worst(values: list[float]) -> float:
    return max((value for value in values if not math.isnan(value)), default=math.nan)
