"""The dollars that replay takes to tell apart two note prompts that differ by half an action. Simulated.

python -m benchmarks.replay_cost

The agent is the tests' own, whose truth is known. The bill is that of a dry run, padding included.
"""

import asyncio

from handofftax.core.policy import Policy
from handofftax.core.prices import lookup
from handofftax.routes.transcripts.replay.design import ReplayDesign
from handofftax.routes.transcripts.replay.estimate import difference
from handofftax.routes.transcripts.replay.outlay import cached_usd, replay_calls
from handofftax.tasks.recorded.scripts import scripts_of
from tests.routes.replay.desk import KEEPS, Desk, recorded_runs, replayed, ships_across

GAP, POWER, WORLDS, MOST_RUNS = 0.5, 0.8, 50, 60
MODELS = ("anthropic/claude-sonnet-4-5", "anthropic/claude-opus-4-5")
SHAPE = {"depth": 36, "distance": 5}


async def runs_needed(noise, ways):
    """The fewest runs with which the worse prompt is found worse, at p < 0.05, in enough of the worlds."""
    worlds = []
    for seed in range(WORLDS):
        runs = recorded_runs(MOST_RUNS, seed=seed, **SHAPE)
        design, cuts, *_ = await replayed(Desk(slips=noise, seed=seed), runs, ways, padded=False)
        worlds.append(([script.run for script in design.scripts], cuts))
    for runs in range(6, MOST_RUNS + 1, 2):
        found = [difference([c for c in cuts if c.run in order[:runs]], *ways) for order, cuts in worlds]
        power = sum(each.p_value < 0.05 and each.gain.value > 0 for each in found) / WORLDS
        if power >= POWER:
            break
    return runs, power, sum(each.gain.value for each in found) / WORLDS


async def main():
    at_stake = ships_across(ReplayDesign(scripts=scripts_of(recorded_runs(200, seed=999, **SHAPE)).each))
    print("Simulated.\nnoise   gap  runs  power   load   cuts  dollars on", " and ".join(MODELS))
    for noise in (0.2, 0.5):
        share = 1 - GAP / (at_stake * (1 - noise))
        prompts = (KEEPS.replace("1", f"{share:.3f}"), KEEPS)
        runs, power, gap = await runs_needed(noise, tuple(Policy(note_prompt=each) for each in prompts))
        for step_tokens in (250, 1000, 3000):
            scripts = scripts_of(recorded_runs(runs, step_tokens=step_tokens, **SHAPE)).each
            ways = tuple(Policy(note_prompt=each, note_tokens=min(step_tokens, 1000)) for each in prompts)
            design = ReplayDesign(scripts=scripts, ways=ways)
            calls = await replay_calls(design)
            usd = "".join(f"{cached_usd(calls, lookup(model)):8.2f}" for model in MODELS)
            cuts = sum(map(len, design.cuts.values()))
            print(f"{noise:5.0%} {gap:5.2f} {runs:5} {power:6.0%} {design.usual_load:6} {cuts:6} {usd}")


if __name__ == "__main__":
    asyncio.run(main())
