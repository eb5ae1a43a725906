"""FACTION: fair active online learning, and the baselines that it is compared with."""

from fairkernels.faction.candidates import Candidates, RowScores
from fairkernels.faction.learner import Faction
from fairkernels.faction.methods import METHODS, Method, make_learner
from fairkernels.faction.models import MODELS
from fairkernels.faction.penalty import Penalty
from fairkernels.faction.strategies import RowwiseStrategy, Strategy
from fairkernels.faction.training import Training

__all__ = [
    "METHODS",
    "MODELS",
    "Candidates",
    "Faction",
    "Method",
    "Penalty",
    "RowScores",
    "RowwiseStrategy",
    "Strategy",
    "Training",
    "make_learner",
]
