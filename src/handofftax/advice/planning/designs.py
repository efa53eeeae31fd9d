"""Designs, their worth under a goal, and the options and policies that describe them."""

from __future__ import annotations

import math
from dataclasses import dataclass, fields, is_dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from handofftax.advice.bill import Bill, Tariff, bill
from handofftax.advice.candidates import NEVER, log_mean, log_of
from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.profile import Flags, Floats, HandoffCost, Ints, Profile
from handofftax.advice.replay import Carryover, EqualReplay, EqualSteps, Layout
from handofftax.advice.results import Option, estimates
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy
from handofftax.theory.curves import Curve


@dataclass(frozen=True, eq=False)
class Designs:
    """Chunk sizes that share a handoff, or one agent if there is no handoff. Arrays are draws by designs."""

    profile: Profile
    goal: Goal
    chunks: Ints
    handoff: HandoffCost | None = None
    depths: Ints | None = None
    """One a design, in place of the goal's depth."""
    first: int | None = None
    """The first agent's steps, where they are not the chunk."""

    @classmethod
    def single(cls, profile: Profile, goal: Goal, depths: Ints | None = None) -> Designs:
        return cls(profile, goal, np.array([goal.depth]) if depths is None else depths, None, depths)

    def only(self, columns: ArrayLike) -> Self:
        """Return some of these designs, keeping whatever has been forecast for them already."""
        kept = np.atleast_1d(columns)
        fewer = replace(self, chunks=self.chunks[kept])
        for name in vars(self).keys() & {"log_success", "step_accuracy"}:
            vars(fewer)[name] = vars(self)[name][:, kept]
        return fewer

    @property
    def window(self) -> float:
        return self.goal.window or self.profile.window or math.inf

    @cached_property
    def carryover(self) -> Carryover:
        """The tokens that a handoff adds. The measured size includes the messages and masks that it keeps."""
        if self.handoff is None:
            return Carryover()
        asked = Policy(note_tokens=self.handoff.note_tokens, note_prompt=self.goal.template.note_prompt)
        return Carryover.of(asked, note=self.handoff.added_tokens, written=self.handoff.note_tokens_produced)

    @cached_property
    def layout(self) -> Layout:
        return Layout.of(self.goal.depth if self.depths is None else self.depths, self.chunks, self.first)

    @cached_property
    def replay(self) -> EqualReplay:
        return EqualReplay(equal_steps(self.profile), self.layout, self.carryover)

    @property
    def handoffs(self) -> Ints:
        return self.layout.handoffs

    @property
    def longest_agent(self) -> Floats:
        """The most steps that any agent of a chain takes. It is infinite for one agent."""
        return np.where(self.handoffs > 0, np.maximum(self.layout.first, self.layout.chunk), np.inf)

    @property
    def by_threshold(self) -> Flags:
        """Whether each design cuts a task's uneven steps at a threshold, and not after a number of them."""
        return np.zeros(len(self.chunks), dtype=bool)

    @property
    def peak_load(self) -> Floats:
        return self.replay.peak_load

    @cached_property
    def fits(self) -> Flags:
        return self.replay.longest_prompt <= self.window

    def _billed(self, tariff: Tariff) -> Bill:
        return bill(self.replay.calls(tariff.breaks), tariff)

    @cached_property
    def bill(self) -> Bill:
        return self._billed(self.goal.tariff(cache=self.goal.cache))

    @cached_property
    def log_success(self) -> Floats:
        logs = forecast.log_success(self.profile, self.layout.depth, self.chunks, self.handoff, self.first)
        return np.where(self.fits, logs, NEVER)

    @cached_property
    def step_accuracy(self) -> Floats:
        """A design that meets the window gets no step right from there on."""
        reached = depth = self.layout.depth
        if not self.fits.all():
            room = np.minimum(self.layout.first, steps_within(self.profile, self.window))
            reached = np.where(self.fits, depth, room)
        steps = np.maximum(reached, 1)
        accuracy = forecast.step_accuracy(self.profile, steps, self.chunks, self.handoff, self.first)
        return np.broadcast_to(accuracy * (reached / depth), (self.profile.draws, len(self.chunks)))

    @cached_property
    def log_rate(self) -> Floats:
        """The log of success, or of step accuracy where the goal counts steps."""
        return log_of(self.step_accuracy) if self.goal.counts_steps else self.log_success

    @cached_property
    def rate(self) -> Floats:
        return np.exp(self.log_rate)

    @cached_property
    def log_worth(self) -> Floats:
        """The log of what the objective maximises: the rate, or the rate for each unit of cost."""
        worth = self.log_rate
        if self.goal.objective == "cost-per-success":
            worth = worth - np.log(self.bill.cost)
        return np.where(self.fits, worth, NEVER)

    @cached_property
    def merit(self) -> Floats:
        """One a design: the log of its worth averaged over the draws."""
        return log_mean(self.log_worth)

    def one_agent(self) -> Designs:
        return Designs.single(self.profile, self.goal)

    @cached_property
    def options(self) -> list[Option]:
        whole = self.one_agent().bill
        usual = float(whole.usd[0]) if whole.usd is not None else 0.0
        usual = usual or round(whole.prompt_tokens[0]) + round(whole.output_tokens[0])
        success, accuracy = estimates(np.exp(self.log_success)), estimates(self.step_accuracy)
        usd, uncached = self.bill.usd, self._billed(self.goal.tariff(cache=False)).usd
        return [
            Option(
                chunk=chunk,
                policy=self._policy(n),
                note_tokens_produced=round(self.handoff.note_tokens_produced, 1) if self.handoff else 0,
                success=success[n],
                step_accuracy=accuracy[n],
                calls=float(self.bill.calls[n]),
                prompt_tokens=round(self.bill.prompt_tokens[n]),
                output_tokens=round(self.bill.output_tokens[n]),
                handoffs=int(self.handoffs[n]),
                longest_path=int(self.layout.depth[n]),
                peak_load=round(self.peak_load[n]),
                usd=None if usd is None else float(usd[n]),
                usd_uncached=None if uncached is None else float(uncached[n]),
                fits=bool(self.fits[n]),
            ).saving_on(usual)
            for n, chunk in enumerate(self.layout.chunk.tolist())
        ]

    def _policy(self, place: int) -> Policy:
        template, handoff = self.goal.template, self.handoff
        if handoff is None or not handoff.note_tokens:
            kept = template.strategy if handoff and template.strategy != "note" else None
            template = structs.replace(
                template, note_tokens=0, strategy=kept, note_prompt=None, note_model=None
            )
        elif template.strategy == "reset":
            template = structs.replace(template, strategy=None)
        if handoff is None:
            return structs.replace(template, chunk=None, compact_at_tokens=None, keep_recent=0)
        chunk, threshold = self._trigger(place)
        return structs.replace(
            template, chunk=chunk, compact_at_tokens=threshold, note_tokens=handoff.note_tokens
        )

    def _trigger(self, place: int) -> tuple[int | None, int]:
        """Return the chunk size, and the threshold that stands for it in agents that count no steps."""
        profile, chunk, carryover = self.profile, int(self.layout.chunk[place]), self.carryover
        full = profile.base_tokens + carryover.note + profile.step_tokens * chunk
        # Measured steps vary in size, so the threshold sits halfway to the next one.
        threshold = full + (profile.step_tokens / 2 if profile.draws > 1 else 0)
        asking = carryover.asking and carryover.asking + profile.output_tokens
        return chunk, max(1, math.ceil(min(threshold, self.window - asking)))


