import math

import pytest
import torch

from fairkernels.streamfair import Residual, streamfair_loss


def test_all_four_terms_by_hand():
    logits = torch.tensor([0.8, 0.6, 0.4, 0.1], dtype=torch.float64).logit()
    labels, groups = torch.tensor([1, 1, 0, 0]), torch.tensor([0, 1, 0, 1])
    entropy = -sum(map(math.log, (0.8, 0.6, 0.6, 0.9))) / 4
    weights = {"tpr_weight": 2, "fpr_weight": 10}
    loss = streamfair_loss(logits, torch.eye(4), labels, groups, 2, **weights)
    assert loss == pytest.approx(entropy + 2 * 0.2 + 10 * 0.3)

    hidden, labels = torch.eye(2)[[0, 0, 1]], torch.tensor([1, 1, 0])
    loss = streamfair_loss(torch.zeros(3), hidden, labels, 0 * labels, 1, contrastive_weight=1)
    assert loss == pytest.approx(math.log(2) + math.log1p(math.exp(-10)), abs=1e-6)
    loss = streamfair_loss(
        torch.zeros(3), 1 + 0 * hidden, labels, 0 * labels, 1, contrastive_weight=3
    )
    assert loss == pytest.approx(4 * math.log(2))


def test_three_rows_of_72_groups_give_finite_gradients():
    residual = Residual(5)
    hidden = residual.embed(torch.arange(15.0).reshape(3, 5))
    labels, groups = torch.tensor([1, 1, 1]), torch.tensor([3, 3, 71])
    streamfair_loss(residual.correct(hidden), hidden, labels, groups, 72).backward()
    assert all(parameter.grad.isfinite().all() for parameter in residual.parameters())


def test_a_new_residual_changes_nothing():
    assert Residual(5)(torch.ones(3, 5)).tolist() == [0, 0, 0]
