"""Split an object's state into a JSON tree and a table of tensors, and join them again.

JSON scalars and lists stand for themselves. Any other value is an object `{tag: content}`.
"""

import math
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fairkernels.storage.savable import Savable, kind_of, rebuild

_BIT_GENERATORS = {"PCG64": np.random.PCG64, "Philox": np.random.Philox}


def encode(root: Savable) -> tuple[Any, dict[str, Tensor]]:
    tensors: dict[str, Tensor] = {}

    def keep(tensor: Tensor, where: str) -> str:
        name = f"{len(tensors)}{where}"
        # A copy, because safetensors refuses strided tensors and tensors that share memory.
        tensors[name] = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        return name

    def walk(value: Any, where: str) -> Any:
        match value:
            case np.number() | np.bool_():
                return walk(value.item(), where)
            case float() if not math.isfinite(value):
                return {"float": repr(value)}
            case None | bool() | int() | float() | str():
                return value
            case list():
                return [walk(item, f"{where}.{index}") for index, item in enumerate(value)]
            case tuple():
                return {"tuple": walk(list(value), where)}
            case dict():
                pairs = value.items()
                return {"dict": [[walk(k, where), walk(v, f"{where}.{k}")] for k, v in pairs]}
            case Tensor():
                return {"tensor": keep(value, where)}
            case np.ndarray() if value.dtype.kind in "biuf":
                return {"array": keep(torch.from_numpy(value.copy()), where)}
            case np.ndarray() if value.dtype.kind in "OU":
                items = walk(value.ravel().tolist(), where)
                return {"items": [value.dtype.str, list(value.shape), items]}
            case torch.Generator() if value.device.type == "cpu":
                return {"torch_generator": keep(value.get_state(), where)}
            case np.random.Generator() if type(value.bit_generator) in _BIT_GENERATORS.values():
                return {"numpy_generator": walk(value.bit_generator.state, where)}
            case _ if hasattr(value, "_from_state"):
                return {"object": [kind_of(value), walk(value._state(), where)]}
        raise TypeError(f"cannot save state{where}: a {type(value).__name__} has no saved form")

    return walk(root, ""), tensors


def decode(tree: Any, tensors: dict[str, Tensor], parts: dict[str, Any]) -> Any:
    """Rebuild what `encode` split. Only the outermost object receives `parts`."""

    def walk(node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case list():
                return [walk(item) for item in node]
            case {"float": text}:
                return float(text)
            case {"tuple": items}:
                return tuple(walk(items))
            case {"dict": pairs}:
                return dict(walk(pairs))
            case {"tensor": name}:
                return tensors[name]
            case {"array": name}:
                return tensors[name].numpy()
            case {"items": [dtype, shape, items]}:
                return np.fromiter(walk(items), dtype, len(items)).reshape(shape)
            case {"torch_generator": name}:
                return torch.Generator().set_state(tensors[name])
            case {"numpy_generator": content}:
                state = walk(content)
                bits = _BIT_GENERATORS[state["bit_generator"]](0)
                bits.state = state
                return np.random.Generator(bits)
            case {"object": [kind, state]}:
                return rebuild(kind, walk(state), parts if node is tree else {})
        raise ValueError(f"the file holds a value of unknown type {list(node)}")

    return walk(tree)
