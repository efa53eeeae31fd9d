"""The policy for a user's own agent, from whole-run outcomes under policies assigned at random."""

from handofftax.jobs.tune.advice import TunedOption, TunedPlan, tuned_plan
from handofftax.jobs.tune.confirm import stored_trials
from handofftax.jobs.tune.store import every_run, is_tuned

__all__ = ["TunedOption", "TunedPlan", "every_run", "is_tuned", "stored_trials", "tuned_plan"]
