"""`tune` against an even sweep at the same number of runs, on simulated agents."""

import argparse

import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.tune_agents import AGENTS, Agent, knee
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.inference.estimate.outcomes.costs import AgentPrices, mean_costs
from handofftax.inference.estimate.outcomes.posterior import fit
from handofftax.inference.estimate.outcomes.runs import AgentRun, ObservedRun, results_of
from handofftax.inference.estimate.outcomes.typical import TypicalRun
from handofftax.jobs.tune import tuner
from handofftax.jobs.tune.search import Search, candidates_of, choose, policies_to_try

CASES = 200


def tuned(agent, total, search, seed):
    """The schedule and the fit that `tune` uses, without the study: policies tried, posterior, and choice."""
    rng = np.random.default_rng([seed, 1])
    pool, order, runs = agent.cases(CASES, rng), list(range(CASES)), []

    def play(slots):
        outcomes = agent.outcomes(pool[[slot.case for slot in slots]], [slot.policy for slot in slots], rng)
        for slot, outcome in zip(slots, outcomes, strict=True):
            runs.append(AgentRun(round=0, place=len(runs), slot=slot, outcome=outcome))

    play(tuner.pilot(search, order, total))
    while len(runs) < total:
        policies = policies_to_try(search, TypicalRun.of(results_of(runs)), runs)
        left = total - len(runs)
        play(tuner.next_round(runs, search, policies, order, runs_left=left, tariff=AgentPrices(), seed=seed))
    results = results_of(runs)
    posterior = fit(results, policies, seed)
    cost = mean_costs(results, posterior, AgentPrices()).cost
    allowed = np.array([policy in policies for policy in posterior.policies])
    baseline = posterior.policies.index(search.baseline)
    chosen = choose(search, candidates_of(search, posterior, cost), baseline, allowed)
    return policies, posterior, posterior.policies[chosen]


def swept(agent, total, policies, seed):
    """Every policy on the same cases, equally often; the most successes win."""
    rng = np.random.default_rng([seed, 1])
    pool = agent.cases(CASES, rng)
    cases, arms = np.divmod(np.arange(total), len(policies))
    won = agent.play(pool[cases % CASES], [policies[arm] for arm in arms], rng)[0]
    rates = np.bincount(arms, won) / np.bincount(arms)
    return policies[int(np.argmax(rates + 1e-9 * rng.random(len(policies))))]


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
    policies, posterior, choice = tuned(agent, total, Search(), seed)
    truth = np.array([agent.truth(policy) for policy in posterior.policies])
    place, best = posterior.policies.index(choice), max(best_possible(agent), truth.max())
    low, high = np.quantile(posterior.success, [0.025, 0.975], axis=0)
    covered = (low <= truth) & (truth <= high)
    chain = 1 + int(posterior.success[:, 1:].mean(axis=0).argmax())
    ends = np.quantile(posterior.success[:, chain] - posterior.success[:, 0], [0.025, 0.975])
    picks = (choice, swept(agent, total, policies, seed), swept(agent, total, BY_HAND, seed))
    regrets = [100 * (best - agent.truth(pick)) for pick in picks]
    return [*regrets, covered[place], ends[0] <= truth[chain] - truth[0] <= ends[1], covered.mean()]


def regret(seeds, runs):
    print(f"{'':22}{'regret in points':^30}{'95% intervals that cover':^30}")
    print(
        f"{'agent':16}{'runs':>6}"
        + "".join(f"{h:>10}" for h in ("tune", "sweep", "by hand", "choice", "gain", "all"))
    )
    for total in runs or (100, 400):
        every = []
        for number, (name, agent) in enumerate(AGENTS.items(), 1):
            every += (
                own := [regret_and_coverage(agent, total, 10_000 * number + seed) for seed in range(seeds)]
            )
            show(name, total, own)
        show("all", total, every)
        tune, *sweeps = np.array(every).T[:3]
        errors = [np.std(sweep - tune, ddof=1) / len(tune) ** 0.5 for sweep in sweeps]
        print("Standard error of tune's lead over each sweep: {:.2f}, {:.2f}".format(*errors), flush=True)


def show(name, total, rows):
    mean = np.mean(rows, axis=0)
    cells = [f"{value:10.1f}" for value in mean[:3]] + [f"{value:10.0%}" for value in mean[3:]]
    print(f"{name:16}{total:6}{''.join(cells)}", flush=True)


def margin(seeds, runs):
    today = Policy(compact_at_tokens=17_000)
    print("Against compacting at 17,000 tokens, with a margin of 5 points")
    print(f"{'agent':16}{'runs':>6}{'switched':>10}{'saved':>10}{'too bad':>10}")
    for total in runs or (400,):
        for name in ("flat", "mild", "mixed cases", "recovers"):
            agent, search = AGENTS[name], Search(baseline=today, margin=5)
            choices = [tuned(agent, total, search, seed)[2] for seed in range(seeds)]
            success, tokens = np.array([(agent.truth(c), agent.tokens(c)) for c in choices]).T
            rate, bill = agent.truth(today), agent.tokens(today)
            shares = ([choice != today for choice in choices], 1 - tokens / bill, success < rate - 0.05)
            print(f"{name:16}{total:6}" + "".join(f"{np.mean(share):10.0%}" for share in shares), flush=True)


def paired(agent, policies, cases, seed=0):
    """Every case under every policy, which is what the schedule does with two."""
    rng = np.random.default_rng(seed)
    numbers, assigned = np.repeat(np.arange(cases), len(policies)), policies * cases
    outcomes = agent.outcomes(agent.cases(cases, rng)[numbers], assigned, rng)
    return [ObservedRun(int(case), *rest) for case, *rest in zip(numbers, assigned, outcomes, strict=True)]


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


def power(seeds, runs):
    print("Two policies, each case run under both: how often the better wins with 95% probability")
    kinds = {"alike": {}, "far apart": {"floor": 0.002, "more": {"unsolvable": 0.35}}}
    for name, traits in kinds.items():
        for points, totals in (
            (0, (400,)),
            (5, (400, 800, 1600, 3200)),
            (10, (100, 200, 400, 800)),
        ):
            agent, chain = apart(points, **traits)
            cells = []
            for total in runs or totals:
                fits = [fit(paired(agent, [ONE_AGENT, chain], total // 2, s), []) for s in range(seeds)]
                called = np.mean([(each.of(chain) > each.of(ONE_AGENT)).mean() >= 0.95 for each in fits])
                cells.append(f"{total} runs {called:.0%}")
            correlation = np.mean([each.case_correlation for each in fits])
            print(
                f"cases {name} (correlation {correlation:.2f}), {points} points: {', '.join(cells)}",
                flush=True,
            )


if __name__ == "__main__":
    parts = {"regret": regret, "margin": margin, "power": power}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, default="regret")
    parser.add_argument("--seeds", type=int, default=20)
    parser.add_argument("--runs", type=int, nargs="+")
    arguments = parser.parse_args()
    print("Simulated.")
    with threadpool_limits(1):
        parts[arguments.part](arguments.seeds, arguments.runs)
