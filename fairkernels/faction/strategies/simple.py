"""The baselines that rank rows by one number: Random, Entropy, DDU and Decoupled."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from fairkernels.faction.candidates import Candidates
from fairkernels.faction.settings import check_number
from fairkernels.faction.strategies.base import RowwiseStrategy


@dataclass(frozen=True)
class Random(RowwiseStrategy):
    """Uniformly at random."""

    def terms(self, candidates: Candidates) -> Tensor:
        return torch.rand(len(candidates), dtype=torch.float64, generator=candidates.generator)


@dataclass(frozen=True)
class Entropy(RowwiseStrategy):
    """The highest predictive entropy."""

    def terms(self, candidates: Candidates) -> Tensor:
        return candidates.entropy()


@dataclass(frozen=True)
class DDU(RowwiseStrategy):
    """The lowest density under one Gaussian a class."""

    def terms(self, candidates: Candidates) -> Tensor:
        density = candidates.model.class_density
        return -candidates.map(lambda features, _: density.score(features).log_density)


@dataclass(frozen=True)
class Decoupled(RowwiseStrategy):
    """At random among the rows on which two groups' networks differ by more than `alpha`."""

    alpha: float = 0.4
    decoupled: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_number("alpha", self.alpha, most=1)

    def terms(self, candidates: Candidates) -> Tensor:
        probs = candidates.model.group_probs(candidates.rows).cpu()
        disputed = (probs.amax(1) - probs.amin(1)).amax(1) > self.alpha
        return disputed + Random().terms(candidates)
