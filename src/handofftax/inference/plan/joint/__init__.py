"""One planner over chunk, note, batch, votes, thinking and verifier. It considers only what was measured."""

from handofftax.inference.plan.joint.plan import forecast_policy, make_plan
from handofftax.inference.plan.joint.uncalibrated import PROBES_ONLY, profile_of_probes

__all__ = ["PROBES_ONLY", "forecast_policy", "make_plan", "profile_of_probes"]
