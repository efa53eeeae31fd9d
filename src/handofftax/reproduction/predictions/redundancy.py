"""Predictions 5 and 6: votes against thinking, and where a verifier does best."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from handofftax.advice.planning.joint.floors import floors, vote_floor
from handofftax.advice.probes import DecisionRule, Probe, ProbeContext
from handofftax.advice.rates.proportions import paired_comparison
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT
from handofftax.measuring.probe.estimate import ProbedSteps
from handofftax.measuring.probe.probing import Design, sample_steps
from handofftax.reproduction.predictions.contest import NOTHING_KNOWN, Contest, Untestable, held_out
from handofftax.reproduction.predictions.results import Claim
from handofftax.study.session import JobSetup, Session

_SHORTEST_RUN = 10
_LONGEST_VERIFIED_RUN = 30


def votes_or_thinking(setup: JobSetup, probes: Sequence[Probe]) -> list[Contest]:
    """Return a contest of the largest probed vote against one call that thinks as long as all its samples."""
    if (known := floors(probes)) is None:
        raise BadInput(
            "Prediction 5 needs both floors, of one design: run `measure --probe samples` and "
            "`measure --probe thinking` into this study first.",
            "no_data",
        )
    samples, thinking = (
        next(p for p in probes if p.name == name and not p.ensemble) for name in ("samples", "thinking")
    )
    votes = [rule for rule in samples.rules if rule.policy.votes and not rule.policy.vote_rule]
    if not votes:
        raise Untestable("The probe took too few samples for a vote. Probe with --samples 3 or more.")
    vote, level = _equal_budgets(votes, thinking.rules[1:])
    voting = replace(vote.policy, vote_rule="majority")
    thinker = replace(samples.setting.policy, thinking=level)
    depth = setup.task.steps_in(0, max(samples.setting.steps, min(_SHORTEST_RUN, samples.depth)))
    names = f"a majority of {voting.votes}", f"one call at thinking {level}"
    if known.votes.value < known.thinking.value:
        # The theorem is for large votes. This one must be near enough to its floor to show it.
        sure = known.winner == "votes" and vote.failure.value < known.thinking.value
        words, better, worse = " beats ".join(names), voting, thinker
    else:
        sure = known.winner == "thinking"
        words, better, worse = " beats ".join(reversed(names)), thinker, voting
    own = Contest(words=words, setup=setup, depth=depth, better=better, worse=worse, binding=sure)
    contests = [own]
    for mixed in (probe for probe in probes if probe.ensemble and probe.setting == samples.setting):
        if (floor := vote_floor(mixed)).value < known.votes.value:
            words = f"{names[0]} from {' and '.join(mixed.ensemble)} beats one model's"
            better, sure = (
                replace(voting, ensemble=mixed.ensemble),
                (floor.high or 0) < (known.votes.low or 0),
            )
            contests.append(dataclasses.replace(own, words=words, better=better, worse=voting, binding=sure))
    return contests


def _equal_budgets(
    votes: Sequence[DecisionRule], levels: Sequence[DecisionRule]
) -> tuple[DecisionRule, int | str]:
    """Return a vote and a thinking level of equal cost.

    Where thinking is set by effort, the vote is sized to the highest effort.
    """
    budgets = [rule.policy.thinking for rule in levels if isinstance(rule.policy.thinking, int)]
    if budgets:
        return votes[-1], max(min(budgets), round(votes[-1].output_tokens))
    hardest = max(levels, key=lambda rule: rule.output_tokens)
    return min(
        votes, key=lambda rule: abs(rule.output_tokens - hardest.output_tokens)
    ), hardest.policy.thinking or ""


def verifier_design(setup: JobSetup, depth: int, episodes: int) -> Design:
    """Return a probe of one agent, so that the load grows, with both verifiers on every reply."""
    setting = ProbeContext(policy=ONE_AGENT, steps=setup.task.steps_in(0, min(depth, _LONGEST_VERIFIED_RUN)))
    runs = len(held_out(setup, 6)[:episodes])
    return Design(
        name="verifier", setting=setting, problems=runs * setting.steps, depth=depth, objective="success"
    )


async def run_verifiers(session: Session, design: Design) -> list[Claim]:
    session.setup.progress.stage("Verifying")
    problems = (await sample_steps(session, design, held_out(session.setup, 6))).problems
    tally, loads = ProbedSteps(problems, 0), np.array([problem.load for problem in problems])
    gap, heavy = tally.failed("self") - tally.failed("fresh"), loads > np.median(loads)
    sizes = tally.by_episode(1 for _ in problems)
    growth = NOTHING_KNOWN
    if heavy.any():
        growth = paired_comparison(
            tally.by_episode(gap * np.where(heavy, 1 / heavy.mean(), -1 / (~heavy).mean())), sizes
        ).gain
    leads = {
        "a fresh verifier beats a self-check": tally.saving("fresh", "self"),
        f"its lead is larger above {np.median(loads):,.0f} tokens than below": growth,
    }
    return [Claim(words=words, gain=gain, episodes=len(sizes)) for words, gain in leads.items()]
