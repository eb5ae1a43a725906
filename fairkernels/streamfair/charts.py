"""One-sided control charts, each over one series or an array of them. NaN skips a series."""

import math
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fairkernels.streamfair.part import Floats, Part, grown


class _Chart(Part):
    def __init__(self, reference: float, threshold: float) -> None:
        if not threshold > 0:
            raise ValueError(f"threshold: expected a value above 0, got {threshold}")
        self.reference = reference
        self.threshold = threshold
        self.reset()

    def reset(self) -> None:
        self.statistic: Floats = np.zeros(())

    def update(self, value: ArrayLike) -> NDArray[np.bool_]:
        """Whether each series passed the threshold. One that did starts again from 0."""
        excess = np.asarray(value, dtype=np.float64) - self.reference
        before = grown(self.statistic, len(excess)) if self.statistic.ndim else self.statistic
        after = np.where(np.isnan(excess), before, self._advance(before, excess))
        alarm = after > self.threshold
        self.statistic = np.where(alarm, 0.0, after)
        return alarm

    def _advance(self, statistic: Floats, excess: Floats) -> Any:
        raise NotImplementedError


class Cusum(_Chart):
    """Page's cumulative sum of `value - reference - slack`, floored at 0: for a slow rise."""

    def __init__(self, reference: float = 0.0, slack: float = 0.5, threshold: float = 5.0) -> None:
        super().__init__(reference, threshold)
        self.slack = slack

    def _advance(self, statistic: Floats, excess: Floats) -> Any:
        return np.maximum(statistic + excess - self.slack, 0.0)

    def calibrate(self, run_length: float) -> None:
        """Set the threshold for this many steps between alarms on standard normal noise."""
        # Siegmund's approximation, without its terms that vanish for long runs.
        scale = 2 * self.slack
        self.threshold = math.log1p(run_length * scale**2 / 2) / scale - 1.166


class Ewma(_Chart):
    """Roberts' moving average of `value - reference`: for a short burst."""

    def __init__(self, reference: float = 0.0, weight: float = 0.3, threshold: float = 1.0) -> None:
        if not 0 < weight <= 1:
            raise ValueError(f"weight: expected a value above 0 and at most 1, got {weight}")
        super().__init__(reference, threshold)
        self.weight = weight

    def _advance(self, statistic: Floats, excess: Floats) -> Any:
        return statistic + self.weight * (excess - statistic)

    def calibrate(self, run_length: float) -> None:
        """Set the threshold for at least this many steps between alarms on N(0, 1) noise."""
        spread = math.sqrt(self.weight / (2 - self.weight))
        self.threshold = -NormalDist().inv_cdf(1 / run_length) * spread
