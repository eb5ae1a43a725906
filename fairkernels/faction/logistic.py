"""Logistic heads on fixed features."""

import warnings
from typing import Any

import torch
from torch import Tensor


def fit_logistic(features: Tensor, targets: Tensor, penalty: float = 1.0) -> Any:
    """scikit-learn's logistic regression, with `penalty` times half the squared weights."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)  # its time is bounded on purpose
        head = LogisticRegression(C=1 / penalty, tol=1e-3)
        return head.fit(features.cpu().numpy(), targets.cpu().numpy())


class UnitSpread:
    """Centres features and scales them, all by one factor, to a mean squared length of 1."""

    def __init__(self, features: Tensor) -> None:
        features = features.float()
        self.centre = features.mean(0)
        self.length = float(features.var(0, correction=0).sum().sqrt()) or 1.0

    def __call__(self, features: Tensor) -> Tensor:
        return (features.float() - self.centre).div_(self.length)


class GroupProbe:
    """The chance of each group given a row's features.

    A strategy picks rows by their features, so this is one thing that the labelled rows teach
    without bias, however they were chosen.
    """

    PENALTY = 0.01

    def __init__(self, features: Tensor, groups: Tensor) -> None:
        self.known = groups.unique()
        self.scale = UnitSpread(features)
        several = len(self.known) > 1
        self.head = fit_logistic(self.scale(features), groups, self.PENALTY) if several else None

    def __call__(self, features: Tensor) -> Tensor:
        """(rows, len(known)) probabilities."""
        if self.head is None:
            return torch.ones(len(features), 1)
        return torch.from_numpy(self.head.predict_proba(self.scale(features).cpu().numpy()))
