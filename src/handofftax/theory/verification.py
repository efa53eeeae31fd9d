"""Verifiers: Equation 6, verified boundaries (Corollary 2) and where to place them (Proposition 3)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from handofftax.core.errors import BadInput
from handofftax.theory import _checks as check
from handofftax.theory._checks import Floats, Ints, Values
from handofftax.theory.chain import TIE, Chain
from handofftax.theory.crossover import MAX_DEPTH, least_depth
from handofftax.theory.curves import to_loss


def effective_recall(recall: ArrayLike, dependence: ArrayLike) -> Values:
    """Equation 6: `q_eff = q(1 - ρ_gv)`, ρ_gv being the chance that the verifier shares the failure."""
    return check.plain(
        check.probability("recall", recall) * (1 - check.probability("dependence", dependence))
    )


def verified_failure(
    failure: ArrayLike,
    recall: ArrayLike,
    *,
    dependence: ArrayLike = 0.0,
    retry_failure: ArrayLike | None = None,
) -> Values:
    """Equation 6: `T = e(1 - q_eff) + e·q_eff·e_r`. By default a retry is as good as a first attempt."""
    e, caught = check.probability("failure", failure), effective_recall(recall, dependence)
    retry = e if retry_failure is None else check.probability("retry_failure", retry_failure)
    return check.plain(e * (1 - caught * (1 - retry)))


def verifier_saving(failure: ArrayLike, recall: ArrayLike, *, dependence: ArrayLike = 0.0) -> Values:
    """Proposition 3: `ln(1 + q_eff·e)` nats saved at a step, when a retry is as good as a first attempt."""
    return check.plain(np.log1p(effective_recall(recall, dependence) * check.probability("failure", failure)))


class Placement(NamedTuple):
    steps: Ints
    """The steps that are verified, counted from 1 and in order."""
    saving: float
    """The loss that is saved, in nats."""


def place_verifiers(
    chain: Chain,
    depth: int,
    chunk: int | None = None,
    *,
    verifiers: int,
    recall: float,
    dependence: float = 0.0,
) -> Placement:
    """Proposition 3: verifiers save most on the steps that fail most. Ties go to later steps."""
    savings = verifier_saving(chain.curve.failure(chain.loads(depth, chunk)), recall, dependence=dependence)
    number = check.whole("verifiers", verifiers, least=0)
    check.require("verifiers", number, number <= len(savings), "at most depth")
    chosen = np.sort(np.argsort(savings, kind="stable")[len(savings) - number :])
    return Placement(chosen + 1, float(savings[chosen].sum()))


@dataclass(frozen=True)
class VerifiedChain:
    """Corollary 2: single-step agents, each step after the first being verified and retried once.

    `step_failure` is T of Equation 6 at a fresh agent's load, on what is left of the budget.
    The chain's overhead is not charged, since the note's tokens are already out of that budget.
    """

    chain: Chain
    step_failure: float

    def __post_init__(self) -> None:
        check.single("step_failure", check.probability("step_failure", self.step_failure))

    def loss(self, depth: ArrayLike) -> Values:
        """Corollary 2: `G = g(c0 + k) + (L - 1)(ℓ_v + h)`, where `ℓ_v = -ln(1 - T)`."""
        depths = check.count("depth", depth)
        return check.plain(
            self.chain.single_loss(1) + (depths - 1) * np.where(depths > 1, self._later_loss(), 0.0)
        )

    def eventually_wins(self) -> bool:
        """Theorem 1, with `g(∞) - ℓ_v` in place of a∞."""
        return self.chain.curve.limit > self._later_loss() * (1 + TIE)

    def first_win(self, *, max_depth: int = MAX_DEPTH) -> int | None:
        """The least depth at which it beats one agent, or None if there is none up to `max_depth`."""
        return least_depth(lambda at: self.loss(at) < self.chain.single_loss(at) * (1 - TIE), max_depth)

    def _later_loss(self) -> float:
        tax = self.chain.tax
        each = check.loss("tax", tax(np.asarray(1)) if callable(tax) else tax)
        return float(to_loss(self.step_failure) + each)


class BudgetSplit(NamedTuple):
    generation: float
    retry: float
    failure: float
    """The failure rate of a verified step."""
    unverified_failure: float
    """The failure rate of a step that spends the verifier's and the retry's tokens on its one attempt."""

    @property
    def pays(self) -> bool:
        """Corollary 2's condition, `ℓ_v ≤ g(c_f, b - o)`."""
        return self.failure <= self.unverified_failure


def split_budget(
    thinking: Callable[[Floats], ArrayLike],
    *,
    budget: float,
    note_budget: float = 0.0,
    verifier_budget: float,
    recall: float,
    dependence: float = 0.0,
) -> BudgetSplit:
    """Corollary 2: the best split of `b = o + b_g + o_v + b_r` between attempt and retry, to a thousandth.

    `thinking` gives the failure of a fresh agent's attempt, first or second, at any budget.
    """
    available = check.scalar("budget", budget) - check.scalar("note_budget", note_budget)
    left = available - check.scalar("verifier_budget", verifier_budget)
    if left < 0:
        raise BadInput(f"budget must cover note_budget and verifier_budget, and {budget:g} does not.")
    first = np.linspace(0.0, left, 1001)
    failures = verified_failure(
        thinking(first), recall, dependence=dependence, retry_failure=thinking(left - first)
    )
    best = int(np.argmin(failures))
    unverified = float(check.probability("thinking", thinking(np.asarray(available))))
    return BudgetSplit(float(first[best]), float(left - first[best]), float(failures[best]), unverified)
