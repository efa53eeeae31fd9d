"""Time and memory to estimate and plan, at the paper's 40,600 calls and at ten times as many.

python -m benchmarks.advice.speed
"""

from __future__ import annotations

import resource
import sys
import time

from benchmarks.advice.bulk import BulkStudy
from benchmarks.advice.cases import Case
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import make_plan
from handofftax.core.policy import Assignment, Policy
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.routes.steps.estimate import estimate
from handofftax.study.observations import Observations

CASE = Case("speed", WORLDS["ledger"], depth=100, note_tokens=(300, 100, 900))
CHUNKS = (1, 2, 3, 5, 8, 12, 20, 35, 100)


def calls(count: int) -> Observations:
    """At least so many, over nine chunk sizes and three note lengths."""
    study = BulkStudy(CASE, seed=0)
    policies = [Policy(chunk=chunk, note_tokens=note) for note in CASE.note_tokens for chunk in CHUNKS]
    while sum(map(len, study.steps + study.notes)) < count:
        study.run(
            [Assignment(episode=study.runs, depth=CASE.depth, policy=policies[study.runs % len(policies)])]
        )
    return study.observations()


def main() -> None:
    print(f"{'calls':>8}{'estimate':>10}{'plan':>8}{'both':>8}{'CPU':>8}{'peak':>9}")
    totals = []
    for count in (40_600, 406_000):
        observations = calls(count)
        start, cpu = time.perf_counter(), time.process_time()
        profile = estimate(observations)
        estimated = time.perf_counter() - start
        make_plan(profile, Goal(depth=CASE.depth))
        totals.append(time.perf_counter() - start)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3)
        print(
            f"{len(observations.steps) + len(observations.notes):8,}{estimated:9.2f}s"
            f"{totals[-1] - estimated:7.2f}s{totals[-1]:7.2f}s{time.process_time() - cpu:7.2f}s{peak:6.0f} MB"
        )
    print(f"Ten times the calls took {totals[1] / totals[0]:.1f} times as long.")


if __name__ == "__main__":
    main()
