"""Each lever, their combination, the sub-agents and a change of setting, against a made-up team's true bill.

    python -m benchmarks.transcripts.levers [--seeds 8] [--only levers|changes|alarms]

An error is in points of saving, against the same sessions played under the other setting. An interval covers
if it holds the saving of many more sessions like them.
"""

import argparse
import json
import tempfile
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np

import handofftax
from benchmarks.transcripts.teams import SUBAGENT, Team
from benchmarks.transcripts.worlds import World, play
from handofftax.advice.recorded.history import setting_history
from handofftax.advice.recorded.steps import Steps
from handofftax.data.readers.runs import Runs

MOST_ERROR = 2.0
_MANY = 500
TEAMS = {
    "Five-minute cache, many pauses": Team(World(runs=60, pauses=0.1), delegations=2),
    "One-hour cache, few pauses": Team(
        World(runs=60, pauses=0.003, hour_cache=True), replace(SUBAGENT, hour_cache=True), delegations=2
    ),
    "Never compacted, sub-agents that wait": Team(
        World(runs=60, today=967_000, pauses=0.003, hour_cache=True), replace(SUBAGENT, pauses=0.2), 3
    ),
}
CHANGES = {
    "167,000 to 128,000": (167_000, 128_000),
    "167,000 to 96,000": (167_000, 96_000),
    "Never to 128,000": (None, 128_000),
    "112,000 to 167,000": (112_000, 167_000),
}
UNCHANGED = {
    "One setting": Team(World(runs=12, steps=90)),
    "A fifth in a large window": Team(World(runs=20, steps=140), large_windows=0.2),
    "Half in a large window": Team(World(runs=20, steps=140), large_windows=0.5),
}


def advise(*eras: tuple[Team, object]):
    """Return the advice on the sessions of these teams and seeds, one era after the other."""
    with tempfile.TemporaryDirectory() as scratch:
        for number, (team, seed) in enumerate(eras):
            team.write(seed, Path(scratch, "runs"), first_day=100 * number)
        return handofftax.advise(Path(scratch, "runs"), study=Path(scratch, "study"))


def forecasts(team: Team, advice):
    """Yield each lever's name and saving, and the team that has applied it."""
    for lever in advice.levers:
        if lever.name == "threshold" and lever.advised:
            yield lever.name, lever.saving, team.at(lever.value)
        elif lever.name == "cache_lifetime" and lever.settings:
            yield lever.name, lever.saving, team.with_settings(lever.settings)
        elif lever.name == "first_prompt":
            yield lever.name, lever.saving, team.with_first_prompt_cut(lever.value)
        elif lever.name == "subagent_model":
            yield lever.name, lever.saving, team.with_subagents_on(lever.value)
    if any(lever.advised for lever in advice.levers):
        yield "combined", advice.combined.saving, team.with_settings(json.loads(advice.setting.text))


@cache
def _bill_of_many(team: Team) -> float:
    return team.bill("many", _MANY)


def _row(name: str, results: list[tuple[float, bool]]) -> str:
    error, covered = np.array(results).T
    size = np.abs(error)
    return (
        f"| {name} | {error.mean():+.1f} | {size.max():.1f} | {(size <= MOST_ERROR).sum()} of {len(size)} | "
        f"{covered.sum():.0f} of {len(size)} |"
    )


def _scored(saving, own: float, overall: float) -> tuple[float, bool]:
    return 100 * (saving.value - own), saving.low <= overall <= saving.high


def check_levers(seeds):
    print("| Team and lever | Bias | Worst | Within 2 | Covered |\n" + "|---" * 5 + "|")
    for name, team in TEAMS.items():
        results, ratios, true_ratio = defaultdict(list), [], team.against_inline("many", _MANY)
        for seed in seeds:
            advice = advise((team, seed))
            for lever, saving, other in forecasts(team, advice):
                overall = 1 - _bill_of_many(other) / _bill_of_many(team)
                results[lever].append(_scored(saving, team.saving(other, seed), overall))
            ratio = advice.subagents.against_inline
            ratios.append(
                (
                    ratio.value / team.against_inline(seed) - 1,
                    ratio.low <= true_ratio <= (ratio.high or np.inf),
                )
            )
        for lever, own in results.items():
            print(_row(f"{name}: {lever}", own))
        error, covered = np.array(ratios).T
        print(
            f"| {name}: against_inline, truly {true_ratio:.2f} | {error.mean():+.0%} |",
            f"{abs(error).max():.0%} | | {covered.sum():.0f} of {len(covered)} |",
            flush=True,
        )


def check_changes(seeds):
    print("| Change | Bias | Worst | Within 2 | Covered | Found |\n" + "|---" * 6 + "|")
    for name, sizes in CHANGES.items():
        before, after = (Team(World(runs=30, steps=160)).at(size) for size in sizes)
        overall, results = 1 - _bill_of_many(after) / _bill_of_many(before), []
        for seed in seeds:
            if change := advise((before, f"old {seed}"), (after, seed)).change:
                # Sessions before the first that compacted cannot show which setting they had.
                skipped = after.main.runs - change.runs
                paid, otherwise = (
                    each.bill(seed) - (skipped and each.bill(seed, skipped)) for each in (after, before)
                )
                results.append(_scored(change.saving, 1 - paid / otherwise, overall))
        print(_row(name, results), f"{len(results)} of {len(seeds)} |", flush=True)


def finds_a_change(team: Team, seed: object, *, states_loads: bool = True) -> bool:
    """The calls go straight to the code that finds a change, because writing files would take far longer.

    Claude Code states the load at which it compacted, and Codex does not.
    """
    rows = []
    for day, (name, threshold, _) in enumerate(team.sessions(seed)):
        calls = play(team.main, name, threshold)
        rows += [
            (
                before is None,
                call.load,
                call.time + 86_400 * day,
                before.load if before and before.summary else 0,
            )
            for before, call in zip([None, *calls], calls, strict=False)
            if not call.summary
        ]
    starts, load, time, fired = np.array(rows).T
    stated = np.where((fired > 0) & states_loads, fired, np.nan)
    runs = Runs.of(starts > 0, load, time=time, compacted=fired > 0, fired_at=stated)
    return setting_history(Steps.of(runs), late=False).change is not None


def check_false_alarms(seeds):
    print("| No change | False alarms | Where the load at a compaction is not stated |\n|---|---|---|")
    for name, team in UNCHANGED.items():
        stated, unstated = (
            sum(finds_a_change(team, seed, states_loads=each) for seed in seeds) for each in (True, False)
        )
        print(f"| {name} | {stated} of {len(seeds)} | {unstated} of {len(seeds)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=8, help="False alarms get 25 times as many.")
    parser.add_argument("--only", choices=("levers", "changes", "alarms"))
    options = parser.parse_args()
    if options.only in (None, "levers"):
        check_levers(range(options.seeds))
    if options.only in (None, "changes"):
        check_changes(range(options.seeds))
    if options.only in (None, "alarms"):
        check_false_alarms(range(25 * options.seeds))


if __name__ == "__main__":
    main()
