"""Worlds whose truth is known, played as a model. They prove the method, and are never a result."""

from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.luck import difficulty, luck
from handofftax.models.simulator.redundant import open_simulator
from handofftax.models.simulator.simulator import Simulator
from handofftax.models.simulator.world import Sizes, World

__all__ = ["WORLDS", "Simulator", "Sizes", "World", "difficulty", "luck", "open_simulator"]
