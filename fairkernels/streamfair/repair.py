"""The default update: the fairest residual that an accuracy budget can buy.

Eq. 3 is changed in four ways. Rows are weighted back to the population, and unlabelled ones count
through soft labels. Each deviation is squared, and counts less when it rests on few rows. The share
predicted positive is anchored, which closes the road to a constant prediction. And the rate terms
give way when accuracy runs out.
"""

import math

import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.fairness import soft_rates, supervised_contrastive_loss
from fairkernels.streamfair.calibration import calibrate
from fairkernels.streamfair.directions import group_directions, whitening, with_direction
from fairkernels.streamfair.memory import Sample
from fairkernels.streamfair.residual import Residual
from fairkernels.streamfair.settings import Settings

_DIRECTIONS = 14
_OWN_LABEL_SHARE = 0.5
_DAMPING_ROWS = 200
_ANCHOR = 5.0
# Cost on the training rows understates cost on new ones, so only part of the budget is spent.
_BUDGET_SHARE = 0.9
_PRESSURE_STEP = 0.1


class _RateTerms:
    """Squared TPR and FPR deviations, where a row counts as a positive with weight `targets`."""

    def __init__(self, rows: Sample, targets: Tensor, settings: Settings) -> None:
        self.rows = rows
        self.temperature = settings.temperature
        memberships = (1 - targets, targets)
        self.weights = [rows.weights * membership for membership in memberships]
        sizes, self.mass = (
            torch.stack([torch.bincount(rows.groups, w, rows.num_groups) for w in parts]).double()
            for parts in (memberships, self.weights)
        )
        strength = sizes.new_tensor([[settings.fpr_weight], [settings.tpr_weight]])
        self.strength = strength * sizes / (sizes + _DAMPING_ROWS)

    def __call__(self, logits: Tensor) -> tuple[Tensor, Tensor]:
        """The penalty, and the share of the population that is predicted positive."""
        sums = torch.stack([self._sums(logits, weights) for weights in self.weights])
        overall = sums.sum(1, keepdim=True) / self.mass.sum(1, keepdim=True).clamp(min=1e-9)
        deviations = sums / self.mass.clamp(min=1e-9) - overall
        return (self.strength * deviations**2).sum(), sums.sum() / self.mass.sum()

    def _sums(self, logits: Tensor, weights: Tensor) -> Tensor:
        groups, num_groups = self.rows.groups, self.rows.num_groups
        rates = soft_rates(
            logits, None, groups, num_groups, weights=weights, temperature=self.temperature
        )
        return rates.sums.sum(1)


def _worth_of_positives(chances: Tensor, weights: Tensor) -> Tensor:
    """What predicting each row positive adds to expected accuracy, and to balanced accuracy."""
    positive, negative = weights * chances, weights * (1 - chances)
    balanced = (positive / positive.sum() - negative / negative.sum()) / 2
    return torch.stack([(positive - negative) / weights.sum(), balanced.nan_to_num()])


def train_within_budget(rows: Sample, settings: Settings, seed: int) -> Residual:
    """Fit a new residual to all of `rows` at once."""
    centre = rows.features.mean(0)
    centred = rows.features - centre
    whiten = whitening(centred, seed)
    white = centred @ whiten
    chances, gain, correction = calibrate(rows, white)
    # A residual that sees everything evens the rates out by fitting single rows, which does not
    # carry over to new ones. It trains on what tells the groups apart, and on the correction.
    directions = group_directions(white, rows.groups, rows.num_groups, _DIRECTIONS)
    directions = with_direction(directions, correction)
    residual = _train(rows._replace(features=white @ directions), gain, chances, settings, seed)

    weights = residual.state_dict()
    weights["first.weight"] = weights["first.weight"] @ (whiten @ directions).T
    weights["first.bias"] -= weights["first.weight"] @ centre
    weights["last.weight"] /= gain
    weights["last.bias"] /= gain
    return Residual.from_weights(weights)


def _train(rows: Sample, gain: float, chances: Tensor, settings: Settings, seed: int) -> Residual:
    targets = chances.lerp(rows.labels.float(), _OWN_LABEL_SHARE * (rows.labels >= 0).float())
    rate_terms = _RateTerms(rows, targets, settings)
    base_rate = (rows.weights * chances).mean()
    worth = _worth_of_positives(chances, rows.weights)
    frozen, frozen_worth = gain * rows.logits, worth @ (rows.logits > 0).float()
    allowed = max(_BUDGET_SHARE * settings.accuracy_budget, 1e-4)
    labelled = (rows.labels >= 0).nonzero()[:, 0]
    generator = torch.Generator().manual_seed(seed)

    residual = Residual(rows.features.shape[1], settings.hidden, seed)
    optimizer = torch.optim.Adam(residual.parameters(), betas=(0.9, 0.95), fused=True)
    pressure = 1.0
    for step in range(settings.steps):
        remaining = 1 - step / settings.steps
        optimizer.param_groups[0]["lr"] = settings.learning_rate * min(2 * remaining, 1)
        hidden = residual.embed(rows.features)
        logits = frozen + residual.correct(hidden)
        penalty, positive_share = rate_terms(logits)
        loss = F.binary_cross_entropy_with_logits(logits, chances, rows.weights)
        loss = loss + pressure * penalty + _ANCHOR * (positive_share - base_rate) ** 2
        if settings.contrastive_weight:
            order = torch.randperm(len(labelled), generator=generator)
            batch = labelled[order[: settings.batch_size]]
            cells = (rows.labels[batch], rows.groups[batch])
            contrast = supervised_contrastive_loss(hidden[batch], *cells)
            loss = loss + settings.contrastive_weight * contrast
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

        cost = float((frozen_worth - worth @ (logits > 0).float()).max())
        slack = max(1 - cost / allowed, -1)
        pressure = min(pressure * math.exp(_PRESSURE_STEP * slack), 1.0)
    return residual
