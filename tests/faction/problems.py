"""Small synthetic problems and quick learners for the tests."""

import numpy as np
import pandas as pd
import torch
from torch import nn

from fairkernels.faction import Faction, Training

QUICK = Training(steps=3, passes=0, batch_size=32, learning_rate=0.01)


def problem(rows, seed=0, num_classes=2, num_groups=2, width=6, bias=1.0):
    """The label follows columns 0 and 1. Column 0 rises with the group, and the last tells it."""
    generator = torch.Generator().manual_seed(seed)
    groups = torch.randint(num_groups, (rows,), generator=generator)
    x = torch.randn(rows, width, generator=generator)
    x[:, 0] += bias * (groups - (num_groups - 1) / 2)
    x[:, -1] = groups
    signal = x[:, 0] + x[:, 1] + 0.3 * torch.randn(rows, generator=generator)
    edges = torch.linspace(-2, 2, num_classes + 1)[1:-1]
    return x, torch.bucketize(signal, edges), groups


def table(rows, seed=0):
    x, y, groups = problem(rows, seed)
    features = {
        "income": 30_000 + 10_000 * x[:, 0].numpy(),
        "ratio": 0.01 * x[:, 1].numpy(),
        "job": np.where(x[:, 2] > 0, "clerk", "smith"),
    }
    return pd.DataFrame(features), np.array(["no", "yes"])[y], np.array(["f", "m"])[groups]


def small_parts(outputs=2, seed=0):
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        encoder = nn.Sequential(nn.Linear(6, 12), nn.BatchNorm1d(12), nn.Dropout(0.1))
        return encoder, nn.Sequential(nn.ReLU(inplace=True), nn.Linear(12, outputs))


def quick_learner(**settings):
    return Faction(**{"training": QUICK, **settings}).fit(*problem(60, seed=99))


def selection_gap(predictions, groups, label=1):
    rates = [(predictions[groups == group] == label).float().mean() for group in groups.unique()]
    return float(max(rates) - min(rates))
