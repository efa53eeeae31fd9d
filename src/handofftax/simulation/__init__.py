"""Worlds whose truth is known, played as a model. They prove the method, and are never a result."""

from handofftax.simulation.catalogue import WORLDS
from handofftax.simulation.luck import difficulty, luck
from handofftax.simulation.redundant import open_simulator
from handofftax.simulation.simulator import Simulator
from handofftax.simulation.world import Sizes, World

__all__ = ["WORLDS", "Simulator", "Sizes", "World", "difficulty", "luck", "open_simulator"]
