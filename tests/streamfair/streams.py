"""A small synthetic deployment: four groups, a Bayes-optimal frozen model, and drift on demand."""

import numpy as np
import torch
from torch import nn

import fairkernels as fk

GROUPS = 4
QUICK = {"steps": 40, "capacity": 256, "horizon": 1024, "min_labels": 400}


def chunk(random, rows=800, shift=0.0):
    """`shift` lowers the evidence of group 3, whose TPR and FPR then fall."""
    groups = random.choice(GROUPS, rows, p=[0.4, 0.25, 0.15, 0.2])
    y = random.integers(2, size=rows)
    evidence = 2.0 * y - 1 + random.normal(size=rows) - shift * (groups == 3)
    x = np.column_stack([evidence, random.normal(size=rows), np.eye(GROUPS)[groups]])
    return torch.from_numpy(x).float(), y, groups


def base():
    encoder = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6), nn.Dropout(0.5))
    head = nn.Linear(6, 1)
    with torch.no_grad():
        encoder[0].weight.copy_(torch.eye(6))
        head.weight.copy_(2 * torch.eye(6)[:1])
        encoder[0].bias.zero_()
        head.bias.zero_()
    return encoder, head


def quick_model(num_groups=GROUPS, **options):
    return fk.StreamFair(*base(), num_groups, **(QUICK | options))


def feed(model, chunks, shift=0.0, seed=0, rows=800):
    random = np.random.default_rng(seed)
    return [model.update(*chunk(random, rows, shift)) for _ in range(chunks)]


def audit(model, shift):
    x, y, groups = chunk(np.random.default_rng(99), 20_000, shift)
    return fk.audit(y, model.predict(x), groups)
