"""Fit one Gaussian for each (class, group) cell, score a pool under them, and select from it."""

from fairkernels.density.model import GroupDensity, Scores
from fairkernels.density.statistics import CellStatistics

__all__ = ["CellStatistics", "GroupDensity", "Scores"]
