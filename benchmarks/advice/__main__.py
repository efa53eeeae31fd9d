"""Regret, coverage and verdicts on simulated worlds. No figure here depends on the clock.

python -m benchmarks.advice --results advice.jsonl    # every family at 10M tokens; run it again to resume
python -m benchmarks.advice --groups listed,rough:200 --methods product,sweep
python -m benchmarks.advice --groups ten --methods sweep,paper --budgets 30M,100M,300M
"""

from __future__ import annotations

import argparse
import json
import os
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from benchmarks.advice import FIRST_SEED
from benchmarks.advice.awkward import AWKWARD
from benchmarks.advice.cases import GROUPS, Case
from benchmarks.advice.families import FAMILIES
from benchmarks.advice.methods import METHODS, Job, Outcome
from benchmarks.advice.rough import LISTED, rough
from benchmarks.advice.varied import varied
from handofftax.data.files import parse_number

NAMED = {**GROUPS, "listed": LISTED, "awkward": AWKWARD}
RANDOM = {"varied": varied, "rough": rough, **FAMILIES}
USUAL_GROUPS = ",".join(["ten:20", "rough:250", "awkward:40", *(f"{name}:80" for name in FAMILIES)])
_HONESTY = {"bound": "bound_given", "held": "bound_held", "absurd": "impossible", "belied": "refuted"}
"""Columns: a bound on regret was given; it held; a forecast was impossible; the study's counts refute one."""


class Results:
    """Outcomes, kept in a file if one is named, so that a long run can stop and carry on."""

    def __init__(self, path: Path | None) -> None:
        self.path = path
        *lines, cut_short = path.read_text().split("\n") if path and path.exists() else [""]
        if path and cut_short:
            os.truncate(path, path.stat().st_size - len(cut_short))
        self.known = {tuple(key): Outcome(**outcome) for key, outcome in map(json.loads, lines)}

    def get(self, method: str, case: Job, budget: float, seed: int) -> Outcome:
        key = (method, case.name, budget, seed)
        if key not in self.known:
            self.known[key] = METHODS[method](case, budget * case.budget_scale, seed)
            if self.path:
                with self.path.open("a") as file:
                    print(json.dumps([key, asdict(self.known[key])]), file=file)
        return self.known[key]


def summary(name: str, outcomes: Sequence[Outcome]) -> str:
    def share(flags: list[bool | None]) -> str:
        known = [flag for flag in flags if flag is not None]
        return f"{np.mean(known):7.1%}" if known else " " * 7

    regrets = np.array([outcome.regret for outcome in outcomes])
    verdicts = [[each.verdict and each.verdict == said for each in outcomes] for said in ("chain", "single")]
    warned = Counter(code for outcome in outcomes for code in outcome.warnings)
    return (
        f"{name:18}{len(outcomes):7}{regrets.mean():8.2f} ±{regrets.std() / len(regrets) ** 0.5:4.2f}"
        f"{np.median([outcome.tokens for outcome in outcomes]) / 1e6:9.1f}M"
        f"{share([outcome.rate_covered for outcome in outcomes])}"
        f"{share([outcome.tax_covered for outcome in outcomes])}{''.join(map(share, verdicts))}"
        f"{share([outcome.false_verdict for outcome in outcomes])}"
        + "".join(share([getattr(outcome, name) for outcome in outcomes]) for name in _HONESTY.values())
        + "  "
        + ", ".join(f"{code} {count / len(outcomes):.0%}" for code, count in warned.most_common())
    )


def heading(title: str) -> str:
    shares = "".join(f"{name:>7}" for name in ("rate", "tax", "chain", "single", "false", *_HONESTY))
    return f"\n{title} (simulated)\n{'':18}{'answers':9}{'regret':12}{'spent':>10}{shares}"


def best_constant(cases: Sequence[Case]) -> str:
    regret = {
        chunk: 100 * np.mean([case.best - case.rate(chunk, case.note_tokens[0]) for case in cases])
        for chunk in range(1, max(case.depth for case in cases) + 1)
    }
    chunk = min(regret, key=regret.__getitem__)
    return f"With no measuring, the best constant chunk is {chunk}, and loses {regret[chunk]:.2f} points."


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "--groups", default=USUAL_GROUPS, help=f"NAME or NAME:SEEDS, of {', '.join([*NAMED, *RANDOM])}"
    )
    parser.add_argument("--methods", default="product", help=", ".join(METHODS))
    parser.add_argument("--budgets", default="10M")
    parser.add_argument("--seeds", type=int, default=100, help="for each job of a group that names no number")
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--results", type=Path, help="a file that keeps each outcome")
    options = parser.parse_args(arguments)
    results, overall = Results(options.results), defaultdict(list)
    for group, _, count in (each.partition(":") for each in options.groups.split(",")):
        seeds = range(options.first_seed, options.first_seed + int(count or options.seeds))
        if group in RANDOM:
            rows = {group: [RANDOM[group](seed) for seed in seeds]}
        else:
            rows = {case.name: [case] * len(seeds) for case in NAMED[group]}
        if group in GROUPS:
            print(f"\n{group}: {best_constant(GROUPS[group])}")
        for method in options.methods.split(","):
            for budget in options.budgets.split(","):
                print(heading(f"{group}, {method}, {budget} tokens"))
                pooled = []
                for name, cases in rows.items():
                    outcomes = [
                        results.get(method, case, parse_number(budget), seed)
                        for case, seed in zip(cases, seeds, strict=True)
                    ]
                    pooled += outcomes
                    print(summary(name, outcomes), flush=True)
                if len(rows) > 1:
                    print(summary("all", pooled))
                overall[f"{method}, {budget}"] += pooled
    print(heading("All the groups"), *(summary(*each) for each in overall.items()), sep="\n")


if __name__ == "__main__":
    main()
