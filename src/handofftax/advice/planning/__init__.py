"""A `Profile` and a `Goal` into a `Plan`: forecasts, costs, and the policy to run."""

from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import forecast_policy, make_plan
from handofftax.advice.results import Option, Plan

__all__ = ["Goal", "Option", "Plan", "forecast_policy", "make_plan"]
