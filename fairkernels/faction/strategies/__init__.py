"""Strategies that choose the rows to label: FACTION's two and the seven baselines."""

from fairkernels.faction.strategies.base import RowwiseStrategy, Strategy
from fairkernels.faction.strategies.fair_density import FairDensity, UncertainFairDensity
from fairkernels.faction.strategies.fal import FAL
from fairkernels.faction.strategies.fal_cur import FALCUR
from fairkernels.faction.strategies.qufur import QuFUR
from fairkernels.faction.strategies.simple import DDU, Decoupled, Entropy, Random

BUILT_IN: dict[str, type[Strategy]] = {
    kind.__name__: kind
    for kind in (
        *(UncertainFairDensity, FairDensity),
        *(Random, Entropy, DDU, QuFUR, FAL, FALCUR, Decoupled),
    )
}

__all__ = [
    "BUILT_IN",
    "DDU",
    "FAL",
    "FALCUR",
    "Decoupled",
    "Entropy",
    "FairDensity",
    "QuFUR",
    "Random",
    "RowwiseStrategy",
    "Strategy",
    "UncertainFairDensity",
]
