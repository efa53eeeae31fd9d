"""The loop: a pilot, then rounds, each stored before it runs."""

from handofftax.core.errors import BadInput, BudgetSpent
from handofftax.inference.estimate.outcomes.costs import spent_on
from handofftax.inference.estimate.outcomes.runs import AgentRun, results_of
from handofftax.inference.estimate.outcomes.typical import TypicalRun
from handofftax.jobs.budget import Budget
from handofftax.jobs.dry_run import detectable_difference
from handofftax.jobs.results import DryRun
from handofftax.jobs.tune import schedule
from handofftax.jobs.tune.runner import MOST_RUNS, Allowance, Runner
from handofftax.jobs.tune.search import MOST_POLICIES, Search, policies_to_try
from handofftax.jobs.tune.store import TuningSetup

_LEADERS_SHARE = 0.25


async def run_rounds(runner: Runner, *, stop_when_settled: bool) -> None:
    log, setup, search = runner.log, runner.setup, runner.setup.search
    cases, told = setup.split_cases()[0], False
    while await runner.finish_open_slots() and (left := runner.runs_left):
        if not (results := results_of(log.runs)):
            runner.progress.stage("Pilot")
            log.add_round(schedule.pilot(search, cases, left, log.done))
            continue
        policies = policies_to_try(search, TypicalRun.of(results), log.runs)
        if len(policies) > MOST_POLICIES:
            raise BadInput(f"That makes {len(policies)} policies to try, and the most is {MOST_POLICIES}.")
        if len(policies) == 1 and log.done >= 2 * schedule.PILOT_RUNS:
            break
        if not told and log.done + left < MOST_RUNS:
            runner.progress.tell(
                f"About {log.done + left:,} runs in all can detect a difference of "
                f"{100 * detectable(search, log.done + left):.0f} points between two leading policies."
            )
            told = True
        slots = schedule.next_round(
            log.runs,
            search,
            policies,
            cases,
            runs_left=left if len(policies) > 1 else min(left, schedule.PILOT_RUNS),
            tariff=setup.tariff,
            seed=setup.seed,
            stop_when_settled=stop_when_settled and len(policies) > 1,
        )
        if not slots:
            break
        runner.progress.stage(f"Round {len(log.rounds)}")
        log.add_round(slots)
    runner.conclude()
    if not results_of(log.runs):
        raise BudgetSpent(
            "The budget ran out before one run had ended. A larger --budget carries on from here."
        )


def detectable(search: Search, runs: int) -> float:
    """At a rate of one half, with no help from pairing or from the curve: the hardest case."""
    given = len({search.baseline, *search.policies})
    return detectable_difference(0.5, runs * (0.5 if given == 2 else _LEADERS_SHARE))


def dry_run(setup: TuningSetup, earlier: list[AgentRun], budget: Budget, most_runs: int | None) -> DryRun:
    """What is still to be spent. Only runs already in the study can tell what one costs."""
    done, finished = sum(not run.void for run in earlier), sum(run.outcome is not None for run in earlier)
    left = min(
        max(0, (most_runs or MOST_RUNS) - done),
        Allowance(budget, setup.tariff, earlier).runs_left(setup.concurrency),
    )
    if not finished and most_runs is None:
        remark = "How many runs this budget buys is unknown until some have run: try --episodes 6 first."
        return DryRun(
            calls=0, prompt_tokens=budget.tokens or 0, output_tokens=0, usd=budget.usd, remark=remark
        )
    remark = f"{left:,} runs of the agent" + (f", after the {done:,} in the study." if done else ".")
    if not finished:
        remark += " What one costs is unknown until some have run: try --episodes 6 first."
    spent, scale = spent_on(earlier, setup.tariff), left / max(finished, 1)
    return DryRun(
        calls=round(spent.calls * scale),
        prompt_tokens=round(spent.prompt_tokens * scale),
        output_tokens=round(spent.output_tokens * scale),
        usd=spent.usd and spent.usd * scale,
        detectable=detectable(setup.search, done + left),
        detectable_in="success between two leading policies",
        remark=remark,
    )
