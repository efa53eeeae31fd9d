"""What assignments are expected to cost, before any is run."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass

from handofftax import handoff
from handofftax.policy import Assignment
from handofftax.prices import Prices
from handofftax.records import estimate_tokens
from handofftax.results import DryRun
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
        steps, notes, read = _calls_of(assignment, task.steps_in(assignment.episode, assignment.depth), sizes)
        policy = assignment.policy
        samples = (policy.votes or policy.ahead_by or 1) + bool(policy.verify)
        calls += steps * samples / (policy.batch or 1) + notes
        prompt += read * samples
        output += steps * samples * sizes.output_tokens + notes * policy.note_tokens
    usd = None if prices is None else calls * prices.cost(prompt / max(calls, 1), output / max(calls, 1))
    return DryRun(calls=round(calls), prompt_tokens=round(prompt), output_tokens=round(output), usd=usd)


def _calls_of(assignment: Assignment, depth: int, sizes: Sizes) -> tuple[int, int, float]:
    """Steps, notes, and the prompt tokens of both."""
    policy = assignment.policy
    fitting = policy.compact_at_tokens and (policy.compact_at_tokens - sizes.base_tokens) / sizes.step_tokens
    chunk = min(depth, policy.chunk or (max(1, int(fitting)) if fitting else depth))

    def read(steps: int, carried: int) -> float:
        return steps * (sizes.base_tokens + carried) + sizes.step_tokens * steps * (steps + 1) / 2

    note = policy.note_tokens
    request = sizes.base_tokens + chunk * sizes.step_tokens + estimate_tokens(handoff.note_request(note))
    writes = policy.handoff == "note" and chunk < depth
    if assignment.forked:
        return depth - chunk, int(writes), writes * request + read(depth - chunk, note)
    full, remainder = divmod(depth - chunk, chunk)
    notes = writes * (full + bool(remainder))
    return depth, notes, read(chunk, 0) + full * read(chunk, note) + read(remainder, note) + notes * request
