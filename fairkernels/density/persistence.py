"""A density as a JSON-able description and a flat table of tensors.

Only what a fit is made from is kept. Forms and arithmetic are chosen again on loading, so a file
is tied to no device and to no version of the error estimates.
"""

import json
from dataclasses import asdict
from typing import Any

import torch
from torch import Tensor

from fairkernels.density.moments import Moments
from fairkernels.density.parameters import Parameters
from fairkernels.density.regularisation import Settings
from fairkernels.density.statistics import CellStatistics
from fairkernels.inputs.vocabulary import Vocabulary

Source = CellStatistics | Parameters
Description = dict[str, Any]


def split(settings: Settings, source: Source | None) -> tuple[Description, dict[str, Tensor]]:
    description: Description = {"settings": asdict(settings), "source": None}
    if source is None:
        return description, {}
    given = isinstance(source, Parameters)
    description |= {
        "source": "parameters" if given else "statistics",
        "classes": source.classes._state(),
        "groups": source.groups._state(),
        "columns": source.columns,
    }
    return description, (source if isinstance(source, Parameters) else source.moments).tensors()


def join(description: Description, tensors: dict[str, Tensor]) -> tuple[Settings, Source | None]:
    settings = Settings(**description["settings"])
    if description["source"] is None:
        return settings, None
    for name, tensor in tensors.items():
        if tensor.dtype != (torch.int64 if name == "counts" else torch.float64):
            raise TypeError(
                f"{name}: expected a density's state in the dtype it was saved in, got "
                f"{tensor.dtype}. Casting it loses the accuracy that scores depend on"
            )
    classes, groups = (Vocabulary._from_state(description[key]) for key in ("classes", "groups"))
    if description["source"] == "parameters":
        return settings, Parameters(classes, groups, description["columns"], **tensors)
    moments = Moments.from_tensors(tensors)
    return settings, CellStatistics(classes, groups, description["columns"], moments)


def as_bytes(description: Description) -> Tensor:
    """Tools that handle a `state_dict` expect every value in it to be a tensor."""
    return torch.tensor(list(json.dumps(description).encode()), dtype=torch.uint8)


def from_bytes(tensor: Tensor) -> Description:
    description: Description = json.loads(bytes(tensor.tolist()))
    return description
