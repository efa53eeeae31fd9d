"""Measure when an LLM agent should hand off, vote or think longer, and get a policy to run.

The public API is what `__all__` names here, in `handofftax.theory` and in `handofftax.integrations`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handofftax.api.advise import advise
    from handofftax.api.export import export
    from handofftax.api.fit import fit
    from handofftax.api.measure import measure
    from handofftax.api.paper import paper
    from handofftax.api.plan import plan
    from handofftax.api.report import report
    from handofftax.api.run import run
    from handofftax.api.trial import trial
    from handofftax.api.tune import tune
    from handofftax.errors import BadInput, CannotFinish, HandoffTaxError
    from handofftax.integrations import Compactor
    from handofftax.planning import Plan
    from handofftax.policy import Policy
    from handofftax.records import Estimate
    from handofftax.tasks.base import Episode, Step

__all__ = [
    "BadInput",
    "CannotFinish",
    "Compactor",
    "Episode",
    "Estimate",
    "HandoffTaxError",
    "Plan",
    "Policy",
    "Step",
    "advise",
    "export",
    "fit",
    "measure",
    "paper",
    "plan",
    "report",
    "run",
    "trial",
    "tune",
]

# Each name is imported when it is first used, so that `--help` and the Compactor load no numpy.
_HOMES = {
    "BadInput": "errors",
    "CannotFinish": "errors",
    "Compactor": "integrations",
    "Episode": "tasks.base",
    "Estimate": "records",
    "HandoffTaxError": "errors",
    "Plan": "planning",
    "Policy": "policy",
    "Step": "tasks.base",
}


def __getattr__(name: str) -> Any:
    if name == "theory":
        return importlib.import_module("handofftax.theory")
    if name not in __all__:
        raise AttributeError(f"module 'handofftax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"handofftax.{_HOMES.get(name, f'api.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "theory"]
