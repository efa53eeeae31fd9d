"""Forecast savings against the true ones, in points, on worlds that keep our assumptions or break one.

    python -m benchmarks.transcripts.savings

The error is against the same runs played under each threshold. An interval covers if it holds the saving of
many more runs like them.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import handofftax
from benchmarks.transcripts.worlds import BROKEN, WORLDS, true_savings, write

THRESHOLDS = (80_000, 96_000, 112_000, 128_000, 160_000)
_MANY_RUNS = 600


def errors_and_covers(world, seed, overall):
    with tempfile.TemporaryDirectory() as folder:
        rows = handofftax.fit(write(world, seed, Path(folder)), thresholds=THRESHOLDS).thresholds
    for row, own, truth in zip(rows, true_savings(world, seed, THRESHOLDS), overall, strict=False):
        if not row.too_low:
            yield 100 * (row.saving - own), row.saving_low <= truth <= row.saving_high


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--world", choices=WORLDS | BROKEN, action="append")
    options = parser.parse_args()
    seeds = range(options.seeds)
    print("| World | Bias | Mean error | Worst | Within 3 | Covered |\n" + "|---" * 6 + "|")
    for name in options.world or WORLDS | BROKEN:
        world = (WORLDS | BROKEN)[name]
        overall = true_savings(world, "many", THRESHOLDS, _MANY_RUNS)
        error, covered = np.array(
            [row for seed in seeds for row in errors_and_covers(world, seed, overall)]
        ).T
        size = np.abs(error)
        print(
            f"| {name} | {error.mean():+.1f} | {size.mean():.1f} | {size.max():.1f} | "
            f"{(size <= 3).mean():.0%} | {covered.mean():.0%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
