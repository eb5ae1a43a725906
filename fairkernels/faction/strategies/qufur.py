"""QuFUR (Chen, Luo, Ma and Zhang, 2021), reconstructed for batches."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as F

from fairkernels.faction.candidates import Candidates
from fairkernels.faction.settings import check_number
from fairkernels.faction.strategies.base import Strategy, highest

BLOCK = 512
MOST_PASSES = 4


class Leverage:
    """D = z' M^-1 z for unit-length z, where M = I + the sum of z z' over the rows added."""

    def __init__(self, features: Tensor) -> None:
        unit = F.normalize(features.double())
        moments = torch.eye(unit.shape[1], dtype=unit.dtype).addmm_(unit.T, unit)
        self.inverse = torch.cholesky_inverse(torch.linalg.cholesky(moments)).float()

    def __call__(self, features: Tensor) -> Tensor:
        unit = F.normalize(features)
        return ((unit @ self.inverse) * unit).sum(1)

    def add(self, row: Tensor) -> Tensor:
        """Adds one row. Any other unit row's D falls by its squared product with the result."""
        unit = F.normalize(row, dim=0)
        direction = self.inverse @ unit
        direction /= (1 + unit @ direction).sqrt()
        self.inverse.addr_(direction, direction, alpha=-1)
        return direction


@dataclass(frozen=True)
class QuFUR(Strategy):
    """Scans the rows in random order and asks for each with probability min(1, alpha * D)."""

    alpha: float = 1.0

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha)

    def select(self, candidates: Candidates, n: int) -> Tensor:
        leverage = Leverage(candidates.model.labelled_features.cpu())
        picks: list[int] = []
        # Each row's D when it was last scanned, and -1 once it is picked.
        latest = torch.zeros(len(candidates))
        for _ in range(MOST_PASSES):
            order = candidates.shuffled()
            for block in order[latest[order] >= 0].split(BLOCK):
                features = F.normalize(candidates[block].features())
                uncertainty = leverage(features)
                draws = torch.rand(len(block), generator=candidates.generator)
                latest[block], start = uncertainty, 0
                while len(hits := (draws < self.alpha * uncertainty)[start:].nonzero()):
                    row = start + int(hits[0])
                    picks.append(int(block[row]))
                    if len(picks) == n:
                        return torch.tensor(picks)
                    uncertainty -= (features @ leverage.add(features[row])).square()
                    latest[block[row]], start = -1, row + 1
        return torch.cat([torch.tensor(picks, dtype=torch.int64), highest(latest, n - len(picks))])
