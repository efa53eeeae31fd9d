"""A `Profile` and a `Goal` into a `Plan`: forecasts, costs, and the policy to run."""

from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.joint import forecast_policy, make_plan
from handofftax.inference.plan.results import Option, Plan

__all__ = ["Goal", "Option", "Plan", "forecast_policy", "make_plan"]
