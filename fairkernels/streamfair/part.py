"""What the stateful parts of StreamFair share."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from fairkernels.storage import Savable, State

Floats = NDArray[np.float64]
Ids = NDArray[np.int64]

MAX_GROUPS = 4096


class Part(Savable):
    """An object whose attributes are its whole state."""

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> Any:
        part = cls.__new__(cls)
        vars(part).update(state)
        return part


def grown(table: NDArray[Any], rows: int, fill: float = 0) -> NDArray[Any]:
    """`table` with at least `rows` rows, since intersections may appear at any time."""
    if len(table) >= rows:
        return table
    extra = np.full((rows - len(table), *table.shape[1:]), fill, table.dtype)
    return np.concatenate([table, extra])
