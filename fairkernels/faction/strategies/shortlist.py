"""Drawing uncertain rows, in a way that a pool can go through in pieces."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor

from fairkernels.faction.strategies.base import highest

_LEAST_ENTROPY = 1e-30


def lots(entropy: Tensor, power: float, seed: int | Sequence[int], first_row: int = 0) -> Tensor:
    """The rows with the highest lots are a sample drawn in proportion to entropy ** `power`.

    The rows are numbered from `first_row`, so a pool gets the same lots however it is cut.
    """
    bits = np.random.PCG64(seed)
    bits.advance(first_row)
    uniform = torch.from_numpy(np.random.Generator(bits).random(len(entropy)))
    gumbel = -(-uniform.log()).log()
    return power * entropy.double().clamp(min=_LEAST_ENTROPY).log() + gumbel


def highest_distinct(
    values: Tensor, count: int, fingerprints_of: Callable[[Tensor], Tensor]
) -> tuple[Tensor, Tensor]:
    """The positions of the `count` highest values: of distinct rows, and of copies if need be."""
    for depth in (2 * count, len(values)):
        order = highest(values, depth)
        is_first = torch.zeros(len(order), dtype=torch.bool)
        is_first[np.unique(fingerprints_of(order).numpy(), return_index=True)[1]] = True
        distinct = order[is_first][:count]
        if len(distinct) == count or len(order) == len(values):
            break
    return distinct, order[~is_first][: count - len(distinct)]
