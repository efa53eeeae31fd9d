"""What assignments are expected to cost, before any is run."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from handofftax.advice.bill import Bill, Calls, Tariff, bill
from handofftax.advice.gate import least_fall
from handofftax.advice.replay import EqualSteps
from handofftax.advice.trial import StoredForecast
from handofftax.core.caveats import Caveat
from handofftax.core.display import Displayable
from handofftax.core.messages import estimate_tokens, tools_text
from handofftax.core.policy import Assignment, Policy
from handofftax.core.prices import Prices
from handofftax.tasks import grading
from handofftax.tasks.base import Task

_TEMPLATE_TOKENS = 2
_EPISODES_SAMPLED = 10
STANDARD_ERRORS_TO_DETECT = 2.8  # 1.96 for 95% confidence, and 0.84 for 80% power


@dataclass(frozen=True, kw_only=True)
class DryRun(Displayable):
    """What a command would spend, from `dry_run=True`. Nothing was sent, and nothing was stored.

    Attributes:
        calls: The calls that it would make.
        prompt_tokens: The tokens that they would read.
        output_tokens: The tokens that they would write.
        usd: With the cache's discount only where a study has shown it. None when the price is unknown.
        detectable: The smallest difference that this much would detect four times in five, as a share.
        detectable_in: What that is a difference in.
        remark: Anything more to know before spending.
        warnings: About how the task's file was read. Each has a `code` and a `message`.
    """

    calls: int
    prompt_tokens: int
    output_tokens: int
    usd: float | None = None
    detectable: float | None = None
    detectable_in: str = ""
    remark: str = ""
    warnings: tuple[Caveat, ...] = ()

    @property
    def tokens(self) -> int:
        return self.prompt_tokens + self.output_tokens

    def __add__(self, other: "DryRun") -> "DryRun":
        return replace(
            self,
            calls=self.calls + other.calls,
            prompt_tokens=self.prompt_tokens + other.prompt_tokens,
            output_tokens=self.output_tokens + other.output_tokens,
            usd=None if self.usd is None or other.usd is None else self.usd + other.usd,
        )

    def to_dict(self) -> dict[str, Any]:
        return {"dry_run": True, **vars(self), "warnings": msgspec.to_builtins(list(self.warnings))}


def guess_sizes(task: Task) -> EqualSteps:
    """Guess the sizes from the text of a few episodes' first steps.

    Later steps may depend on replies, so none is drawn.
    """
    base = step = output = 0.0
    for index in range(_EPISODES_SAMPLED):
        episode = task.episode(index, task.depth)
        opening = [episode.system, *(message.text for message in episode.examples)]
        base += estimate_tokens(tools_text(episode.tools))
        base += sum(estimate_tokens(text) + _TEMPLATE_TOKENS for text in opening)
        if (first := next(iter(episode.steps), None)) is not None:
            reply = estimate_tokens(grading.samples(first)[0])
            step += estimate_tokens(first.input) + reply + _TEMPLATE_TOKENS
            step += estimate_tokens(first.result) if first.call and isinstance(first.result, str) else 0
            output += reply
    return EqualSteps(*(total / _EPISODES_SAMPLED for total in (base, step, output)))


def detectable_difference(rate: float, per_arm: float) -> float:
    return min(1.0, STANDARD_ERRORS_TO_DETECT * math.sqrt(2 * rate * (1 - rate) / max(per_arm, 1)))


def trial_outlay(forecast: StoredForecast, episodes: int, measure: str) -> DryRun:
    """Return a trial's cost from its forecast, so that it agrees with the cost in the plan."""
    cost, trials = forecast.cost, episodes * forecast.trials_an_episode
    rate = float(np.clip(np.mean([each.value for each in forecast.rates]), 0.05, 0.95))
    return DryRun(
        calls=round(episodes * cost.calls),
        prompt_tokens=round(episodes * cost.prompt_tokens),
        output_tokens=round(episodes * cost.output_tokens),
        usd=cost.usd and episodes * cost.usd,
        detectable=least_fall(forecast.rates[0], trials)
        if forecast.gate
        else detectable_difference(rate, trials),
        detectable_in=measure,
    )


def expected_outlay(
    assignments: Iterable[Assignment], task: Task, sizes: EqualSteps, prices: Prices | None
) -> DryRun:
    """Estimate the cost of runs with nothing cached, since a server's cache is not yet known."""
    runs = Counter(
        (each.policy, task.steps_in(each.episode, each.depth), each.forked) for each in assignments
    )
    made = (
        replace(calls, count=calls.count * count)
        for (policy, depth, forked), count in runs.items()
        for calls in run_calls(policy, depth, sizes, forked=forked)
    )
    return as_dry_run(total_of(made, prices))


def total_of(made: Iterable[Calls], prices: Prices | None) -> Bill:
    return Bill.joined(
        [bill([calls], Tariff.of(prices)).total() for calls in (Calls(0, 0, count=0), *made)]
    ).total()


def as_dry_run(total: Bill, most_usd: float | None = None) -> DryRun:
    return DryRun(
        calls=round(float(total.calls)),
        prompt_tokens=int(total.prompt_tokens),
        output_tokens=int(total.output_tokens),
        usd=None if total.usd is None else min(float(total.usd), most_usd or math.inf),
    )


def run_calls(policy: Policy, depth: int, sizes: EqualSteps, *, forked: bool = False) -> Iterator[Calls]:
    """Yield the calls of a run: its steps, the checks of them, and its notes."""
    replay = sizes.run(depth).replay(policy)
    loads, notes = replay.loads, replay.note_loads
    if forked:
        # The first agent's steps are another run's, and the second agent goes on to the end.
        first = int(replay.handoffs.argmax()) or depth
        loads = loads[first : first + 1] + sizes.step_tokens * np.arange(depth - first)
        notes = notes[: first + 1]
    # A race takes at least this many samples, and a verifier or a selector may add more.
    samples, batch = policy.votes or policy.ahead_by or 1, policy.batch or 1
    thinking = policy.thinking if isinstance(policy.thinking, int) else 0
    # A batch's one call is as long as the last of the calls that it replaces.
    ends = np.minimum(np.arange(batch, len(loads) + batch, batch), len(loads))
    yield Calls(loads[ends - 1], np.diff(ends, prepend=0) * sizes.output_tokens + thinking, count=samples)
    yield Calls(loads, sizes.output_tokens, count=int(bool(policy.verify)))
    yield Calls(notes[notes > 0], replay.carryover.written, note=True)
