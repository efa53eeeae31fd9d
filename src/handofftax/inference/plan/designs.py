"""Designs, their worth under a goal, and the options and policies that describe them."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike, NDArray

from handofftax.core.errors import BadInput, CannotFinish
from handofftax.core.policy import Policy
from handofftax.inference.plan import forecast
from handofftax.inference.plan.cost import Bill
from handofftax.inference.plan.goal import Goal
from handofftax.inference.plan.results import Option, estimates
from handofftax.inference.profile import Floats, Handoff, Ints, Profile

NEVER = -1e300
"""The log of a rate of zero. It is finite so that differences stay numbers."""

_UNFORECAST = ("note_prompt", "note_model", "keep_recent", "votes", "ahead_by", "verify", "batch", "thinking")


@dataclass(frozen=True, eq=False)
class Designs:
    """Chunk sizes that share a handoff. With no handoff, one agent. Arrays of draws are draws by designs."""

    profile: Profile
    goal: Goal
    chunks: Ints
    handoff: Handoff | None = None
    depths: Ints | None = None
    """One a design, in place of the goal's depth."""

    @classmethod
    def single(cls, profile: Profile, goal: Goal, depths: Ints | None = None) -> Designs:
        return cls(profile, goal, np.array([goal.depth]) if depths is None else depths, None, depths)

    def only(self, columns: ArrayLike) -> Designs:
        """Some of these designs, with whatever has been forecast for them already."""
        kept = np.atleast_1d(columns)
        fewer = replace(self, chunks=self.chunks[kept])
        for name in vars(self).keys() & {"log_success", "step_accuracy"}:
            vars(fewer)[name] = vars(self)[name][:, kept]
        return fewer

    @cached_property
    def bill(self) -> Bill:
        depth = self.goal.depth if self.depths is None else self.depths
        return Bill(self.profile, self.goal, depth, self.chunks, self.handoff)

    @cached_property
    def log_success(self) -> Floats:
        logs = forecast.log_success(self.profile, self.bill.depth, self.chunks, self.handoff)
        return np.where(self.bill.fits, logs, NEVER)

    @cached_property
    def step_accuracy(self) -> Floats:
        """A design that meets the window gets no step right from there on."""
        depth, window = self.bill.depth, self.goal.window or self.profile.window
        reached = depth
        if window is not None:
            room = np.minimum(self.chunks, steps_within(self.profile, window))
            reached = np.where(self.bill.fits, depth, np.minimum(room, depth))
        accuracy = forecast.step_accuracy(self.profile, np.maximum(reached, 1), self.chunks, self.handoff)
        return np.broadcast_to(accuracy * (reached / depth), (self.profile.draws, len(self.chunks)))

    @cached_property
    def log_rate(self) -> Floats:
        """Of success, or of step accuracy where the goal counts steps."""
        if not self.goal.counts_steps:
            return self.log_success
        with np.errstate(divide="ignore"):
            return np.maximum(np.log(self.step_accuracy), NEVER)

    @cached_property
    def rate(self) -> Floats:
        return np.exp(self.log_rate)

    @cached_property
    def log_worth(self) -> Floats:
        """What the objective maximises: the rate, or the rate for each unit of cost."""
        worth = self.log_rate
        if self.goal.objective == "cost-per-success":
            worth = worth - np.log(self.bill.cost)
        return np.where(self.bill.fits, worth, NEVER)

    @cached_property
    def merit(self) -> Floats:
        """One a design: the log of its worth averaged over the draws."""
        return _log_mean(self.log_worth)

    @cached_property
    def log_mean_rate(self) -> Floats:
        return _log_mean(self.log_rate)

    @cached_property
    def options(self) -> list[Option]:
        bill = self.bill
        success, accuracy = estimates(np.exp(self.log_success)), estimates(self.step_accuracy)
        usd, uncached = bill.usd(cache=self.goal.cache), bill.usd(cache=False)
        return [
            Option(
                chunk=chunk,
                policy=self._policy(chunk),
                note_tokens_produced=round(self.handoff.note_tokens_produced, 1) if self.handoff else 0,
                success=success[n],
                step_accuracy=accuracy[n],
                prompt_tokens=round(bill.prompt_tokens[n]),
                output_tokens=round(bill.output_tokens[n]),
                handoffs=int(bill.handoffs[n]),
                peak_load=round(bill.peak_load[n]),
                usd=None if usd is None else float(usd[n]),
                usd_uncached=None if uncached is None else float(uncached[n]),
                fits=bool(bill.fits[n]),
            )
            for n, chunk in enumerate(bill.chunk.tolist())
        ]

    def _policy(self, chunk: int) -> Policy:
        template, profile, handoff = self.goal.template, self.profile, self.handoff
        if handoff is None or not handoff.note_tokens:
            kept = template.strategy if handoff and template.strategy != "note" else None
            template = structs.replace(
                template, note_tokens=0, strategy=kept, note_prompt=None, note_model=None
            )
        elif template.strategy == "reset":
            template = structs.replace(template, strategy=None)
        if handoff is None:
            return structs.replace(template, chunk=None, compact_at_tokens=None, keep_recent=0)
        full = profile.base_tokens + handoff.added_tokens + profile.step_tokens * chunk
        # Measured steps vary in size, so the threshold sits halfway to the next one.
        threshold = full + (profile.step_tokens / 2 if profile.draws > 1 else 0)
        if window := self.goal.window or profile.window:
            threshold = min(threshold, window - self.bill.asking_tokens)
        return structs.replace(
            template,
            chunk=chunk,
            compact_at_tokens=max(1, math.ceil(threshold)),
            note_tokens=handoff.note_tokens,
        )


