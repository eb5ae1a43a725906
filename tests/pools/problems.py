"""Small seeded densities and pools."""

import torch

import fairkernels as fk

WIDTH = 6


def rows(count, seed=1):
    return torch.randn(count, WIDTH, generator=torch.Generator().manual_seed(seed))


def labelled(count=240, seed=0):
    y, groups = torch.arange(count) % 2, torch.arange(count) // 2 % 3
    return rows(count, seed) * (1 + groups[:, None] / 4) + y[:, None], y, groups


def fitted(seed=0):
    return fk.GroupDensity().fit(*labelled(seed=seed))


def probabilities(count):
    return rows(count, seed=2)[:, :2].softmax(1)


def assert_same(got, expected):
    torch.testing.assert_close(tuple(got), tuple(expected), rtol=0, atol=0)
