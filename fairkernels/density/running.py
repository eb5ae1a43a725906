"""Selection for rows that arrive one at a time, from running statistics."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np
import torch

from fairkernels.density.walk import check_walk, uniforms
from fairkernels.density.weighting import (
    NO_SPREAD,
    check_weighting,
    score_terms,
    unscorable_row,
    usable_scores,
)
from fairkernels.storage import Savable, State

if TYPE_CHECKING:
    from fairkernels.density.model import Domain, Scores

Point = tuple[float, float]


class RunningSelector(Savable):
    """Decides on each row as it arrives, with the weight it has among all rows so far.

    The options are those of ``select``. Memory does not grow with the rows: in the log domain the
    score is linear in the two terms, so its extremes lie on their convex hull, however the
    spreads change, and the hull is all that is kept.
    """

    def __init__(
        self, *, seed: int = 0, gap_weight: float = 1.0, alpha: float = 1.0, domain: Domain = "log"
    ) -> None:
        check_walk(0, seed, alpha)
        check_weighting(gap_weight, domain)
        self.seed, self.gap_weight, self.alpha, self.domain = seed, gap_weight, alpha, domain
        self.num_rows = 0
        self._means = [0.0, 0.0]
        self._scatters = [0.0, 0.0]
        self._extremes: list[Point] = []

    def offer(self, scores: Scores) -> torch.Tensor:
        """For each row in turn, whether to ask for its label."""
        first = self.num_rows
        weights = self.observe(scores).numpy()
        draws = uniforms(self.seed, np.arange(first, self.num_rows, dtype=np.int64))
        return torch.from_numpy(draws <= self.alpha * weights)

    def observe(self, scores: Scores) -> torch.Tensor:
        """Take in each row in turn and give its weight. A batch with a bad row changes nothing."""
        log_density, gap = score_terms(scores)
        usable = usable_scores(log_density, gap, self.domain)
        if not usable.all():
            raise unscorable_row(self.num_rows + int(usable.argmin()))
        points = zip(log_density.tolist(), gap.tolist(), strict=True)
        return torch.tensor([self._weigh(point) for point in points], dtype=torch.float64)

    def _weigh(self, point: Point) -> float:
        self.num_rows += 1
        points = [point, *self._extremes]
        if self.domain == "log":
            scores, floor = self._standardised(points), NO_SPREAD
            self._extremes = _convex_hull(points)
        else:
            scores, floor = self._density_scores(points), 0.0
            self._extremes = [points[scores.index(end(scores))] for end in (min, max)]
        extent = max(scores) - min(scores)
        return (max(scores) - scores[0]) / extent if extent > floor else 1.0

    def _standardised(self, points: list[Point]) -> list[float]:
        """The points' scores, once the first has joined the running moments."""
        factors = []
        for term, value in enumerate(points[0]):
            step = value - self._means[term]
            self._means[term] += step / self.num_rows
            self._scatters[term] += step * (value - self._means[term])
            scatter = self._scatters[term]
            factors.append(math.sqrt(self.num_rows / scatter) if scatter > 0 else 0.0)
        return [x * factors[0] - y * self.gap_weight * factors[1] for x, y in points]

    def _density_scores(self, points: list[Point]) -> list[float]:
        shift = math.log(self.gap_weight) if self.gap_weight else -math.inf
        scale = max(max(x, y + shift) for x, y in points)
        return [math.exp(x - scale) - math.exp(y + shift - scale) for x, y in points]

    def _state(self) -> State:
        return dict(vars(self))

    @classmethod
    def _from_state(cls, state: State) -> RunningSelector:
        selector = cls()
        vars(selector).update({name: state[name] for name in vars(selector)})
        return selector


def _convex_hull(points: list[Point]) -> list[Point]:
    """The hull's corners, by Andrew's monotone chain."""
    ordered = sorted(set(points))
    corners: list[Point] = []
    for sweep in (ordered, ordered[::-1]):
        chain: list[Point] = []
        for x, y in sweep:
            while len(chain) > 1:
                (x0, y0), (x1, y1) = chain[-2:]
                if (x1 - x0) * (y - y0) > (y1 - y0) * (x - x0):
                    break
                chain.pop()
            chain.append((x, y))
        corners += chain[:-1]
    return corners or ordered
