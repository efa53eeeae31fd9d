"""How long planning from a study's draws takes.

python -m benchmarks.planning
"""

import time
from dataclasses import replace
from tempfile import TemporaryDirectory

import handofftax
from handofftax.advice.planning.joint import make_plan
from handofftax.options.shared import PlanOptions
from handofftax.routes import evidence_in
from handofftax.study.store import Study

DEPTHS = (50, 1000, 1_000_000)


def fastest(work, *arguments):
    def seconds():
        start = time.perf_counter()
        work(*arguments)
        return time.perf_counter() - start

    return min(seconds() for _ in range(3))


def main():
    print(f"{'Seconds, at depth':<44}", *(f"{depth:>9,}" for depth in DEPTHS))
    for world in ("ledger", "flat"):
        with TemporaryDirectory() as folder:
            handofftax.measure("ledger", model=f"sim/{world}", study=folder, budget="2M")
            with Study.open(folder) as study:
                source = evidence_in(study, PlanOptions()).curve
        for objective in ("success", "step-accuracy"):
            goals = [replace(source.goal, depth=depth, objective=objective) for depth in DEPTHS]
            name = f"sim/{world}, {source.profile.draws} draws, {objective}"
            print(f"{name:<44}", *(f"{fastest(make_plan, source.profile, goal):9.2f}" for goal in goals))


if __name__ == "__main__":
    main()
