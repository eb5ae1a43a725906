"""Saving and loading without pickle, and atomic writes. Importing this does not import torch."""

from fairkernels.storage.atomic import atomic_write
from fairkernels.storage.savable import Savable, State, load

__all__ = ["Savable", "State", "atomic_write", "load"]
