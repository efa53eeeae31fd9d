"""Whether an agent does what its policy says. If it does not, every arm is the same arm."""

from collections.abc import Callable, Collection, Sequence
from itertools import pairwise

from handofftax.core.policy import Policy
from handofftax.routes.agent.estimate.runs import AgentOutcome, ObservedRun

_ENOUGH = 3
_SLACK = 1.25
"""Agents estimate a prompt before they send it, and count it in their own way."""
_SET_ON_PURPOSE = (
    *("note_prompt", "note_model", "votes", "vote_rule", "ahead_by", "ensemble"),
    *("verify", "batch", "thinking", "branches"),
)
_OF_EVERY_HANDOFF = ("note_tokens", "strategy", "keep_recent")


def fields_applied(results: Sequence[ObservedRun]) -> set[str]:
    """Return the fields that the agent says it applies, in every run that says anything."""
    said = [set(result.outcome.applied) for result in results if result.outcome.applied is not None]
    return set.intersection(*said) if said else set()


def unconfirmed(policy: Policy, outcome: AgentOutcome, compared: Collection[Policy]) -> list[str]:
    """Return the fields that this run would be credited with, though the agent did not say it applied them.

    The loads show when an agent hands off, so that needs no word from it. Every handoff has a note length, a
    strategy and a tail, so those count only where the `compared` policies differ in them.
    """
    if outcome.overflow and outcome.applied is None:
        return []
    fields = [name for name in _SET_ON_PURPOSE if getattr(policy, name) not in (None, False)]
    fields += ["thinking"] if policy.thinking == 0 else []
    if policy.hands_off:
        chains = [each for each in compared if each.hands_off]
        fields += [name for name in _OF_EVERY_HANDOFF if len({getattr(each, name) for each in chains}) > 1]
    return [name for name in fields if name not in (outcome.applied or ())]


def disobedience(
    results: Sequence[ObservedRun], *, final: bool = False, own_default: bool = False
) -> str | None:
    """Say how the agent ignores its policy, once that is plain.

    At the end, any unanimous evidence is enough. A coding agent has its `own_default`, and compacts by that
    where a policy sets no threshold.
    """
    for judge, words in _TESTS[: 1 if own_default else None]:
        judged = [(result, judge(result.policy, result.outcome)) for result in results]
        broken = [result for result, obeyed in judged if obeyed is False]
        tested = sum(obeyed is not None for _, obeyed in judged)
        if broken and (
            (len(broken) >= _ENOUGH and 2 * len(broken) >= tested) or (final and len(broken) == tested > 1)
        ):
            policy, outcome = broken[0].policy, broken[0].outcome
            return (
                f"In {len(broken)} of {tested} runs {words}. One had chunk={policy.chunk} and "
                f"compact_at_tokens={policy.compact_at_tokens}, and reported {outcome.handoffs} handoffs "
                f"in {len(outcome.loads)} steps, "
                f"with prompts from {outcome.loads[0]:,} to {max(outcome.loads):,} tokens."
            )
    return None


def _hands_off_when_due(policy: Policy, outcome: AgentOutcome) -> bool | None:
    """Return whether a run handed off when it was due, or None where it does not show that either way.

    An agent may go by steps or by tokens.
    """
    if not policy.hands_off or policy.options or outcome.failed_notes or outcome.overflow:
        return None
    overdue = []
    if policy.chunk is not None:
        overdue.append(not outcome.handoffs and len(outcome.loads) > policy.chunk + policy.keep_recent + 2)
    if (threshold := policy.compact_at_tokens) is not None:
        overdue.append(_overdue_by_tokens(policy, threshold, outcome))
    return False if all(overdue) else True if outcome.handoffs else None


def _overdue_by_tokens(policy: Policy, threshold: int, outcome: AgentOutcome) -> bool:
    if not outcome.handoffs:
        # The steps in the tail are kept anyway, so they cannot make a handoff due.
        before_tail = outcome.loads[1 : max(0, len(outcome.loads) - (policy.keep_recent + 1) // 2)]
        return sum(load > _SLACK * threshold for load in before_tail) >= 2
    # It hands off, but perhaps at a threshold of its own. Ours is rightly overrun where it leaves no room.
    if policy.handoff == "mask" or policy.chunk is not None or _restart(outcome) > threshold:
        return False
    growing = longest = 0
    for before, load in pairwise(outcome.loads):
        growing = growing + 1 if load > before > _SLACK * threshold else 0
        longest = max(longest, growing)
    return longest >= _ENOUGH


def _restart(outcome: AgentOutcome) -> int:
    """Return the largest prompt that followed a handoff, or else the first prompt."""
    return max((load for before, load in pairwise(outcome.loads) if load < before), default=outcome.loads[0])


def _stays_when_told(policy: Policy, outcome: AgentOutcome) -> bool | None:
    return None if policy.hands_off or policy.is_own_design else not outcome.handoffs


_TESTS: tuple[tuple[Callable[[Policy, AgentOutcome], bool | None], str], ...] = (
    (_hands_off_when_due, "it did not hand off when that was due"),
    (_stays_when_told, "it handed off though told not to"),
)
