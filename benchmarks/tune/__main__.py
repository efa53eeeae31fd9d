"""`tune` on simulated agents whose truth is known."""

import argparse

from threadpoolctl import threadpool_limits

from benchmarks.tune import claims, regret, scores

PARTS = {
    "regret": regret.regret,
    "power": regret.power,
    "claims": claims.false_claims,
    "margin": claims.savings,
    "scores": scores.coverage,
    "saved": scores.runs_saved,
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("part", nargs="?", choices=PARTS, default="regret")
parser.add_argument("--seeds", type=int, default=20)
parser.add_argument("--first-seed", type=int, default=7000, help="Lower ones were used in development.")
parser.add_argument("--runs", type=int, nargs="+")
parser.add_argument("--agents", nargs="+", help="Only these.")
arguments = parser.parse_args()
seeds = range(arguments.first_seed, arguments.first_seed + arguments.seeds)
print("Simulated.")
with threadpool_limits(1):
    PARTS[arguments.part](seeds, arguments.runs, arguments.agents)
