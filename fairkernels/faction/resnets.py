"""torchvision's ResNets with spectral normalisation."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F


class SpectralConv2d(nn.Module):
    """A convolution whose weight matrix is scaled down to a spectral norm of at most `BOUND`.

    torch's own parametrisation cannot be pickled, and fixes the norm instead of bounding it.
    """

    direction: Tensor
    BOUND = 3.0

    def __init__(self, plain: nn.Conv2d) -> None:
        super().__init__()
        self.weight, self.stride = plain.weight, plain.stride
        self.register_buffer("direction", torch.randn(plain.out_channels))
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
        weight = self.weight * (self.BOUND / norm.clamp(min=self.BOUND))
        if images.shape[2:] == weight.shape[2:] == (1, 1):
            return F.linear(images.flatten(1), weight.flatten(1))[:, :, None, None]
        images = images.contiguous(memory_format=torch.channels_last)
        return F.conv2d(images, weight, stride=self.stride, padding=weight.shape[2] // 2)

    def _load_from_state_dict(self, state: dict[str, Tensor], prefix: str, *rest: Any) -> None:
        """A saved kernel may be whole where this one is cropped."""
        saved = state.get(prefix + "weight", self.weight)
        if saved.shape != self.weight.shape == (*saved.shape[:2], 1, 1):
            self.weight = nn.Parameter(self.weight.new_empty(saved.shape))
        super()._load_from_state_dict(state, prefix, *rest)


def spectral_resnet(name: str, shape: Sequence[int]) -> nn.Module:
    """An untrained "resnet18" or "wide_resnet50", without its last layer, for rows of `shape`."""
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
    crop_kernels(network, shape)
    for parent in list(network.modules()):
        for child_name, child in parent.named_children():
            if isinstance(child, nn.Conv2d):
                setattr(parent, child_name, SpectralConv2d(child))
    return network


@torch.no_grad()
def crop_kernels(network: nn.Module, shape: Sequence[int]) -> None:
    """Drops the weights that only ever meet padding, which changes no output.

    Small images shrink to one pixel on their way, and there only a kernel's centre counts.
    """

    def crop(layer: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        if inputs[0].shape[2:] == (1, 1):
            centre = layer.kernel_size[0] // 2
            layer.weight = nn.Parameter(layer.weight[:, :, centre, centre, None, None].clone())
            layer.kernel_size, layer.padding = (1, 1), (0, 0)

    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d)]
    hooks = [layer.register_forward_pre_hook(crop) for layer in layers]
    network.eval()(torch.zeros(1, *shape))
    for hook in hooks:
        hook.remove()
