"""Measure when an LLM agent should hand off, vote or think longer, and get a policy to run.

The public API is what `__all__` names here, in `handofftax.theory` and in `handofftax.integrations`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from handofftax.app.api.advise import advise
    from handofftax.app.api.export import export
    from handofftax.app.api.fit import fit
    from handofftax.app.api.measure import measure
    from handofftax.app.api.paper import paper
    from handofftax.app.api.plan import plan
    from handofftax.app.api.report import report
    from handofftax.app.api.run import run
    from handofftax.app.api.trial import trial
    from handofftax.app.api.tune import tune
    from handofftax.core.errors import BadInput, CannotFinish, HandoffTaxError
    from handofftax.core.estimates import Estimate
    from handofftax.core.policy import Policy
    from handofftax.inference.plan import Plan
    from handofftax.integrations import Compactor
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
    "BadInput": "core.errors",
    "CannotFinish": "core.errors",
    "Compactor": "integrations",
    "Episode": "tasks.base",
    "Estimate": "core.estimates",
    "HandoffTaxError": "core.errors",
    "Plan": "inference.plan",
    "Policy": "core.policy",
    "Step": "tasks.base",
}


def __getattr__(name: str) -> Any:
    if name == "theory":
        return importlib.import_module("handofftax.theory")
    if name not in __all__:
        raise AttributeError(f"module 'handofftax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"handofftax.{_HOMES.get(name, f'app.api.{name}')}"), name)


def __dir__() -> list[str]:
    return [*__all__, "theory"]
