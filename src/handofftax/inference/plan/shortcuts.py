"""Cheaper stand-ins for a profile, for searches whose result is then checked or needs only a few digits."""

from __future__ import annotations

from dataclasses import fields, is_dataclass, replace
from typing import Any

import numpy as np

from handofftax.inference.profile import Profile
from handofftax.theory.curves import Curve


def sketched(profile: Profile) -> Profile:
    """One draw as two equal ones. Long runs are then summed on a grid, which is quick and nearly exact."""
    if profile.draws > 1:
        return profile
    return replace(profile, difficulty_variance=np.repeat(profile.difficulty_variance, 2))


def thinned(profile: Profile, most: int) -> Profile:
    """At most so many of the draws, evenly spaced."""
    if profile.draws <= most:
        return profile
    kept = np.linspace(0, profile.draws - 1, most).round().astype(np.intp)

    def thin(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value[kept] if len(value) == profile.draws else value
        if isinstance(value, tuple):
            return tuple(map(thin, value))
        if is_dataclass(value) and not isinstance(value, type | Curve):
            drawn = (part.name for part in fields(value) if part.name != "knots")
            return replace(value, **{name: thin(getattr(value, name)) for name in drawn})
        return value

    fewer: Profile = thin(replace(profile, recorded=None))
    return fewer
