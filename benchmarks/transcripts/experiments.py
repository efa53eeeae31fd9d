"""Forecasts from uncompacted runs, against arms that really ran.

python -m benchmarks.transcripts.experiments [runs_both_agents.csv]

The table is derived from the data of "The Complexity Trap" (Lindenbauer et al., arXiv 2508.21433, MIT).
The sweep's figures are those of ritulS/agentCtx. Its runs are made up here, in the shape of the real ones.
"""

import csv
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

import handofftax
from handofftax.advice.recorded.experiments import EXPERIMENTS, pooled
from handofftax.advice.recorded.restart import StatedTax
from handofftax.advice.recorded.savings import PROMPT, AgentRuns, Bills
from handofftax.advice.recorded.tariffs import price_list_for
from handofftax.advice.replay import RunSizes
from handofftax.data.readers.runs import Runs

FIRST, EVERY, KEPT = 31, 21, 10
"""The experiment summarised at this turn, then every so many, and kept the last few."""
SWEEP = {10_000: -0.02, 15_000: 0.13, 20_000: 0.09}
SWEEP_PRICES = "1,4,cache_read=0.125,cache_write=1"
"""The authors' rates are not known here.

With these, the forecasts of commit d1ffe95 match those on the real runs.
"""
_NO_LIMIT = 10**7


@dataclass(frozen=True, kw_only=True, eq=False)
class SummarisedByTurns(RunSizes):
    added_steps: float = 0.0

    def _tries(self, policy, carryover, fails):
        """Added steps count as turns, so they bring the next summary nearer."""
        between = max(round(EVERY - self.added_steps), 1)
        for first, depth, opening in zip(self.firsts, self.depths, self.openings, strict=True):
            for at in range(first + FIRST, first + depth, between):
                yield at, True, self.loads[at - KEPT] - opening - carryover.note, opening


class TrapRuns(AgentRuns):
    @cached_property
    def at_ends(self):
        return [self._totals(end) for end in ("value", "low", "high")]

    def _totals(self, end):
        """The table counts the prompts of the agent's turns, and not those of its summaries."""
        between = round(self.tax.restart_at(0) + EVERY * self.steps.mean_growth)
        sizes, added = self.uncompacted, self.tax.steps_at(between, end)
        fields = {name: getattr(sizes, name) for name in RunSizes.__dataclass_fields__}
        replay = SummarisedByTurns(**fields, added_steps=added).replay(
            handofftax.Policy(compact_at_tokens=between), self.tax.carryover(between, end)
        )
        return self.bill_of(replace(replay, note_loads=0 * replay.note_loads), added)[:, None]


def loads_of(row):
    """The table has a run's turns and mean prompt, so its loads are rebuilt on a power curve."""
    first, shape = 6000 if row["agent"] == "openhands" else 2000, np.arange(int(row["turns"])) ** 0.84
    return first + shape * max(float(row["mean_prompt_tokens"]) - first, 0) / max(shape.mean(), 1e-9)


def complexity_trap(path):
    """Yield each setting's name, its forecast saving when left out of the defaults, and the real one."""
    arms = defaultdict(dict)
    with Path(path).open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if int(row["turns"]) and float(row["mean_prompt_tokens"]):
                arms[f"{row['agent']} {row['model']}", row["arm"]][row["instance_id"]] = row
    for name in (each.name for each in EXPERIMENTS if (each.name, "summary") in arms):
        raw, summary = arms[name, "raw"], arms[name, "summary"]
        tasks = sorted(raw.keys() & summary.keys())
        before, after = (
            sum(int(arm[task]["turns"]) * float(arm[task]["mean_prompt_tokens"]) for task in tasks)
            for arm in (raw, summary)
        )
        loads = [loads_of(raw[task]) for task in tasks]
        runs = Runs.of(np.concatenate([np.arange(len(each)) == 0 for each in loads]), np.concatenate(loads))
        others = pooled([each.steps for each in EXPERIMENTS if each.name != name])
        recorded = TrapRuns("", runs, price_list_for(runs, None)[0], StatedTax(added_steps=others))
        in_tokens = [
            np.where(np.arange(5)[:, None, None] < PROMPT, 0, each)
            for each in (recorded.today[:, None], *recorded.at_ends)
        ]
        (row,) = Bills([_NO_LIMIT], np.array([False]), in_tokens[0][:, 0], *in_tokens[1:]).thresholds(0)
        yield name, row.estimate, 1 - after / before


def write_sweep(path, seed):
    """75 runs of 57 steps on average, from about 1,900 tokens to about 24,000, with a warm cache."""
    rng, lines = (
        np.random.default_rng(seed),
        ["session_id,step,prompt_tokens,cached_tokens,completion_tokens"],
    )
    for run in range(75):
        steps = max(8, round(rng.lognormal(np.log(57) - 0.45**2 / 2, 0.45)))
        loads = np.cumsum([rng.normal(1900, 200), *rng.lognormal(np.log(395) - 0.5, 1, steps - 1)]).round()
        lines += [
            f"r{run},{step},{load:.0f},{loads[step - 1] * (step > 0):.0f},150"
            for step, load in enumerate(loads)
        ]
    Path(path).write_text("\n".join(lines), encoding="utf-8")
    return path


def sweep(folder, seed):
    """Return the forecast at each real threshold, and the advice among the default ones."""
    table, study = write_sweep(Path(folder, f"{seed}.csv"), seed), Path(folder, f"study-{seed}")
    rows = handofftax.fit(table, prices=SWEEP_PRICES, thresholds=list(SWEEP)).thresholds
    handofftax.fit(table, prices=SWEEP_PRICES, study=study)
    return {row.compact_at_tokens: row.estimate for row in rows if row.compact_at_tokens}, handofftax.plan(
        study
    )


def _line(name, forecast, real):
    held = "held" if forecast.low <= real <= forecast.high else "MISSED"
    return f"{name:38}{forecast.value:6.0%} ({forecast.low:4.0%} to {forecast.high:4.0%}){real:6.0%}  {held}"


def main():
    if sys.argv[1:]:
        found = list(complexity_trap(sys.argv[1]))
        print(*(_line(*each) for each in found), sep="\n")
        errors = 100 * np.array([forecast.value - real for _, forecast, real in found])
        print(f"Bias {errors.mean():+.1f} points, and mean miss {abs(errors).mean():.1f}.\n")
    with tempfile.TemporaryDirectory() as folder:
        for seed in range(3):
            forecasts, advice = sweep(folder, seed)
            print(
                *(_line(f"sweep, seed {seed}, at {size:,}", forecasts[size], SWEEP[size]) for size in SWEEP),
                sep="\n",
            )
            print(f"Advised: {advice.policy.compact_at_tokens or 'no change'}.")


if __name__ == "__main__":
    main()
