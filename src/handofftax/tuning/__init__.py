"""The policy for a user's own agent, from whole-run outcomes under policies assigned at random."""

from handofftax.tuning.advice import tuned_plan
from handofftax.tuning.confirm import stored_trials
from handofftax.tuning.results import TunedOption, TunedPlan
from handofftax.tuning.store import every_run, is_tuned

__all__ = ["TunedOption", "TunedPlan", "every_run", "is_tuned", "stored_trials", "tuned_plan"]
