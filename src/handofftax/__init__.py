"""Measure when an LLM agent should hand off, vote or think longer, and get a policy to run.

The public API is what `__all__` names here, in `handofftax.theory` and in `handofftax.integrations`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from handofftax.core.display import Displayable as _Displayable

if TYPE_CHECKING:
    from handofftax.app.api.advise import advise
    from handofftax.app.api.export import Export, export
    from handofftax.app.api.fit import fit
    from handofftax.app.api.measure import measure
    from handofftax.app.api.paper import paper
    from handofftax.app.api.plan import plan
    from handofftax.app.api.plan_results import Advice
    from handofftax.app.api.report import Report, report
    from handofftax.app.api.run import run
    from handofftax.app.api.trial import trial
    from handofftax.app.api.tune import tune
    from handofftax.app.api.tune_results import TunedAdvice
    from handofftax.app.paper.predictions.results import PredictionResult
    from handofftax.app.paper.results import Reproduction
    from handofftax.core.caveats import Caveat
    from handofftax.core.errors import BadInput, CannotFinish, HandoffTaxError
    from handofftax.core.estimates import Estimate
    from handofftax.core.messages import Message, Tool, ToolCall
    from handofftax.core.policy import Policy
    from handofftax.core.usage import Usage
    from handofftax.inference.plan import Plan
    from handofftax.inference.plan.comparison import PlanRanking
    from handofftax.integrations import Compactor
    from handofftax.jobs.fit.results import FitResult
    from handofftax.jobs.results import DryRun, Measurement, RunResult, TrialResult
    from handofftax.tasks.base import Episode, Step

__all__ = [
    "Advice",
    "BadInput",
    "CannotFinish",
    "Caveat",
    "Compactor",
    "DryRun",
    "Episode",
    "Estimate",
    "Export",
    "FitResult",
    "HandoffTaxError",
    "Measurement",
    "Message",
    "Plan",
    "PlanRanking",
    "Policy",
    "PredictionResult",
    "Report",
    "Reproduction",
    "RunResult",
    "Step",
    "Tool",
    "ToolCall",
    "TrialResult",
    "TunedAdvice",
    "Usage",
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
    "app.api.export": ["Export"],
    "app.api.plan_results": ["Advice"],
    "app.api.report": ["Report"],
    "app.api.tune_results": ["TunedAdvice"],
    "app.paper.predictions.results": ["PredictionResult"],
    "app.paper.results": ["Reproduction"],
    "core.caveats": ["Caveat"],
    "core.errors": ["BadInput", "CannotFinish", "HandoffTaxError"],
    "core.estimates": ["Estimate"],
    "core.messages": ["Message", "Tool", "ToolCall"],
    "core.policy": ["Policy"],
    "core.usage": ["Usage"],
    "inference.plan": ["Plan"],
    "inference.plan.comparison": ["PlanRanking"],
    "integrations": ["Compactor"],
    "jobs.fit.results": ["FitResult"],
    "jobs.results": ["DryRun", "Measurement", "RunResult", "TrialResult"],
    "tasks.base": ["Episode", "Step"],
}


def __getattr__(name: str) -> Any:
    if name == "theory":
        return importlib.import_module("handofftax.theory")
    if name not in __all__:
        raise AttributeError(f"module 'handofftax' has no attribute {name!r}")
    home = next((home for home, names in _HOMES.items() if name in names), f"app.api.{name}")
    return getattr(importlib.import_module(f"handofftax.{home}"), name)


def __dir__() -> list[str]:
    return [*__all__, "theory"]


def _render(result: Any, medium: Any) -> object:
    from handofftax.app.report.display import render

    return render(result, medium)


# Results come from every room, and no room may import `app`, which has their words. They are joined here.
_Displayable._render = _render
