"""A study that has probes and no calibration. A million steps are never measured as one conversation."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec import structs

from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.inference.plan.designs import Designs
from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.results import CurvePoint, Option, Plan
from handofftax.inference.probes import Probe
from handofftax.inference.profile import CurveDraws, Profile

PROBES_ONLY = "probes"
"""The `method` of such a study's profile."""

_AT_BEST = "One agent was not measured. This takes its steps to fail no more often than the probed ones did."


def profile_of_probes(probes: Sequence[Probe], window: int | None) -> Profile:
    """A level curve at the failure that the largest probe saw, and no handoff."""
    probe = max(probes, key=lambda each: each.problems)
    loss = -np.log1p(-np.minimum(probe.rules[0].draws, 1 - 1e-9))
    least, most = probe.loads
    return Profile(
        curve=CurveDraws(np.array([least, most + 1.0]), np.column_stack([loss, loss])),
        base_tokens=probe.base_tokens,
        step_tokens=max(probe.step_tokens, 1.0),
        handoffs=(),
        difficulty_variance=np.zeros(len(loss)),
        scored_share=probe.scored_share,
        output_tokens=probe.rules[0].output_tokens,
        window=window,
        measured_loads=(float(least), float(most)),
        check=probe.check,
        method=PROBES_ONLY,
        probes=tuple(probes),
    )


def one_agent(profile: Profile, goal: Goal) -> Option:
    return structs.replace(Designs.single(profile, goal).options[0], approximate=_AT_BEST)


def bare_plan(profile: Profile, goal: Goal, spent: Spent, label: str) -> Plan:
    """What can be said before any probed design is considered."""
    single = one_agent(profile, goal)
    probe = max(profile.probes, key=lambda each: each.problems)
    message = (
        "This study has probes and no calibration, so only the designs that were probed are considered, and "
        "one agent's forecast is its best case. `measure` without --probe adds every chunk and note."
    )
    return Plan(
        verdict="undecided" if single.fits else "chain",
        choice=single,
        single=single,
        options=(single,),
        curve=(CurvePoint(sum(probe.loads) // 2, probe.rules[0].failure),),
        spent=spent,
        warnings=(Caveat("uncalibrated", message),),
        label=label,
        profile=profile,
        goal=goal,
    )