def _log_mean(logs: Floats) -> Floats:
    if len(logs) == 1:
        return np.asarray(logs[0])
    top = logs.max(axis=0)
    return np.asarray(top + np.log(np.exp(logs - top).mean(axis=0)))


def beats(worth: Floats | float, other: Floats | float) -> NDArray[np.bool_]:
    """Whether one log worth is above another by more than rounding."""
    return np.asarray(worth - other > 1e-12 + 1e-10 * np.abs(other))


def steps_within(profile: Profile, tokens: float, added_tokens: float = 0.0) -> int:
    """How many steps an agent takes before its prompt would pass `tokens`."""
    room = tokens - profile.base_tokens - added_tokens
    return int(np.clip(room // max(profile.step_tokens, 1e-9), 0, 2**40))


def considered_handoffs(profile: Profile, goal: Goal) -> list[Handoff]:
    known = {handoff.note_tokens: handoff for handoff in profile.handoffs}
    if goal.independent and 0 not in known:
        # An agent that starts afresh on independent records is the first agent over again.
        known[0] = Handoff(note_tokens=0, note_tokens_produced=0, added_tokens=0, tax=np.zeros(profile.draws))
    if missing := sorted(set(goal.note_tokens or ()) - set(known)):
        have = f"only for {', '.join(map(str, sorted(known)))}" if known else "nor for any other"
        raise BadInput(
            f"No tax is known for note_tokens {', '.join(map(str, missing))}, {have}. "
            "Measure that length with `measure --note-tokens`, or state its tax with --tax."
        )
    return [known[size] for size in sorted(set(goal.note_tokens or known))]


def designs_for(profile: Profile, policy: Policy, goal: Goal) -> Designs:
    """The design nearest to a policy: its own chunk, and the nearest note length that has a tax."""
    limit = policy.compact_at_tokens
    first = policy.chunk or (max(1, steps_within(profile, limit)) if limit else goal.depth)
    if first >= goal.depth:
        return Designs.single(profile, goal)
    handoffs = considered_handoffs(profile, replace(goal, note_tokens=None))
    if not handoffs:
        raise CannotFinish("No handoff has been measured, so a chain cannot be forecast.", "too_little_data")
    wanted = _allowance(policy)
    handoff = min(handoffs, key=lambda known: abs(math.log1p(known.note_tokens) - math.log1p(wanted)))
    chunk = policy.chunk or max(1, min(first, steps_within(profile, limit or 0, handoff.added_tokens)))
    return Designs(profile, goal, np.array([chunk]), handoff)


def forecast_policy(profile: Profile, policy: Policy, goal: Goal) -> Option:
    """The forecast for any policy. Where it departs from what was measured, `approximate` says how."""
    designs = designs_for(profile, policy, goal)
    option = designs.options[0]
    modelled = option.policy
    names = _UNFORECAST if designs.handoff else _UNFORECAST[3:]
    differing = [name for name in names if getattr(policy, name) != getattr(modelled, name)]
    if designs.handoff and policy.handoff != modelled.handoff:
        differing.insert(0, "strategy")
    gaps = [f"it ignores the policy's {', '.join(differing)}"] if differing else []
    if designs.handoff and modelled.note_tokens != _allowance(policy):
        gaps.append(f"it uses the tax measured at note_tokens {modelled.note_tokens}")
    approximate = f"This policy was not measured as it stands: {' and '.join(gaps)}." if gaps else None
    return structs.replace(option, policy=policy, approximate=approximate)


def _allowance(policy: Policy) -> int:
    return 0 if policy.handoff == "reset" else policy.note_tokens
