"""When to hand off, in numbers alone. The engine and a workload's replay both decide by these rules."""

from handofftax.core.policy import Policy

FEWEST_STEPS_BETWEEN = 2
"""A threshold never fires on two calls running, since one with no room would then double the bill."""


def is_due(policy: Policy, *, load: float, steps: int, handed_off: bool) -> bool:
    """Return whether a handoff is due before a call of this load, after an agent has taken `steps` steps."""
    if policy.chunk is not None:
        return steps >= policy.chunk
    rested = steps >= (FEWEST_STEPS_BETWEEN if handed_off else 1)
    return policy.compact_at_tokens is not None and load > policy.compact_at_tokens and rested


def is_overdue(policy: Policy, *, load: float, steps: int) -> bool:
    """Return whether a handoff is far past due, as it is for a whole history after a restart."""
    if policy.chunk is not None:
        return steps >= 2 * policy.chunk
    return policy.compact_at_tokens is not None and load > 1.5 * policy.compact_at_tokens


def may_have_been_due(policy: Policy, *, load: float, steps: int) -> bool:
    """Return whether a process that had the server's counts may have handed off before one of these steps.

    `load` is only an estimate.
    """
    if policy.chunk is not None:
        return steps > policy.chunk
    return policy.compact_at_tokens is not None and 2 * load > policy.compact_at_tokens


def has_room(threshold: int, *, kept: float) -> bool:
    """Return whether a fresh agent would start under the threshold.

    `kept` is what a handoff would leave of the prompt, without the input that awaits its reply.
    """
    return round(kept) < threshold


def sheds_enough(threshold: int, *, kept: float, shed: float) -> bool:
    """Return whether a handoff drops enough to be worth making.

    `shed` is what it would drop, less its note's allowance. It must drop more where it leaves no room.
    """
    return shed > 0 if has_room(threshold, kept=kept) else shed >= threshold


def steps_to_wait(failures: int) -> int:
    """Return the steps to wait after so many failed notes in a row.

    The wait grows, since each try pays for a whole prompt.
    """
    return 1 << min(max(failures - 2, 0), 4)
