"""Two designs on the same held-out episodes, one of which is predicted to fail less."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from handofftax.advice.rates.proportions import paired_comparison
from handofftax.core.budget import Budget
from handofftax.core.calls import Spent
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Assignment, Policy
from handofftax.measuring.episodes import trial_episodes
from handofftax.measuring.run.work import check_of
from handofftax.reproduction.predictions.results import Claim
from handofftax.study.dry_run import DryRun, detectable_difference, expected_outlay, guess_sizes
from handofftax.study.grades import RunGrades
from handofftax.study.session import JobSetup, Session, open_session
from handofftax.study.store import Study

NOTHING_KNOWN = Estimate(0.0, -1.0, 1.0)

_FIRST_POOL = 1000
_EPISODES_AT_ONCE = 8
_TYPICAL_FAILURE = 0.05


class Untestable(Exception):
    """The study's measurements give the prediction nothing to say here."""


@dataclass(frozen=True, kw_only=True)
class Contest:
    words: str
    setup: JobSetup
    depth: int
    better: Policy
    worse: Policy
    binding: bool = True

    def pairs(self, number: int, place: int, episodes: int) -> list[tuple[Assignment, Assignment]]:
        run = partial(Assignment, depth=self.depth)
        pool = held_out(self.setup, number, place)[:episodes]
        return [(run(episode=n, policy=self.better), run(episode=n, policy=self.worse)) for n in pool]


def held_out(setup: JobSetup, number: int, place: int = 0) -> Sequence[int]:
    return trial_episodes(setup.task, setup.configuration.recipe.seed, _FIRST_POOL + 10 * number + place)


async def run_contests(
    study: Study, number: int, contests: Sequence[Contest], episodes: int, budget: Budget
) -> tuple[list[Claim], Spent]:
    """Run contests, each with an equal share of the budget, so that the last is not starved."""
    parts = len(contests)
    share = Budget(
        tokens=budget.tokens and max(1, budget.tokens // parts),
        usd=budget.usd and budget.usd / parts,
        seconds=budget.seconds and budget.seconds / parts,
    )
    claims, spent = [], Spent(usd=0.0)
    for place, contest in enumerate(contests):
        job = f"prediction-{number}.{place + 1} depth={contest.depth}"
        async with open_session(study, contest.setup, job, share) as session:
            contest.setup.progress.stage(f"Claim {place + 1} of {parts}")
            claims.append(await _claim(session, contest, contest.pairs(number, place, episodes)))
        spent += session.ceiling.spent
    return claims, spent


async def _claim(session: Session, contest: Contest, pairs: Sequence[tuple[Assignment, Assignment]]) -> Claim:
    session.steps_expected = 2 * contest.depth * len(pairs)
    begun, at_once = 0, max(_EPISODES_AT_ONCE, session.info.concurrency // 2)
    while begun < len(pairs):
        begun += at_once
        if not await session.run([each for pair in pairs[begun - at_once : begun] for each in pair]):
            break
    check, fewer, steps = check_of(session), [], []
    for pair in pairs[:begun]:
        better, worse = (session.grades.outcome(session.begin(each), check) for each in pair)
        if better.ending and worse.ending:
            steps.append(session.setup.task.steps_in(pair[0].episode, contest.depth))
            fewer.append(_failures(worse, steps[-1]) - _failures(better, steps[-1]))
    gain = paired_comparison(fewer, steps).gain if steps else NOTHING_KNOWN
    return Claim(words=contest.words, gain=gain, episodes=len(steps), binding=contest.binding)


def _failures(outcome: RunGrades, length: int) -> int:
    """Return the count whose mean the paper's log-loss stands for. Steps beyond the window are failures."""
    return outcome.failed + outcome.failed_notes + (length - outcome.steps) * (outcome.ending == "window")


def dry_run(number: int, contests: Sequence[Contest], episodes: int) -> DryRun:
    outlays, steps = [], []
    for place, contest in enumerate(contests):
        task, pairs = contest.setup.task, contest.pairs(number, place, episodes)
        runs = [each for pair in pairs for each in pair]
        outlays.append(expected_outlay(runs, task, guess_sizes(task), contest.setup.configuration.prices))
        steps.append(len(pairs) * contest.depth)
    return DryRun(
        calls=sum(each.calls for each in outlays),
        prompt_tokens=sum(each.prompt_tokens for each in outlays),
        output_tokens=sum(each.output_tokens for each in outlays),
        usd=None if any(each.usd is None for each in outlays) else sum(each.usd or 0 for each in outlays),
        detectable=detectable_difference(_TYPICAL_FAILURE, min(steps)),
        detectable_in="step failure, where about one step in twenty fails",
        remark=f"It would test that {'; and that '.join(contest.words for contest in contests)}.",
    )
