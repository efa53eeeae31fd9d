"""A `Profile` and a `Goal` into a `Plan`: forecasts, costs, and the policy to run."""

from handofftax.planning.goal import Goal
from handofftax.planning.joint import forecast_policy, make_plan
from handofftax.planning.results import Option, Plan

__all__ = ["Goal", "Option", "Plan", "forecast_policy", "make_plan"]
