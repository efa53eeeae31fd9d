"""`tune` against an even sweep at the same number of runs, on simulated agents."""

import numpy as np

from benchmarks.tune.agents import AGENTS, POPULATION, Agent, drawn_agent, knee
from benchmarks.tune.loop import CASES, Tuning, covers, named, paired
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.routes.agent.estimate.posterior import fit
from handofftax.routes.agent.search import Search

_SWEEPS = 20


def swept(agent, total, policies, seed):
    """The winners of several sweeps. Each runs every policy equally often, on the same cases."""
    rng = np.random.default_rng([seed, 1])
    pool, truth = (
        rng.integers(POPULATION, size=CASES),
        np.array([agent.chances(policy) for policy in policies]),
    )
    cases, arms = np.divmod(np.arange(total), len(policies))
    for won in rng.random((_SWEEPS, total)) < truth[arms, pool[cases % CASES]]:
        rates = np.bincount(arms, won) / np.bincount(arms)
        yield policies[int(np.argmax(rates + 1e-9 * rng.random(len(policies))))]


def best_possible(agent):
    thresholds = (2100, 2500, 2900, 3700, 4500, 5700, 6900, 8100, 9300, 10_900, 12_500, 15_000)
    grid = [
        Policy(compact_at_tokens=tokens, note_tokens=note) for tokens in thresholds for note in (300, 900)
    ]
    return max(agent.truth(policy) for policy in (ONE_AGENT, *grid))


# What someone who knew these agents' scale would sweep by hand.
BY_HAND = (ONE_AGENT, *(Policy(compact_at_tokens=tokens) for tokens in (2500, 4000, 8000, 12_000)))


def regret_and_coverage(agent, total, seed):
    """Points lost by tune and two sweeps; then coverage for the choice, the gain, and all policies."""
    known, tried, choice = Tuning(agent, Search(), seed).to(total)
    policies = known.posterior.policies
    truth = np.array([agent.truth(policy) for policy in policies])
    best, covered = max(best_possible(agent), truth.max()), covers(known.posterior.rate, truth)
    chain = 1 + int(known.posterior.rate[:, 1:].mean(axis=0).argmax())
    ran = [policy for policy, did in zip(policies, tried, strict=True) if did]
    # A sweep is quick, so its own luck is averaged out.
    sweeps = (
        np.mean([agent.truth(pick) for pick in swept(agent, total, each, seed)]) for each in (ran, BY_HAND)
    )
    regrets = [100 * (best - rate) for rate in (truth[choice], *sweeps)]
    return [*regrets, covered[choice], covers(known.gain, truth - truth[0])[chain], covered.mean()]


def regret(seeds, runs, names):
    print(f"{'':22}{'regret in points':^30}{'95% intervals that cover':^30}")
    print(
        f"{'agent':16}{'runs':>6}"
        + "".join(f"{h:>10}" for h in ("tune", "sweep", "by hand", "choice", "gain", "all"))
    )
    for total in runs or (100, 400):
        every = []
        for name, agent in named(AGENTS, names).items():
            first = 10_000 * (1 + [*AGENTS].index(name))
            every += (own := [regret_and_coverage(agent, total, first + seed) for seed in seeds])
            show(name, total, own)
        show("all", total, every)
        tune, *sweeps = np.array(every).T[:3]
        errors = [np.std(sweep - tune, ddof=1) / len(tune) ** 0.5 for sweep in sweeps]
        print("Standard error of tune's lead over each sweep: {:.2f}, {:.2f}".format(*errors), flush=True)
        if not names:
            show("drawn at random", total, [regret_and_coverage(drawn_agent(s), total, s) for s in seeds])


def show(name, total, rows):
    mean = np.mean(rows, axis=0)
    cells = [f"{value:10.1f}" for value in mean[:3]] + [f"{value:10.0%}" for value in mean[3:]]
    print(f"{name:16}{total:6}{''.join(cells)}", flush=True)


def apart(points, **traits):
    """An agent for which one handoff policy beats one agent by so many points, both near 50%."""
    chain, low, high = Policy(compact_at_tokens=8000), 0.0, 1e-5
    for _ in range(14):
        agent = Agent(
            knee(traits.get("floor", 0.012), 8000, (low + high) / 2), 0.01, **traits.get("more", {})
        )
        short = agent.truth(chain) - agent.truth(ONE_AGENT) < points / 100
        low, high = ((low + high) / 2, high) if short else (low, (low + high) / 2)
    return agent, chain


def power(seeds, runs, names):
    print("Two policies, each case run under both: how often the better wins with 95% probability")
    kinds = {"alike": {}, "far apart": {"floor": 0.002, "more": {"unsolvable": 0.35}}}
    for name, traits in named(kinds, names).items():
        for points, totals in (
            (0, (400,)),
            (5, (400, 800, 1600, 3200)),
            (10, (100, 200, 400, 800)),
        ):
            agent, chain = apart(points, **traits)
            cells = []
            for total in runs or totals:
                fits = [fit(paired(agent, [ONE_AGENT, chain], total // 2, s), []) for s in seeds]
                called = np.mean([(each.of(chain) > each.of(ONE_AGENT)).mean() >= 0.95 for each in fits])
                cells.append(f"{total} runs {called:.0%}")
            correlation = np.mean([each.case_correlation for each in fits])
            print(
                f"cases {name} (correlation {correlation:.2f}), {points} points: {', '.join(cells)}",
                flush=True,
            )
