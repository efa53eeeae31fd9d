"""A policy applied to a running agent: `Compactor` for a plain list, and one module per framework."""

from handofftax.integrations.compactor import Compactor
from handofftax.integrations.policies import PolicyWarning, load_policy

__all__ = ["Compactor", "PolicyWarning", "load_policy"]
