"""What advice costs on a job of frontier size, at list prices and with a prefix cache.

python -m benchmarks.advice.frontier [SEEDS [FIRST_SEED]]
"""

from __future__ import annotations

import sys

import numpy as np

from benchmarks.advice import FIRST_SEED
from benchmarks.advice.bulk import RoughStudy
from benchmarks.advice.methods import bound_holds, plan_of, regret
from benchmarks.advice.rough import FRONTIER
from handofftax.routes.steps.calibrate import adaptive

BUDGET = 5000.0
NEAR = 2.0


def dollars(seed: int) -> tuple[float, ...]:
    """To a choice that stays within two points of the best, to a verdict, and until measuring stops.

    A plan is made after every round. What is never reached costs infinitely much. Then come the final
    choice's regret, in points, and whether a bound on it was given and held.
    """
    study, to_choice, to_verdict = RoughStudy(FRONTIER, seed), np.inf, np.inf
    for _ in study.rounds(adaptive.next_round, BUDGET):
        plan = plan_of(FRONTIER, study)
        to_choice = min(to_choice, study.charged) if regret(FRONTIER, plan.policy) <= NEAR else np.inf
        if plan.verdict == "chain":
            to_verdict = min(to_verdict, study.charged)
    held = bound_holds(FRONTIER, plan)
    return to_choice, to_verdict, study.charged, regret(FRONTIER, plan.policy), held is not None, bool(held)


def main(seeds: int = 20, first_seed: int = FIRST_SEED) -> None:
    found = np.array([dollars(seed) for seed in range(first_seed, first_seed + seeds)])
    print(f"{FRONTIER.name}, {seeds} seeds, a budget of ${BUDGET:,.0f} (simulated)")
    for name, column in zip(
        (f"A choice within {NEAR:g} points", "A verdict", "The end"), found.T[:3], strict=True
    ):
        low, middle, high = np.quantile(column, [0.25, 0.5, 0.75], method="inverted_cdf")
        print(f"{name:26} median ${middle:,.0f}, quartiles ${low:,.0f} and ${high:,.0f}")
    print(f"The final choice loses {found[:, 3].mean():.2f} points on average.")
    print(
        f"A bound on regret is given {found[:, 4].sum():.0f} times, and holds {found[:, 5].sum():.0f} times."
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
