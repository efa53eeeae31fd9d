"""A profile carried over to other sizes, or given a tax that was not measured."""

from collections.abc import Sequence
from dataclasses import replace
from numbers import Real

import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.policy import DEFAULT_NOTE_TOKENS
from handofftax.inference.plan.goal import MAX_TOKENS
from handofftax.inference.profile import HandoffCost, Profile


def what_if(
    profile: Profile,
    *,
    base_tokens: float | None = None,
    step_tokens: float | None = None,
    tax: float | None = None,
    note_tokens: Sequence[int] | None = None,
) -> Profile:
    """A stated `tax` is paid at every handoff, for each of `note_tokens`, or else each known length."""
    caveats = []
    if base_tokens is not None or step_tokens is not None:
        base = profile.base_tokens if base_tokens is None else _amount("base_tokens", base_tokens, 0)
        step = profile.step_tokens if step_tokens is None else _amount("step_tokens", step_tokens, 1e-6)
        message = (
            f"This was measured at {profile.base_tokens:,.0f} base tokens and {profile.step_tokens:,.0f} a "
            f"step. The plan for {base:,.0f} and {step:,.0f} assumes that curve and tax carry over."
        )
        caveats.append(Caveat("resized", message))
        profile = _each(profile, base_tokens=base, step_tokens=step, recorded=None)
    if tax is not None:
        draws = np.full(profile.draws, _amount("tax", tax, -MAX_TOKENS))
        known = {handoff.note_tokens: handoff for handoff in profile.handoffs}
        stated = tuple(
            replace(known[size], tax=draws, note_loss=None, shape=None)
            if size in known
            else HandoffCost(note_tokens=size, note_tokens_produced=size, added_tokens=size, tax=draws)
            for size in sorted(set(note_tokens or known or (DEFAULT_NOTE_TOKENS,)))
        )
        caveats.append(Caveat("stated_tax", f"The tax of {tax:g} nats was stated, and is taken as exact."))
        profile = _each(profile, handoffs=stated)
    return profile if profile.method == "exact" else replace(profile, caveats=(*profile.caveats, *caveats))


def _each(profile: Profile, **changes: object) -> Profile:
    """Change the profile, and the one inside it that forecasts success where errors breed errors."""
    inner = profile.before_errors and _each(profile.before_errors, **changes)
    return replace(profile, before_errors=inner, **changes)  # type: ignore[arg-type]


def _amount(name: str, value: float, least: float) -> float:
    if not (isinstance(value, Real) and least <= value <= MAX_TOKENS):
        bound = "" if least < 0 else " above 0" if least else " of at least 0"
        raise BadInput(f"{name} must be a finite number{bound}, not {value!r}.")
    return float(value)
