"""The forecast beside the outcome, the pairs that it ordered rightly, and the tokens of each route."""

import json
from itertools import combinations

import numpy as np

from benchmarks.granite.design import DEPTH, RESULTS
from handofftax.advice.rates.proportions import paired_comparison


def tables():
    forecast = json.loads((RESULTS / "forecast.json").read_text())
    lost = forecast["share_of_steps_lost"]
    episodes = [json.loads(line) for line in (RESULTS / "trial.jsonl").read_text().splitlines()]
    wrong = {name: np.array([DEPTH - sum(each[name]["right"]) for each in episodes]) for name in lost}

    def more_wrong(name, other):
        return paired_comparison(wrong[name] - wrong[other], np.full(len(episodes), DEPTH))

    yield "| Policy | Points of steps lost: forecast | Trial (95%) | Steps right | Runs all right |"
    yield "|---|---|---|---|---|"
    for name, share in lost.items():
        gain = more_wrong(name, "one agent").gain
        seen = f"{100 * gain.value:.1f} ({100 * gain.low:.1f} to {100 * gain.high:.1f})"
        seen = "0" if name == "one agent" else seen
        right, whole = 1 - wrong[name].mean() / DEPTH, f"{(wrong[name] == 0).sum()} of {len(episodes)}"
        yield f"| {name} | {100 * share:.1f} | {seen} | {right:.1%} | {whole} |"
    compared = {pair: more_wrong(*pair) for pair in combinations(lost, 2)}
    separated = {pair: each.gain.value for pair, each in compared.items() if each.p_value < 0.05}
    misordered = [pair for pair, gain in separated.items() if gain * (lost[pair[0]] - lost[pair[1]]) <= 0]
    yield (
        f"\nThe trial separates {len(separated)} of the {len(compared)} pairs at p < 0.05, and replay "
        f"ordered {len(separated) - len(misordered)} of those rightly."
    )
    yield from (f"Misordered: {one} and {other}." for one, other in misordered)
    spent = forecast["replay"]["spent"]
    tried = sum(arm["tokens"] for each in episodes for arm in each.values())
    yield f"Replay took {spent['prompt_tokens'] + spent['output_tokens']:,} tokens, and the trial {tried:,}."


if __name__ == "__main__":
    print("\n".join(tables()))
