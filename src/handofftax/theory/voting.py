"""Section 5: what several samples of one step buy.

`law` is a `Law`, or a bare probability of failure for samples that are independent.
"""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values
from handofftax.theory.laws import Law, as_law


def _mean_probability(law: Law | ArrayLike, function: Callable[[Floats], ArrayLike]) -> Values:
    return check.plain(np.clip(as_law(law).expect(function), 0.0, 1.0))


def vote_failure(law: Law | ArrayLike, votes: ArrayLike) -> Values:
    """Theorem 5 (Equations 15 and 16): `E = ∫ P[Bin(N, 1 - p) ≤ (N - 1)/2] dμ(p)`, for odd N.

    It tends to the law's `shared_failure`. Wrong answers are taken to agree, which is the worst case.
    """
    from scipy import special

    majority = (check.odd("votes", votes)[..., None] + 1) / 2
    return _mean_probability(law, lambda rates: special.betainc(majority, majority, rates))


def selector_failure(law: Law | ArrayLike, samples: ArrayLike, recall: ArrayLike = 1.0) -> Values:
    """Theorem 5: `1 - r·(1 - ∫ p^N dμ(p))`, when a right sample, if there is one, is picked with recall r."""
    counts, r = check.count("samples", samples)[..., None], check.probability("recall", recall)
    return check.plain((1 - r) + r * _mean_probability(law, lambda rates: rates**counts))


def selector_floor(law: Law | ArrayLike, recall: ArrayLike = 1.0) -> Values:
    """Theorem 5: `(1 - r) + r·μ(p = 1)`, the selector's limit. Under a common shock, `(1 - r) + rρε`."""
    r = check.probability("recall", recall)
    return check.plain((1 - r) + r * as_law(law).certain_failure)


def floor_bound(failure: ArrayLike, correlation: ArrayLike) -> Values:
    """Corollary 3 (Equation 17): under any law with ε < ½, `F ≤ ρε(1 - ε) / (ρε(1 - ε) + (½ - ε)²)`."""
    eps = _better_than_even("failure", failure)
    variance = check.probability("correlation", correlation) * eps * (1 - eps)
    return check.plain(variance / (variance + (0.5 - eps) ** 2))


def floor_bound_is_tight(failure: ArrayLike, correlation: ArrayLike) -> Values:
    """Corollary 3: some law approaches the bound when `ρ ≤ (½ - ε)/(1 - ε)`."""
    eps = _better_than_even("failure", failure)
    return check.plain(check.probability("correlation", correlation) <= (0.5 - eps) / (1 - eps))


def voting_wins(law: Law | ArrayLike, thinking_floor: ArrayLike) -> Values:
    """Theorem 6: whether `F < ε∞`, so that every large vote beats one call with the same total budget."""
    return check.plain(as_law(law).shared_failure < check.probability("thinking_floor", thinking_floor))


def threshold_correlation(failure: ArrayLike, thinking_floor: ArrayLike) -> Values:
    """Theorem 6 under a common shock: voting wins below `ρ* = ε∞/ε_b`, and thinking above it."""
    eps, floor = _better_than_even("failure", failure), check.probability("thinking_floor", thinking_floor)
    check.positive("failure", eps)
    check.require("thinking_floor", floor, floor <= eps, "at most failure")
    return check.plain(floor / eps)


def vote_advantage(
    law: Law | ArrayLike, votes: ArrayLike, *, thinking: Callable[[Floats], ArrayLike], budget: ArrayLike
) -> Values:
    """Theorem 6 at a finite N: `ε(N·b) - E_vote(N)`, above 0 where the vote beats one long call.

    `law` is that of one sample at `budget`, and `thinking` gives the failure at any budget.
    """
    longer = thinking(check.odd("votes", votes) * check.non_negative("budget", budget))
    return check.plain(check.probability("thinking", longer) - vote_failure(law, votes))


def _lost_race(rates: Floats, lead: ArrayLike) -> Floats:
    with np.errstate(divide="ignore"):
        return np.asarray(np.exp(-np.logaddexp(0.0, np.multiply(lead, np.log1p(-rates) - np.log(rates)))))


def ahead_by_failure(law: Law | ArrayLike, ahead_by: ArrayLike) -> Values:
    """First to be ahead by k (Meyerson et al.): `∫ 1/(1 + ((1 - p)/p)^k) dμ(p)`, against one wrong answer."""
    lead = check.count("ahead_by", ahead_by)[..., None]
    return _mean_probability(law, lambda rates: _lost_race(rates, lead))


def ahead_by_samples(law: Law | ArrayLike, ahead_by: ArrayLike) -> Values:
    """The samples that race takes on average: `k·(1 - 2·failure)/(1 - 2p)`, which is k² at p = ½."""
    lead = check.count("ahead_by", ahead_by)[..., None]

    def samples(rates: Floats) -> Floats:
        drift = 1 - 2 * rates
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(
                drift == 0, lead * np.asarray(lead, float), lead * np.tanh(lead * np.arctanh(drift)) / drift
            )

    return as_law(law).expect(samples)


def ahead_by_needed(failure: ArrayLike, depth: ArrayLike, target: ArrayLike) -> Values:
    """The least lead at which L steps all succeed with probability t, for independent samples.

    `k = ceil(ln(t^(-1/L) - 1) / ln(ε/(1 - ε)))`, and at least 1.
    """
    eps, goal = _better_than_even("failure", failure), check.target("target", target)
    with np.errstate(divide="ignore"):
        lead = np.log(np.expm1(-np.log(goal) / check.count("depth", depth))) / (np.log(eps) - np.log1p(-eps))
    return check.plain(np.maximum(1, np.ceil(lead * (1 - 1e-12))).astype(np.int64))


def _better_than_even(name: str, failure: ArrayLike) -> Floats:
    rates = check.probability(name, failure)
    check.require(name, rates, rates < 0.5, "below 0.5")
    return rates
