"""Eq. 3 of the paper, and training on it."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.fairness import equal_opportunity_penalty, supervised_contrastive_loss
from fairkernels.streamfair.memory import Sample
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import Settings


def streamfair_loss(
    logits: Tensor,
    hidden: Tensor,
    labels: Tensor,
    groups: Tensor,
    num_groups: int,
    *,
    tpr_weight: float = 0.1,
    fpr_weight: float = 0.1,
    contrastive_weight: float = 0.1,
    temperature: float = 1.0,
) -> Tensor:
    """Cross-entropy, the summed TPR and FPR deviations, and the contrastive term on `hidden`.

    Labels are 0 or 1 and groups are ids. A constant prediction has no deviations, so large
    rate weights collapse the classifier.
    """
    loss = F.binary_cross_entropy_with_logits(logits, labels.to(logits.dtype))
    options: dict[str, Any] = {"form": "absolute", "temperature": temperature}
    # The FPR is the rate among negatives, so it is the TPR with the labels swapped.
    for weight, members in ((tpr_weight, labels), (fpr_weight, labels == 0)):
        if weight:
            deviations = equal_opportunity_penalty(logits, members, groups, num_groups, **options)
            loss = loss + weight * deviations
    if contrastive_weight:
        loss = loss + contrastive_weight * supervised_contrastive_loss(hidden, labels, groups)
    return loss


def train_on_loss(
    start: dict[str, Tensor] | None, rows: Sample, settings: Settings, seed: int
) -> Residual:
    """Carry on from the weights `start` with Adam on Eq. 3, over random batches of `rows`."""
    if start is None:
        residual = Residual(rows.features.shape[1], settings.hidden, seed)
    else:
        residual = Residual.from_weights(start)
    optimizer = torch.optim.Adam(residual.parameters(), settings.learning_rate, fused=True)
    random = np.random.default_rng(seed)
    size = min(settings.batch_size, len(rows.labels))
    for _ in range(settings.steps):
        batch = torch.from_numpy(random.choice(len(rows.labels), size, replace=False))
        hidden = residual.embed(rows.features[batch])
        loss = streamfair_loss(
            rows.logits[batch] + residual.correct(hidden),
            hidden,
            rows.labels[batch],
            rows.groups[batch],
            rows.num_groups,
            tpr_weight=settings.tpr_weight,
            fpr_weight=settings.fpr_weight,
            contrastive_weight=settings.contrastive_weight,
            temperature=settings.temperature,
        )
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return residual