def equal_steps(profile: Profile) -> EqualSteps:
    return EqualSteps(profile.base_tokens, profile.step_tokens, profile.output_tokens)


def steps_within(profile: Profile, tokens: float, added_tokens: float = 0.0) -> int:
    """Return how many steps an agent takes before its prompt would pass `tokens`."""
    room = tokens - profile.base_tokens - added_tokens
    return int(np.clip(room // max(profile.step_tokens, 1e-9), 0, 2**40))


def considered_handoffs(profile: Profile, goal: Goal) -> list[HandoffCost]:
    known = {handoff.note_tokens: handoff for handoff in profile.handoffs}
    if goal.independent and 0 not in known:
        # An agent that starts afresh on independent records is the first agent over again.
        known[0] = HandoffCost.stated(0, np.zeros(profile.draws))
    if missing := sorted(set(goal.note_tokens or ()) - set(known)):
        have = f"only for {', '.join(map(str, sorted(known)))}" if known else "nor for any other"
        raise BadInput(
            f"No tax is known for note_tokens {', '.join(map(str, missing))}, {have}. "
            "Measure that length with `measure --note-tokens`, or state its tax with --tax."
        )
    return [known[size] for size in sorted(set(goal.note_tokens or known))]


def sketched(profile: Profile) -> Profile:
    """Return a profile of one draw as two equal draws.

    Long runs are then summed on a grid, which is quick and nearly exact.
    """
    if profile.draws > 1:
        return profile
    return replace(profile, difficulty_variance=np.repeat(profile.difficulty_variance, 2))


def thinned(profile: Profile, most: int) -> Profile:
    """Return the profile with at most `most` of its draws, evenly spaced."""
    if profile.draws <= most:
        return profile
    kept = np.linspace(0, profile.draws - 1, most).round().astype(np.intp)

    def thin(value: Any) -> Any:
        if isinstance(value, np.ndarray):
            return value[kept] if len(value) == profile.draws else value
        if isinstance(value, tuple):
            return tuple(map(thin, value))
        if is_dataclass(value) and not isinstance(value, type | Curve):
            drawn = (part.name for part in fields(value) if part.name != "knots")
            return replace(value, **{name: thin(getattr(value, name)) for name in drawn})
        return value

    fewer: Profile = thin(replace(profile, recorded=None))
    return fewer
