import math

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn import metrics

from fairkernels.experiments.faction_measures import measure


@settings(max_examples=5)
@given(seed=st.integers(0, 999))
@pytest.mark.parametrize(("classes", "num_groups"), [(2, 2), (3, 4)])
def test_against_fairlearn_and_scikit_learn(classes, num_groups, seed):
    fairlearn = pytest.importorskip("fairlearn.metrics")
    generator = torch.Generator().manual_seed(seed)
    labels, groups = (torch.randint(n, (400,), generator=generator) for n in (classes, num_groups))
    logits = torch.randn(400, classes, generator=generator, dtype=torch.float64)
    logits[:, 0] += groups - labels
    probs = logits.softmax(1)
    y, predicted, s = labels.numpy(), probs.argmax(1).numpy(), groups.numpy()

    def worst(metric):
        return max(metric(y == c, predicted == c, sensitive_features=s) for c in range(classes))

    means = torch.stack([probs[groups == group].mean(0) for group in range(num_groups)])
    assert measure(probs, labels, groups) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, predicted),
            "balanced_accuracy": metrics.balanced_accuracy_score(y, predicted),
            "loss": metrics.log_loss(y, probs.numpy()),
            "ddp": worst(fairlearn.demographic_parity_difference),
            "eod": worst(fairlearn.equalized_odds_difference),
            "mi": metrics.mutual_info_score(predicted, s),
            "violation": (means.amax(0) - means.amin(0)).mean().item(),
        }
    )


def test_one_group_has_no_gap_rather_than_a_gap_of_zero():
    found = measure(torch.eye(2), torch.tensor([0, 0]), torch.tensor([1, 1]))
    assert found["accuracy"] == 0.5 and math.isfinite(found["loss"])
    assert all(math.isnan(found[name]) for name in ("ddp", "eod", "mi", "violation"))


@pytest.mark.parametrize("only", [0, 1])
def test_a_task_with_one_class_and_a_missing_group(only):
    found = measure(torch.eye(2)[[only] * 4], torch.tensor([only] * 4), torch.tensor([0, 0, 2, 2]))
    assert [found[name] for name in ("accuracy", "ddp", "eod", "mi")] == [1, 0, 0, 0]
    assert found["violation"] == pytest.approx(0)
