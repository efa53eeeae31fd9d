"""Graded calls into a `Profile`."""

from __future__ import annotations

from typing import TYPE_CHECKING, Literal

from handofftax.core.errors import BadInput

if TYPE_CHECKING:
    from handofftax.inference.observations import Observations
    from handofftax.inference.profile import Profile

Method = Literal["posterior", "paper"]


def estimate(observations: Observations, *, method: Method = "posterior", seed: int = 0) -> Profile:
    """Estimate curve and tax: by one likelihood over every call, or by Section 10 of the paper."""
    if method == "posterior":
        from handofftax.inference.estimate import posterior

        return posterior.estimate(observations, seed=seed)
    if method == "paper":
        from handofftax.inference.estimate import bootstrap

        return bootstrap.estimate(observations, seed=seed)
    raise BadInput(f"method must be 'posterior' or 'paper', not {method!r}.")
