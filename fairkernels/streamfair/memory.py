"""The rows that StreamFair keeps: labelled ones to train on, held-out ones, and unlabelled ones."""

import math
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from fairkernels.streamfair.part import Ids, Part
from fairkernels.streamfair.reservoir import Reservoir
from fairkernels.streamfair.settings import Settings

TRAINING, HELD_OUT, UNLABELLED = range(3)
_ROLES = 3
_MAX_BYTES = 1 << 30
_KEPT_AFTER_DRIFT = 1 / 16


class Sample(NamedTuple):
    """Rows as the frozen model saw them. A label of -1 is unknown; the weights average 1."""

    features: Tensor
    logits: Tensor
    labels: Tensor
    groups: Tensor
    weights: Tensor
    num_groups: int


class Memory(Part):
    """One reservoir for each intersection and role. A row's role is drawn once, on arrival."""

    def __init__(self, settings: Settings, seed: int) -> None:
        self.holdout = settings.holdout
        self.keeps_unlabelled = settings.objective == "budgeted"
        self._random = np.random.default_rng(seed)
        self.reservoir = Reservoir(
            settings.capacity, settings.horizon, int(self._random.integers(2**63))
        )

    def add(
        self, features: Tensor, logits: Tensor, labels: Ids, groups: Ids, num_groups: int
    ) -> None:
        self.reservoir.check(len(labels), features=features, logits=logits, labels=labels)
        self._make_room(num_groups, features.shape[1])
        roles = np.where(labels < 0, UNLABELLED, self._random.random(len(labels)) < self.holdout)
        strata = groups * _ROLES + roles
        if not self.keeps_unlabelled:
            strata[labels < 0] = -1
        self.reservoir.add(strata, features=features, logits=logits, labels=labels)

    def _make_room(self, num_groups: int, width: int) -> None:
        fitting = _MAX_BYTES // (4 * _ROLES * max(num_groups, 16) * max(width, 1))
        if fitting < self.reservoir.capacity:
            # Shrinking copies the rows held, so it leaves room for further groups.
            limit = fitting * 3 // 4 if len(self.reservoir) else fitting
            self.reservoir.limit_capacity(max(limit, 1))

    @property
    def labelled(self) -> int:
        sizes = self.reservoir.sizes
        return int(sizes.sum() - sizes[UNLABELLED::_ROLES].sum())

    def forget(self, groups: list[Any]) -> None:
        """Keep only the latest rows of groups that have drifted, unless the sample is uniform."""
        if self.reservoir.horizon is None:
            return
        shares = {TRAINING: 1, HELD_OUT: self.holdout / (1 - self.holdout), UNLABELLED: 1}
        for group in set(groups):
            for role, share in shares.items():
                keep = math.ceil(self.reservoir.capacity * _KEPT_AFTER_DRIFT * share)
                self.reservoir.forget(group * _ROLES + role, keep)

    def sample(self, *roles: int) -> Sample:
        strata = np.arange(len(self.reservoir.sizes))
        rows = self.reservoir.sample(strata[np.isin(strata % _ROLES, roles)])
        del rows["arrival"]
        rows["groups"] //= _ROLES
        rows["weights"] /= rows["weights"].mean()
        return Sample(**rows, num_groups=-(-len(strata) // _ROLES))
