"""Laws of the latent failure rate p. Given p, samples fail independently (Section 3.4)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Values


class Law(ABC):
    """μ. Its parameters may be arrays, such as posterior draws: every result then has their shape."""

    @abstractmethod
    def atoms(self) -> tuple[Floats, Floats]:
        """Rates and weights along the last axis: the law itself, or a quadrature rule for it."""

    def expect(self, function: Callable[[Floats], ArrayLike]) -> Values:
        """`∫ f(p) dμ(p)`. The function gets rates along a last axis, which is then summed."""
        rates, weights = self.atoms()
        return check.plain(np.sum(weights * np.asarray(function(rates)), axis=-1))

    @property
    def failure(self) -> Values:
        """ε, the failure of one sample."""
        return self.expect(lambda rates: rates)

    @property
    def correlation(self) -> Values:
        """`ρ = Var(p) / (ε(1 - ε))`, between two samples (Corollary 3); 0 if they never vary."""
        mean = np.asarray(self.failure)
        spread = mean * (1 - mean)
        variance = self.expect(lambda rates: (rates - mean[..., None]) ** 2)
        return check.plain(np.clip(variance / np.where(spread > 0, spread, np.inf), 0, 1))

    @property
    def shared_failure(self) -> Values:
        """`F = μ(p > ½) + μ(p = ½)/2`: the failure that no number of votes removes (Theorem 5)."""
        return self.expect(lambda rates: (1 + np.sign(rates - 0.5)) / 2)

    @property
    def certain_failure(self) -> Values:
        """`μ(p = 1)`: the failure that no selector removes."""
        return self.expect(lambda rates: rates == 1)


class Atoms(Law):
    """Any discrete law, such as the measured failure rates of many problems. Weights are equal by default."""

    def __init__(self, rates: ArrayLike, weights: ArrayLike | None = None) -> None:
        self._rates = np.atleast_1d(check.probability("rates", rates))
        size = self._rates.shape[-1]
        if not size:
            raise BadInput("rates must have at least one value.")
        self._weights = (
            np.full(size, 1 / size)
            if weights is None
            else np.atleast_1d(check.probability("weights", weights))
        )
        if self._weights.shape[-1] != size:
            raise BadInput(f"weights must have one value for each of the {size} rates.")
        total = self._weights.sum(axis=-1)
        check.require("the sum of weights", total, np.abs(total - 1) < 1e-9, "1")

    def atoms(self) -> tuple[Floats, Floats]:
        return self._rates, self._weights


class CommonShock(Atoms):
    """With probability ρ every sample copies one draw: `μ = ρε·δ₁ + ρ(1 - ε)·δ₀ + (1 - ρ)·δ_ε`."""

    def __init__(self, failure: ArrayLike, correlation: ArrayLike) -> None:
        eps, rho = _moments(failure, correlation)
        super().__init__(
            np.stack([np.ones_like(eps), np.zeros_like(eps), eps], axis=-1),
            np.stack([rho * eps, rho * (1 - eps), 1 - rho], axis=-1),
        )


class Distribution(Protocol):
    """What `Continuous` needs, which every frozen distribution of scipy.stats has."""

    def cdf(self, x: Floats, /) -> ArrayLike: ...
    def sf(self, x: Floats, /) -> ArrayLike: ...
    def ppf(self, q: Floats, /) -> ArrayLike: ...
    def isf(self, q: Floats, /) -> ArrayLike: ...


class Continuous(Atoms):
    """Any law on 0 to 1 that has a density, such as `scipy.stats.truncnorm(...)`."""

    def __init__(self, distribution: Distribution) -> None:
        ends = np.asarray(distribution.ppf(np.array([0.0, 1.0])))
        check.require(
            "distribution", ends, (ends > -1e-9) & (ends < 1 + 1e-9), "confined to rates from 0 to 1"
        )
        half = np.array([0.5])
        super().__init__(
            *_quadrature(distribution.ppf, distribution.isf, distribution.cdf(half), distribution.sf(half))
        )


class Beta(Atoms):
    """The beta law with this mean and correlation: difficulty that varies smoothly between problems.

    Building one costs about a millisecond a draw, so build it once. Results are good to about 1e-12.
    """

    def __init__(self, failure: ArrayLike, correlation: ArrayLike) -> None:
        from scipy import special

        eps, rho = (moment[..., None] for moment in _moments(failure, correlation))
        # At the edges the beta law tends to the common shock, which stands in for it there.
        edge = (eps == 0) | (eps == 1) | (rho < 1e-9) | (rho > 1 - 1e-9)
        mean, size = np.where(edge, 0.5, eps), 1 / np.where(edge, 0.5, rho) - 1
        a, b = mean * size, (1 - mean) * size
        rates, weights = _quadrature(
            lambda q: special.betaincinv(a, b, q),
            lambda q: special.betainccinv(a, b, q),
            special.betainc(a, b, 0.5),
            special.betaincc(a, b, 0.5),
        )
        shock_rates, shock_weights = CommonShock(eps[..., 0], rho[..., 0]).atoms()
        super().__init__(
            np.concatenate([rates, shock_rates], axis=-1),
            np.concatenate([weights * ~edge, shock_weights * edge], axis=-1),
        )


def as_law(law: Law | ArrayLike) -> Law:
    """A bare probability stands for samples that fail independently."""
    return law if isinstance(law, Law) else Atoms(check.probability("law", law)[..., None])


def _moments(failure: ArrayLike, correlation: ArrayLike) -> tuple[Floats, ...]:
    return tuple(
        np.broadcast_arrays(
            check.probability("failure", failure), check.probability("correlation", correlation)
        )
    )


def _quadrature(
    lower_quantile: Callable[[Floats], ArrayLike],
    upper_quantile: Callable[[Floats], ArrayLike],
    below: ArrayLike,
    above: ArrayLike,
) -> tuple[Floats, Floats]:
    """A tanh-sinh rule over the quantiles on each side of ½.

    Its nodes crowd at 0, ½ and 1, which is where a large vote or a skewed law changes fastest.
    """
    grid = np.linspace(-3.0, 3.0, 193)
    places = 1 / (1 + np.exp(-np.pi * np.sinh(grid)))
    shares = np.cosh(grid) * places * places[::-1]
    shares /= shares.sum()
    # The quantile functions give up, with NaN, only where the rate is too near 0 or 1 to represent.
    low = np.clip(np.nan_to_num(lower_quantile(np.multiply(below, places)), nan=0.0), 0, np.nextafter(0.5, 0))
    high = np.clip(
        np.nan_to_num(upper_quantile(np.multiply(above, places)), nan=1.0),
        np.nextafter(0.5, 1),
        np.nextafter(1, 0),
    )
    weights = np.concatenate([np.multiply(below, shares), np.multiply(above, shares)], axis=-1)
    return np.concatenate([low, high], axis=-1), weights
