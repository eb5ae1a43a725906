"""Rotated and coloured digits: a task stream in which colour is a biased shortcut to the label."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch.nn import functional

ANGLES = (0.0, 15.0, 30.0, 45.0)
CORRELATIONS = (0.9, 0.8, 0.7, 0.6)
"""For each angle, the share of digits whose colour agrees with their label."""
COLOURS = ("red", "green")


class ColouredDigits(NamedTuple):
    images: torch.Tensor
    """(N, 3, H, W) float32 in [0, 1]."""
    labels: torch.Tensor
    """1 for the digits 5 to 9, else 0."""
    colours: torch.Tensor
    """The sensitive group: an index into COLOURS."""
    environments: torch.Tensor
    """An index into the angles. Rows are ordered by it."""


def rotate(images: torch.Tensor, degrees: float) -> torch.Tensor:
    """Rotate square (N, H, H) images anticlockwise about their centres."""
    cos, sin = math.cos(math.radians(degrees)), math.sin(math.radians(degrees))
    matrix = images.new_tensor([[[cos, -sin, 0.0], [sin, cos, 0.0]]])
    # The images go in as channels, so that one sampling grid serves them all.
    grid = functional.affine_grid(matrix, [1, *images.shape], align_corners=False)
    return functional.grid_sample(images[None], grid, align_corners=False)[0]


def rotate_and_colour(
    images: torch.Tensor,
    digits: torch.Tensor,
    seed: int = 0,
    angles: Sequence[float] = ANGLES,
    correlations: Sequence[float] = CORRELATIONS,
) -> ColouredDigits:
    """Deal grey (N, H, H) images in [0, 1] at random into one environment per angle."""
    generator = torch.Generator().manual_seed(seed)
    shares = torch.randperm(len(images), generator=generator).tensor_split(len(angles))
    parts = []
    for index, (rows, angle, agreement) in enumerate(
        zip(shares, angles, correlations, strict=True)
    ):
        labels = (digits[rows] >= 5).long()
        agrees = torch.rand(len(rows), generator=generator) < agreement
        colours = torch.where(agrees, labels, 1 - labels)
        coloured = torch.zeros(len(rows), 3, *images.shape[1:])
        coloured[torch.arange(len(rows)), colours] = rotate(images[rows].float(), angle)
        parts.append((coloured, labels, colours, torch.full_like(labels, index)))
    return ColouredDigits(*(torch.cat(field) for field in zip(*parts, strict=True)))


def small_digits() -> tuple[torch.Tensor, torch.Tensor]:
    """Return the 1,797 handwritten 8 x 8 digits that scikit-learn ships, and their values."""
    from sklearn.datasets import load_digits

    bundle = load_digits()
    return torch.from_numpy(bundle.images).float() / 16, torch.from_numpy(bundle.target)
