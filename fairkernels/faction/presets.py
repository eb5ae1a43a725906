"""The default and the published method, each as a way to choose rows and a fairness term."""

from typing import NamedTuple

from fairkernels.faction.penalty import Penalty
from fairkernels.faction.strategies import FairDensity, Strategy, UncertainFairDensity


class Preset(NamedTuple):
    strategy: Strategy
    penalty: Penalty
    mlp_density_units: int | None
    """How many of the MLP's features the density reads; None for all."""


PRESETS = {
    "default": Preset(UncertainFairDensity(), Penalty(), 64),
    "paper": Preset(FairDensity(), Penalty(mu=0.7, epsilon=0.1, on="labelled"), None),
}
