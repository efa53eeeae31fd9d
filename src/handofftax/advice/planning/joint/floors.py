"""What no amount of voting or thinking removes: Theorem 6, and Corollary 4 for a long job."""

import math
from collections.abc import Iterator, Sequence

import msgspec

from handofftax.advice.goal import Goal
from handofftax.advice.probes import Probe
from handofftax.advice.results import Floors
from handofftax.core.caveats import Caveat
from handofftax.core.estimates import Estimate


def vote_floor(probe: Probe) -> Estimate:
    return msgspec.convert(probe.findings["samples"]["vote_floor"], Estimate)


def floors(probes: Sequence[Probe]) -> Floors | None:
    """Return the failure floors of voting and of thinking, where both were probed on the same design."""
    own = {probe.name: probe for probe in probes if not probe.ensemble}
    if not {"samples", "thinking"} <= own.keys() or own["samples"].setting != own["thinking"].setting:
        return None
    votes = vote_floor(own["samples"])
    thinking = msgspec.convert(own["thinking"].findings["thinking_floor"], Estimate)
    if (votes.high or 0) < (thinking.low or 0):
        return Floors(votes=votes, thinking=thinking, winner="votes")
    thinks = (thinking.high or 0) < (votes.low or 0)
    return Floors(votes=votes, thinking=thinking, winner="thinking" if thinks else "undecided")


def allowed_failure(goal: Goal, rate: float) -> float:
    """Return the highest failure rate of a step at which the job still reaches `rate`."""
    return 1 - rate if goal.counts_steps else -math.expm1(math.log(rate) / goal.depth)


def shared_failures(probes: Sequence[Probe], goal: Goal, rate: float) -> Iterator[Caveat]:
    """Warn if every probe of samples shows a floor that by itself keeps the job under `rate`."""
    sampled = [
        probe for probe in probes if probe.name == "samples" and not probe.findings["seem_independent"]
    ]
    if not sampled or len(sampled) < sum(probe.name == "samples" for probe in probes):
        return
    floor = min(map(vote_floor, sampled), key=lambda each: each.low or 0)
    allowed = allowed_failure(goal, rate)
    if (floor.low or 0) > allowed:
        yield Caveat(
            "shared_failures",
            f"No k will do, and no number of votes: on {one_in(floor.value)} steps (at least "
            f"{one_in(floor.low or 0)}) most samples are wrong together, and {100 * rate:g}% allows "
            f"{one_in(allowed)}. Only samples that fail apart can help, such as another model's.",
        )


def unproven_floor(probe: Probe, goal: Goal) -> Caveat:
    return Caveat(
        "unproven_floor",
        f"The forecast takes samples to fail independently, as they seemed to on the {probe.problems:,} "
        f"steps probed. Shared failures on up to {one_in(vote_floor(probe).high or 0)} steps could have "
        f"gone unseen, and this job has {goal.depth:,} steps: the interval's low end allows for them.",
    )


def one_in(rate: float) -> str:
    if rate <= 0:
        return "none"
    return f"1 in {float(f'{1 / rate:.2g}'):,.0f}" if rate < 0.1 else f"{100 * rate:.0f} in 100"
