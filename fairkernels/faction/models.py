"""The built-in networks, each an encoder whose output the density reads, and a head."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from fairkernels.inputs.limits import MAX_DIMENSIONS, check_limit

MODELS = ("mlp", "identity", "resnet18", "wide_resnet50")
HIDDEN_UNITS = 512
LEAST_TOTAL_VARIANCE = 8.0


class InputScaler(nn.Module):
    """Flattens rows, centres them and gives them one overall spread, whatever their units."""

    centre: Tensor
    gain: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("centre", torch.zeros(width))
        self.register_buffer("gain", torch.ones(width))

    def fit(self, rows: Tensor) -> None:
        rows = rows.flatten(1).double()
        spread = rows.std(0, correction=0)
        extent = rows.amax(0) - rows.amin(0)
        # Standardising a flag or a border pixel would blow up its rare values, so columns
        # with few values, or mostly one, are divided by their range instead.
        ordered = rows.sort(0).values
        few_values = (ordered.diff(dim=0) != 0).sum(0) < 2
        mostly_one = (rows == ordered[len(rows) // 2]).double().mean(0) > 0.75
        scale = torch.where(few_values | mostly_one, extent, spread)
        varies = extent > 0
        if varies.any():
            coarse = varies & (few_values | mostly_one)
            if coarse.any():
                scale = torch.where(coarse, scale.clamp(min=scale[coarse].median()), scale)
            scale = torch.where(varies, scale, extent[varies].median())
            total_variance = max(math.sqrt(len(scale)), LEAST_TOTAL_VARIANCE)
            self.gain.copy_(math.sqrt(total_variance) / (spread / scale).norm() / scale)
        self.centre.copy_(rows.mean(0))

    def forward(self, rows: Tensor) -> Tensor:
        return (rows.flatten(1) - self.centre) * self.gain


class SpectralConv2d(nn.Conv2d):
    """A convolution whose weight matrix is scaled down to a spectral norm of at most `BOUND`.

    torch's own parametrisation cannot be pickled, and fixes the norm instead of bounding it.
    """

    direction: Tensor
    BOUND = 3.0

    def __init__(self, plain: nn.Conv2d) -> None:
        shape = (plain.kernel_size, plain.stride, plain.padding)
        super().__init__(plain.in_channels, plain.out_channels, *shape, bias=False)  # type: ignore[arg-type]
        self.weight = plain.weight
        self.register_buffer("direction", torch.randn(self.out_channels))
        for _ in range(10):
            self._power_iteration()

    @torch.no_grad()
    def _power_iteration(self) -> None:
        matrix = self.weight.flatten(1)
        self.direction = F.normalize(matrix @ (self.direction @ matrix), dim=0)

    def forward(self, images: Tensor) -> Tensor:
        if self.training:
            self._power_iteration()
        norm = (self.direction @ self.weight.flatten(1)).norm()
        # Scaling the output is the same as scaling the weights, and cheaper on small images.
        return super().forward(images) / (norm / self.BOUND).clamp(min=1)


def _spectral_resnet(name: str, shape: Sequence[int]) -> nn.Module:
    if len(shape) != 3:
        raise ValueError(
            f"x: {name} expects rows of shape (channels, height, width), got {tuple(shape)}"
        )
    try:
        from torchvision import models
    except ImportError as error:
        raise ImportError(f"{name} needs torchvision: pip install torchvision") from error
    network: nn.Module = models.resnet18() if name == "resnet18" else models.wide_resnet50_2()
    network.conv1 = nn.Conv2d(shape[0], 64, 7, stride=2, padding=3, bias=False)
    network.fc = nn.Identity()
    for parent in list(network.modules()):
        for child_name, child in parent.named_children():
            if isinstance(child, nn.Conv2d):
                setattr(parent, child_name, SpectralConv2d(child))
    return network


def build_encoder(name: str, shape: Sequence[int]) -> nn.Module:
    """A fresh built-in encoder for rows of `shape`."""
    if name == "identity":
        check_limit("x: columns", math.prod(shape), MAX_DIMENSIONS)
        return nn.Flatten()
    if name == "mlp":
        width = math.prod(shape)
        check_limit("x: values in a row", width, 16 * MAX_DIMENSIONS, "Use a convolutional model.")
        return nn.Sequential(InputScaler(width), nn.Linear(width, HIDDEN_UNITS))
    return _spectral_resnet(name, shape)


def build_head(model: str | None, width: int, num_classes: int) -> nn.Module:
    """A fresh head for `width` features of a built-in model, or of the user's (None)."""
    linear = nn.Linear(width, num_classes)
    if model == "mlp":
        return nn.Sequential(nn.ReLU(), linear)
    return nn.Sequential(InputScaler(width) if model == "identity" else nn.Flatten(), linear)
