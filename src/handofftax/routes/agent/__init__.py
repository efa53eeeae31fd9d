"""The policy for a user's own agent, from whole-run outcomes under policies assigned at random."""

from handofftax.routes.agent.forecast import TunedOption, TunedPlan, tuned_plan
from handofftax.routes.agent.store import every_run, is_tuned
from handofftax.routes.agent.trial import stored_trials

__all__ = ["TunedOption", "TunedPlan", "every_run", "is_tuned", "stored_trials", "tuned_plan"]
