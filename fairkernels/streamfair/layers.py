"""Stacks of common layers as plain data, so that a saved file can rebuild them without code."""

from typing import Any

import torch
from torch import Tensor, nn

_ARGUMENTS: dict[type[nn.Module], tuple[str, ...]] = {
    nn.Linear: ("in_features", "out_features"),
    nn.BatchNorm1d: ("num_features", "eps", "momentum", "affine", "track_running_stats"),
    nn.LayerNorm: ("normalized_shape", "eps", "elementwise_affine"),
    nn.Dropout: ("p",),
    nn.Flatten: ("start_dim", "end_dim"),
    nn.LeakyReLU: ("negative_slope", "inplace"),
    nn.GELU: ("approximate",),
    nn.ReLU: ("inplace",),
    nn.SiLU: ("inplace",),
    nn.Sigmoid: (),
    nn.Tanh: (),
    nn.Identity: (),
}
_BY_NAME = {kind.__name__: kind for kind in _ARGUMENTS}


def describe(module: nn.Module) -> list[Any] | None:
    """[layer name, arguments], or None for a module that takes more than that to rebuild."""
    kind = type(module)
    if module._forward_hooks or module._forward_pre_hooks:
        return None
    if kind is nn.Sequential:
        children = {name: child and describe(child) for name, child in module._modules.items()}
        return ["Sequential", children] if all(children.values()) else None
    if kind not in _ARGUMENTS:
        return None
    arguments = {name: getattr(module, name) for name in _ARGUMENTS[kind]}
    if kind in (nn.Linear, nn.LayerNorm):
        arguments["bias"] = module.bias is not None
    return [kind.__name__, arguments]


def rebuild(description: list[Any], weights: dict[str, Tensor]) -> nn.Module:
    with torch.device("meta"):
        module = _build(*description)
    module.load_state_dict(weights, assign=True)
    return module


def _build(name: str, arguments: dict[str, Any]) -> nn.Module:
    if name != "Sequential":
        return _BY_NAME[name](**arguments)
    stack = nn.Sequential()
    for child, description in arguments.items():
        stack.add_module(child, _build(*description))
    return stack
