"""A model of each row's chance of being positive, from which unlabelled rows get soft labels."""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.streamfair.memory import Sample

# Precisions of the Gaussian priors that pull each kind of coefficient toward the frozen model.
_OVERALL_PRIOR = 1.0
_FEATURE_PRIOR = 300.0
_OFFSET_PRIOR = 5.0
_SLOPE_PRIOR = 50.0
_ITERATIONS = 25
_GAINS = (0.02, 50.0)


class Calibration(NamedTuple):
    """`gain` rescales the frozen logit, and `direction` is the correction in feature space."""

    probabilities: Tensor
    gain: float
    direction: Tensor


def calibrate(rows: Sample, white: Tensor) -> Calibration:
    """Logistic regression on the frozen logit, the whitened features and the intersection."""
    known = rows.labels >= 0
    labels, groups = rows.labels[known].float(), rows.groups[known]
    gain = _gain(rows.logits[known], labels)
    logits = gain * rows.logits
    # An intersection's own offset and slope are the first two columns, per group.
    design = torch.cat([torch.ones_like(logits)[:, None], logits[:, None], white], dim=1)
    shared_prior = torch.full_like(design[0], _FEATURE_PRIOR)
    shared_prior[:2] = _OVERALL_PRIOR
    own_prior = design.new_tensor([_OFFSET_PRIOR, _SLOPE_PRIOR])
    inputs, start = design[known], logits[known]

    # Scaling each coefficient by its curvature lets L-BFGS converge in a few steps.
    curvature = inputs.square() * (start.sigmoid() * (-start).sigmoid())[:, None]
    by_group = design.new_zeros(rows.num_groups, 2).index_add_(0, groups, curvature[:, :2])
    scales = [(curvature.sum(0) + shared_prior).rsqrt(), (by_group + own_prior).rsqrt()]
    scaled = [torch.zeros_like(scale, requires_grad=True) for scale in scales]
    optimizer = torch.optim.LBFGS(scaled, max_iter=_ITERATIONS, line_search_fn="strong_wolfe")

    def coefficients() -> tuple[Tensor, Tensor]:
        return scaled[0] * scales[0], scaled[1] * scales[1]

    def correction(design: Tensor, groups: Tensor) -> Tensor:
        shared, own = coefficients()
        return design @ shared + (design[:, :2] * own.index_select(0, groups)).sum(1)

    def objective() -> Tensor:
        optimizer.zero_grad()
        shared, own = coefficients()
        fitted = start + correction(inputs, groups)
        loss = F.binary_cross_entropy_with_logits(fitted, labels, reduction="sum")
        loss = loss + ((shared_prior * shared**2).sum() + (own_prior * own**2).sum()) / 2
        loss.backward()
        return loss.detach()

    optimizer.step(objective)
    with torch.no_grad():
        probabilities = (logits + correction(design, rows.groups)).sigmoid()
        return Calibration(probabilities, gain, coefficients()[0][2:])


def _gain(logits: Tensor, labels: Tensor) -> float:
    """The factor that makes an over- or underconfident logit fit the labels best, by bisection."""
    low, high = _GAINS
    for _ in range(12):
        middle = float((low * high) ** 0.5)
        too_steep = ((middle * logits).sigmoid() - labels) @ logits > 0
        low, high = (low, middle) if too_steep else (middle, high)
    return middle
