"""Measure when an LLM agent should hand off, vote or think longer, and get a policy to run.

The public API is what `__all__` names here, in `handofftax.theory` and in `handofftax.integrations`.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

from handofftax.core.display import Displayable as _Displayable

if TYPE_CHECKING:
    from handofftax.advice.ranking import PlanRanking as PlanRanking
    from handofftax.advice.results import Advice as Advice
    from handofftax.advice.trial_results import TrialResult as TrialResult
    from handofftax.api.advise import advise as advise
    from handofftax.api.advise import measure as measure
    from handofftax.api.advise import tune as tune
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
    from handofftax.measuring.results import Measurement as Measurement
    from handofftax.measuring.results import RunResult as RunResult
    from handofftax.reproduction.predictions.results import PredictionResult as PredictionResult
    from handofftax.reproduction.results import Reproduction as Reproduction
    from handofftax.routes.tables.results import FitResult as FitResult
    from handofftax.study.dry_run import DryRun as DryRun
    from handofftax.tasks.base import Episode as Episode
    from handofftax.tasks.base import Step as Step

# Each name is imported when it is first used, so that `--help` and the Compactor load no numpy.
_HOMES = {
    "api.export": ["Export"],
    "advice.results": ["Advice"],
    "advice.trial_results": ["TrialResult"],
    "study.dry_run": ["DryRun"],
    "api.report": ["Report"],
    "reproduction.predictions.results": ["PredictionResult"],
    "reproduction.results": ["Reproduction"],
    "core.caveats": ["Caveat"],
    "core.errors": ["BadInput", "CannotFinish", "HandoffTaxError"],
    "core.estimates": ["Estimate"],
    "core.messages": ["Message", "Tool", "ToolCall"],
    "core.policy": ["Policy"],
    "core.usage": ["Usage"],
    "advice.ranking": ["PlanRanking"],
    "integrations": ["Compactor"],
    "routes.tables.results": ["FitResult"],
    "measuring.results": ["Measurement", "RunResult"],
    "tasks.base": ["Episode", "Step"],
}
_COMMANDS = ("advise", "export", "fit", "measure", "paper", "plan", "report", "run", "trial", "tune")
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}
_HOME_OF |= {name: f"api.{name}" for name in _COMMANDS}
_HOME_OF |= {"measure": "api.advise", "tune": "api.advise"}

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
    from handofftax.reporting.display import render

    return render(result, medium)


# Most results are defined below `reporting`, which has their words, and may not import it. They are joined
# here.
_Displayable._render = _render
