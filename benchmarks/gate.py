"""How often `trial --gate` fails on an unchanged model, and on one that is 10 points worse. All simulated."""

import argparse
import math
import tempfile
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np

import handofftax
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.theory import Flat
from tests.models.server import ChatServer
from tests.routes.records.invoices import PRICES, SHORT_RULES, Clerk, write_invoices

GATES = 3
"""On each study, of each model."""
DEPTH, SLIPS = 10, 0.02


def gates(study, **options):
    return [handofftax.trial(study, gate=True, **options) for _ in range(GATES)]


def records(folder, seed, count):
    file, clerk = (
        write_invoices(folder / "labelled.jsonl", count, first=10_000 * seed),
        Clerk(0.01, per_neighbour=0),
    )
    with ChatServer(clerk) as server:
        on = {"model": "openai/clerk", "base_url": server.url, "system": SHORT_RULES, "prices": PRICES}
        advice = handofftax.advise(file, target=0.93, budget="5usd", seed=seed, study=folder / "study", **on)
        unchanged, clerk.slips = gates(advice.study, budget="5usd"), clerk.slips + 0.1
        return unchanged, gates(advice.study, budget="5usd")


def steps(folder, seed, objective):
    def model(failure):
        return patch.dict(WORLDS, flat=replace(WORLDS["flat"], curve=Flat(-math.log1p(-failure))))

    worse = SLIPS + 0.1 if objective == "step-accuracy" else 1 - ((1 - SLIPS) ** DEPTH - 0.1) ** (1 / DEPTH)
    job = {"depth": DEPTH, "objective": objective, "within": 3, "budget": "20M", "seed": seed}
    with model(SLIPS):
        study = handofftax.measure("ledger", model="sim/flat", study=folder / "study", **job).study
        unchanged = gates(study)
    with model(worse):
        return unchanged, gates(study)


JOBS = {
    "300 labelled records": (records, 300),
    "1,000 labelled records": (records, 1000),
    "Step accuracy, 10 steps": (steps, "step-accuracy"),
    "Success, 10 steps": (steps, "success"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    seeds = parser.parse_args().seeds
    print("| Job | A gate asks | Fails unchanged | Fails 10 points worse |\n|---|---|---|---|")
    for name, (job, size) in JOBS.items():
        same, worse = [], []
        for seed in range(seeds):
            with tempfile.TemporaryDirectory() as folder:
                for found, trials in zip((same, worse), job(Path(folder), seed, size), strict=True):
                    found += trials
        asked = np.median([trial.records or trial.arms[0].episodes for trial in same])
        failed = (f"{sum(not trial.gate.passed for trial in own)} of {len(own)}" for own in (same, worse))
        print(
            f"| {name} | {asked:.0f} {'records' if same[0].records else 'episodes'} | {' | '.join(failed)} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
