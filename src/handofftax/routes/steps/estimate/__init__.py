"""Graded calls into a `Profile`."""

from typing import Literal

from handofftax.advice.profile import Profile
from handofftax.core.errors import require
from handofftax.study.observations import Observations

Method = Literal["posterior", "paper"]


def estimate(observations: Observations, *, method: Method = "posterior", seed: int = 0) -> Profile:
    """Estimate curve and tax: by one likelihood over every call, or by Section 10 of the paper."""
    from handofftax.routes.steps.estimate import bootstrap, posterior

    require(method in ("posterior", "paper"), "method", "'posterior' or 'paper'", method)
    return (bootstrap.estimate if method == "paper" else posterior.estimate)(observations, seed=seed)
