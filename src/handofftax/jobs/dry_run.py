"""What assignments are expected to cost, before any is run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from handofftax.core import handoff
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Assignment
from handofftax.core.prices import Prices
from handofftax.jobs.results import DryRun
from handofftax.tasks import grading
from handofftax.tasks.base import Task

_TEMPLATE_TOKENS = 2
_EPISODES_SAMPLED = 10
_STANDARD_ERRORS_TO_DETECT = 2.8  # 1.96 for 95% confidence, and 0.84 for 80% power


@dataclass(frozen=True)
class Sizes:
    base_tokens: float
    step_tokens: float
    output_tokens: float


def guess_sizes(task: Task) -> Sizes:
    """From the text of a few episodes' first steps. Later steps may depend on replies, so none is drawn."""
    base = step = output = 0.0
    for index in range(_EPISODES_SAMPLED):
        episode = task.episode(index, task.depth)
        opening = [episode.system, *(message.content for message in episode.examples)]
        base += sum(estimate_tokens(text) + _TEMPLATE_TOKENS for text in opening)
        if (first := next(iter(episode.steps), None)) is not None:
            reply = estimate_tokens(grading.samples(first)[0])
            step += estimate_tokens(first.input) + reply + _TEMPLATE_TOKENS
            output += reply
    return Sizes(*(total / _EPISODES_SAMPLED for total in (base, step, output)))


def detectable_difference(rate: float, per_arm: float) -> float:
    return min(1.0, _STANDARD_ERRORS_TO_DETECT * math.sqrt(2 * rate * (1 - rate) / max(per_arm, 1)))


def expected_outlay(
    assignments: Iterable[Assignment], task: Task, sizes: Sizes, prices: Prices | None
) -> DryRun:
    calls = prompt = output = 0.0
    for assignment in assignments:
        policy = assignment.policy
        steps, notes, read, asked = _calls_of(
            assignment, task.steps_in(assignment.episode, assignment.depth), sizes
        )
        # A race takes at least this many samples, and a verifier or a selector may add more.
        samples, checks = policy.votes or policy.ahead_by or 1, bool(policy.verify)
        batch = policy.batch or 1
        thinking = policy.thinking if isinstance(policy.thinking, int) else 0
        turns = math.ceil(steps / batch)
        calls += turns * samples + steps * checks + notes
        # A batch's one call is as long as the last of the calls that it replaces.
        in_batches = read / batch + steps * sizes.step_tokens * (batch - 1) / (2 * batch)
        prompt += in_batches * samples + read * checks + asked
        output += steps * (samples + checks) * sizes.output_tokens + turns * samples * thinking
        output += notes * policy.note_tokens
    usd = None if prices is None else calls * prices.cost(prompt / max(calls, 1), output / max(calls, 1))
    return DryRun(calls=round(calls), prompt_tokens=round(prompt), output_tokens=round(output), usd=usd)


def _calls_of(assignment: Assignment, depth: int, sizes: Sizes) -> tuple[int, int, float, float]:
    """Steps and notes, and the prompt tokens of each."""
    policy = assignment.policy
    fitting = policy.compact_at_tokens and (policy.compact_at_tokens - sizes.base_tokens) / sizes.step_tokens
    chunk = min(depth, policy.chunk or (max(1, int(fitting)) if fitting else depth))

    def read(steps: int, carried: int) -> float:
        return steps * (sizes.base_tokens + carried) + sizes.step_tokens * steps * (steps + 1) / 2

    note = policy.note_tokens if policy.handoff == "note" else 0
    request = sizes.base_tokens + chunk * sizes.step_tokens + estimate_tokens(handoff.note_request(note))
    writes = policy.handoff == "note" and chunk < depth
    if assignment.forked:
        return depth - chunk, int(writes), read(depth - chunk, note), writes * request
    full, remainder = divmod(depth - chunk, chunk)
    notes = writes * (full + bool(remainder))
    return depth, notes, read(chunk, 0) + full * read(chunk, note) + read(remainder, note), notes * request
