"""How long planning takes: from draws in process, and on a typed profile from a cold start.

python -m benchmarks.planning
"""

import json
import subprocess
import sys
import time
from dataclasses import replace
from tempfile import TemporaryDirectory

import handofftax
from handofftax.api.sources import from_study
from handofftax.planning import make_plan

DEPTHS = (50, 1000, 1_000_000)
TYPED = {
    "curve": {"kind": "linear", "g0": 0.002, "slope": 5e-6},
    "base_tokens": 1000,
    "step_tokens": 400,
    "handoffs": [{"note_tokens": 300, "tax": 0.02}],
}


def fastest(work, *arguments, **options):
    def seconds():
        start = time.perf_counter()
        work(*arguments, **options)
        return time.perf_counter() - start

    return min(seconds() for _ in range(3))


def main():
    print(f"{'Seconds, at depth':<44}", *(f"{depth:>9,}" for depth in DEPTHS))
    command = [sys.executable, "-c", "from handofftax.cli import main; main()", "plan", json.dumps(TYPED)]
    cold = [fastest(subprocess.check_output, [*command, "--depth", str(depth)]) for depth in DEPTHS]
    print(f"{'Typed profile, the command from cold':<44}", *(f"{seconds:9.2f}" for seconds in cold))
    for world in ("ledger", "flat"):
        with TemporaryDirectory() as folder:
            handofftax.measure("ledger", model=f"sim/{world}", study=folder, budget="2M")
            source = from_study(folder)
        for objective in ("success", "step-accuracy"):
            goals = [replace(source.goal, depth=depth, objective=objective) for depth in DEPTHS]
            name = f"sim/{world}, {source.profile.draws} draws, {objective}"
            print(f"{name:<44}", *(f"{fastest(make_plan, source.profile, goal):9.2f}" for goal in goals))


if __name__ == "__main__":
    main()
