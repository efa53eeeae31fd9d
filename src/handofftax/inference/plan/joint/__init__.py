"""One planner over chunk, note, batch, votes, thinking and verifier. It considers only what was measured."""

from handofftax.inference.plan.joint.plan import PROBES_ONLY, forecast_policy, make_plan, profile_of_probes

__all__ = ["PROBES_ONLY", "forecast_policy", "make_plan", "profile_of_probes"]
