"""How often the probes' 95% intervals hold the truth. Each seed is a whole probe of the simulator.

python -m benchmarks.redundancy.coverage [SEEDS] [CASE ...]
"""

import asyncio
import itertools
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator

from scipy import stats

from handofftax.advice.rates.repeats import estimate_repeats
from handofftax.core.budget import Budget
from handofftax.core.estimates import Estimate
from handofftax.measuring.probe import estimate as probes
from handofftax.measuring.probe.probing import Design, sample_steps, usual_setting
from handofftax.measuring.setup import make_setup
from handofftax.models.simulator.catalogue import figure_3
from handofftax.options.shared import SetupOptions
from handofftax.study.session import open_session
from handofftax.study.store import Study

LEVELS = (1024, 3072, 5120)
Checks = Iterator[tuple[str, Estimate, float]]


def probed(task: str, world: str, name: str, problems: int, seed: int) -> tuple[Design, list[probes.Problem]]:
    setup = make_setup(task, SetupOptions(model=f"sim/{world}", seed=seed))
    setting = usual_setting(setup.task, setup.task.depth)
    design = Design(
        name=name, setting=setting, problems=problems, depth=1, objective="success", levels=LEVELS
    )

    async def walk(study: Study) -> list[probes.Problem]:
        async with open_session(study, setup, design.job, Budget()) as session:
            return (await sample_steps(session, design, itertools.count())).problems

    with tempfile.TemporaryDirectory() as folder, Study.open(folder, write=True) as study:
        return design, asyncio.run(walk(study))


def _repeats(task: str, world: str, seed: int):
    _, problems = probed(task, world, "samples", 200, seed)
    return estimate_repeats([sum(failed for failed, _ in each.samples) for each in problems], 9, seed=seed)


def shock(seed: int) -> Checks:
    found = _repeats("hanoi", "low-correlation", seed)
    yield "vote floor, common shock", found.vote_floor, 0.2 * figure_3(1024)
    yield "correlation, common shock", found.correlation, 0.2


def beta(seed: int) -> Checks:
    yield (
        "vote floor, beta",
        _repeats("hanoi", "scattered", seed).vote_floor,
        stats.beta.sf(0.5, 0.35 * 4, 0.65 * 4),
    )


def ledger(seed: int) -> Checks:
    """Two steps in 24 follow a note, which fails every sample by its tax times the episode's difficulty."""
    truth = 2 / 24 * (1 - (1 + 0.3 * 0.05) ** (-1 / 0.3))
    yield "vote floor, ledger chain", _repeats("ledger", "rising", seed).vote_floor, truth


def thinking(seed: int) -> Checks:
    design, problems = probed("hanoi", "high-correlation", "thinking", 400, seed)
    found = probes.thinking_rules(problems, design.setting.policy, LEVELS, seed).estimates
    yield "thinking floor", found["thinking_floor"], 0.08


def verifier(seed: int) -> Checks:
    design, problems = probed("ledger", "rising", "verifier", 600, seed)
    found = probes.verifier_rules(problems, design.setting.policy, seed).estimates["verifiers"]
    yield "recall, fresh", found["fresh"]["recall"], 0.7
    yield "recall, self", found["self"]["recall"], 0.4
    yield "false alarms, fresh", found["fresh"]["false_alarms"], 0.02


CASES = {case.__name__: case for case in (shock, beta, ledger, thinking, verifier)}


def coverage(case: str, seeds: int) -> dict[str, tuple[int, float]]:
    """For each quantity, the seeds that covered, and the interval's mean width."""
    seen = defaultdict(list)
    for seed in range(seeds):
        for name, estimate, truth in CASES[case](seed):
            seen[name].append((estimate.low <= truth <= estimate.high, estimate.high - estimate.low))
    return {
        name: (sum(hit for hit, _ in rows), sum(width for _, width in rows) / seeds)
        for name, rows in seen.items()
    }


if __name__ == "__main__":
    count = int(sys.argv[1]) if sys.argv[1:] else 100
    for chosen in sys.argv[2:] or CASES:
        for quantity, (covered, width) in coverage(chosen, count).items():
            print(f"Simulated. {quantity}: {covered} of {count} covered, mean width {width:.3f}", flush=True)
