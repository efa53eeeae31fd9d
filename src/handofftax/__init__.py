"""Measure when an LLM agent should hand off, vote or think longer, and get a policy to run.

The public API is what `__all__` names here, in `handofftax.theory` and in `handofftax.integrations`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from handofftax.core.display import Displayable as _Displayable

if TYPE_CHECKING:
    from handofftax.advice.evidence import Advice as Advice
    from handofftax.advice.planning import Plan as Plan
    from handofftax.advice.ranking import PlanRanking as PlanRanking
    from handofftax.api.advise import advise as advise
    from handofftax.api.export import Export as Export
    from handofftax.api.export import export as export
    from handofftax.api.fit import fit as fit
    from handofftax.api.paper import paper as paper
    from handofftax.api.plan import plan as plan
    from handofftax.api.report import Report as Report
    from handofftax.api.report import report as report
    from handofftax.api.run import run as run
    from handofftax.api.trial import trial as trial
    from handofftax.core.caveats import Caveat as Caveat
    from handofftax.core.errors import BadInput as BadInput
    from handofftax.core.errors import CannotFinish as CannotFinish
    from handofftax.core.errors import HandoffTaxError as HandoffTaxError
    from handofftax.core.estimates import Estimate as Estimate
    from handofftax.core.messages import Message as Message
    from handofftax.core.messages import Tool as Tool
    from handofftax.core.messages import ToolCall as ToolCall
    from handofftax.core.policy import Policy as Policy
    from handofftax.core.usage import Usage as Usage
    from handofftax.integrations import Compactor as Compactor
    from handofftax.measuring.results import DryRun as DryRun
    from handofftax.measuring.results import Measurement as Measurement
    from handofftax.measuring.results import RunResult as RunResult
    from handofftax.measuring.results import TrialResult as TrialResult
    from handofftax.paper.predictions.results import PredictionResult as PredictionResult
    from handofftax.paper.results import Reproduction as Reproduction
    from handofftax.routes.agent.measure import tune as tune
    from handofftax.routes.steps.evidence import TunedAdvice as TunedAdvice
    from handofftax.routes.steps.measure import measure as measure
    from handofftax.routes.tables.results import FitResult as FitResult
    from handofftax.routes.tables.results import TranscriptAdvice as TranscriptAdvice
    from handofftax.tasks.base import Episode as Episode
    from handofftax.tasks.base import Step as Step

# Each name is imported when it is first used, so that `--help` and the Compactor load no numpy.
_HOMES = {
    "api.export": ["Export"],
    "advice.evidence": ["Advice"],
    "api.report": ["Report"],
    "routes.steps.evidence": ["TunedAdvice"],
    "paper.predictions.results": ["PredictionResult"],
    "paper.results": ["Reproduction"],
    "core.caveats": ["Caveat"],
    "core.errors": ["BadInput", "CannotFinish", "HandoffTaxError"],
    "core.estimates": ["Estimate"],
    "core.messages": ["Message", "Tool", "ToolCall"],
    "core.policy": ["Policy"],
    "core.usage": ["Usage"],
    "advice.planning": ["Plan"],
    "advice.ranking": ["PlanRanking"],
    "integrations": ["Compactor"],
    "routes.tables.results": ["FitResult", "TranscriptAdvice"],
    "measuring.results": ["DryRun", "Measurement", "RunResult", "TrialResult"],
    "tasks.base": ["Episode", "Step"],
}
_COMMANDS = ("advise", "export", "fit", "measure", "paper", "plan", "report", "run", "trial", "tune")
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_HOME_OF |= {name: f"api.{name}" for name in _COMMANDS}
_HOME_OF |= {"measure": "routes.steps.measure", "tune": "routes.agent.measure"}

if not TYPE_CHECKING:  # Type checkers cannot read it, and take the imports above as the exports.
    __all__ = sorted(_HOME_OF)


def __getattr__(name: str) -> Any:
    if name == "theory":
        return importlib.import_module("handofftax.theory")
    if name not in _HOME_OF:
        raise AttributeError(f"module 'handofftax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"handofftax.{_HOME_OF[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOME_OF, "theory"]


def _render(result: Any, medium: Any) -> object:
    from handofftax.report.display import render

    return render(result, medium)


# Results come from every room, and no room may import `app`, which has their words. They are joined here.
_Displayable._render = _render
