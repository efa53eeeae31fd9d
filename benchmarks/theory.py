"""The best chunk of a million, and `plan` on a profile from a cold start: python -m benchmarks.theory"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from handofftax import theory

DEPTH = 1_000_000
REPEATS = 7
CURVES = (
    theory.Linear(0.002, 5e-6),
    theory.Knee(0.005, 8000, 1e-5),
    theory.Saturating(0.002, 0.2, 20_000),
    theory.Points([1000, 9000, 22_500, 40_500], [0.021, 0.066, 0.227, 0.682]),
)
PROFILE = {
    "curve": {"kind": "linear", "g0": 0.002, "slope": 5e-6},
    "base_tokens": 1000,
    "step_tokens": 400,
    "handoffs": [{"note_tokens": 300, "tax": 0.02}],
}


def median_seconds(work):
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def report(name, seconds, target, beside):
    print(f"{name:<44}{seconds:7.3f} s  {'within' if seconds < target else 'MISSES'} {target} s; {beside}")


def cold(*arguments):
    return median_seconds(
        partial(subprocess.run, [sys.executable, *arguments], check=True, capture_output=True)
    )


def main():
    for curve in CURVES:
        chain = theory.Chain(curve, base_tokens=1000, step_tokens=400, note_tokens=300, tax=0.02)
        seconds = median_seconds(partial(chain.best_chunk, DEPTH))
        one = median_seconds(lambda chain=chain: chain.curve(chain.loads(DEPTH, 5)).sum())
        beside = f"{seconds / one:.1f} times the cost of summing one chunk size step by step"
        report(f"Best of {DEPTH:,} chunks, {type(curve).__name__} curve", seconds, 1, beside)

    floor = cold("-c", "import numpy")
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile.json"
        profile.write_text(json.dumps(PROFILE))
        for depth in (100, DEPTH):
            seconds = cold(
                "-c",
                "from handofftax.cli import main; main()",
                "plan",
                str(profile),
                "--depth",
                str(depth),
            )
            report(
                f"Cold `plan` on a profile, depth {depth:,}",
                seconds,
                1.5,
                f"{seconds / floor:.1f} times importing numpy",
            )


if __name__ == "__main__":
    main()
