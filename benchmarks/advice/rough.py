"""Jobs as they really come: uneven steps, hard stretches, and facts that a note may lose.

Their truth shares no code with the estimator or the forecaster.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from handofftax.advice.profile import Floats, Ints
from handofftax.core import handoff
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.prices import Prices

ANSWER_TOKENS = 5
ASKING_TOKENS = estimate_tokens(handoff.note_request(300))
WRAPPING_TOKENS = 30


@dataclass(frozen=True)
class Paths:
    """Policies by episodes by steps."""

    load: Floats
    position: Ints
    generation: Ints
    carried: Ints
    """The steps that the agent before took."""


@dataclass(frozen=True, kw_only=True, eq=False)
class RoughJob:
    name: str
    sizes: Floats
    """Episodes by steps: what each adds to the prompt, its reply included. 0 past an episode's end."""
    curve: Callable[[Floats], Floats]
    tax: float
    base: int = 200
    note: int = 100
    window: int | None = None
    own: Floats | float = 0.0
    """Nats that a step loses under any design."""
    hardness: Floats | float = 1.0
    """Multiplies what a step loses to its load and to the tax."""
    by_turn: float = 0.0
    """Nats lost for each earlier turn in the context, whatever its size."""
    tax_steps: int = 1
    tax_growth: float = 0.0
    needs: Ints | int = -1
    """The earlier step whose fact a step needs. Steps that need one fact fail together."""
    keep: float = 1.0
    """The chance that a note keeps a fact."""
    lost_once: bool = False
    """A fact that one note has kept is kept by all that follow."""
    inherited: bool = False
    """Every step after an error is wrong, across handoffs too."""
    fixed_luck: bool = False
    """A step has the same luck in every run, as at temperature 0."""
    repeatable: bool = False
    """The same request always gets the same reply, and every note reads the same."""
    asked_note: int | None = None
    """The note length that is asked for, where the notes are far shorter."""
    topped_up: bool = False
    """The study is measured to half of the budget first, and then resumed."""
    prices: Prices | None = None
    """With them, the budget is in dollars and the server caches prompts."""
    budget_scale: float = 1.0
    _rates: dict[Policy, float] = field(default_factory=dict, init=False, repr=False)

    objective = "success"

    @property
    def depth(self) -> int:
        return self.sizes.shape[1]

    @property
    def note_tokens(self) -> tuple[int]:
        return (self.asked_note or self.note,)

    @cached_property
    def lengths(self) -> Ints:
        return np.count_nonzero(self.sizes, axis=1)

    @cached_property
    def needed(self) -> Ints:
        return np.where(self.sizes > 0, self.needs, -1)

    @cached_property
    def restart(self) -> int:
        return self.base + self.note + WRAPPING_TOKENS

    def paths(self, policies: Sequence[Policy]) -> Paths:
        chunk = np.array([[policy.chunk or np.inf] for policy in policies])
        limit = np.array([[(not policy.chunk and policy.compact_at_tokens) or np.inf] for policy in policies])
        load = np.full((len(policies), len(self.sizes)), float(self.base))
        position, generation, carried = np.zeros((3, *load.shape), dtype=np.int64)
        steps = []
        for size in self.sizes.T:
            over = (load + size > limit) & (position > (generation > 0)) & (load > self.base + self.note)
            due = (size > 0) & (over | (position >= chunk))
            load, carried = np.where(due, self.restart, load) + size, np.where(due, position, carried)
            position, generation = np.where(due, 1, position + 1), generation + due
            steps.append((load, position, generation, carried))
        return Paths(*(np.stack(column, axis=2) for column in zip(*steps, strict=True)))

    def losses(self, paths: Paths) -> Floats:
        """Of each step, apart from the facts that it needs."""
        paying = (paths.generation > 0) & (paths.position <= self.tax_steps)
        tax = paying * self.tax / self.tax_steps * (np.maximum(paths.carried, 1) / 8) ** self.tax_growth
        by_context = self.curve(paths.load) + self.by_turn * (paths.position - 1) + tax
        return (self.hardness * by_context + self.own) * (self.sizes > 0)

    def notes_crossed(self, paths: Paths) -> Ints:
        """For each step, the notes that could have lost its fact."""
        source = np.broadcast_to(np.maximum(self.needed, 0), paths.generation.shape)
        crossed = (paths.generation - np.take_along_axis(paths.generation, source, 2)) * (self.needed >= 0)
        return np.minimum(crossed, 1) if self.lost_once else crossed

    def rates(self, policies: Sequence[Policy]) -> Floats:
        """The true chance of success, over all the episodes."""
        if new := [policy for policy in policies if policy not in self._rates]:
            paths, last_need = self.paths(new), np.zeros(self.sizes.shape, dtype=bool)
            for episode, facts in enumerate(self.needed):
                last_need[episode, self.depth - 1 - np.unique(facts[::-1], return_index=True)[1]] = True
            lost = self.losses(paths) - math.log(self.keep) * self.notes_crossed(paths) * last_need
            fits = paths.load.max(axis=2) <= (self.window or np.inf)
            self._rates.update(zip(new, (fits * np.exp(-lost.sum(axis=2))).mean(axis=1), strict=True))
        return np.array([self._rates[policy] for policy in policies])

    def thresholds(self, count: int) -> list[Policy]:
        """From room for two steps to the longest prompt that one agent would need, or the window."""
        peak = min(self.base + self.sizes.sum(axis=1).max(), (self.window or np.inf) - 2 * ASKING_TOKENS)
        sizes = np.geomspace(self.restart + 2 * self.sizes.sum() / self.lengths.sum(), peak, count)
        return [Policy(compact_at_tokens=int(size), note_tokens=self.note) for size in sizes]

    @cached_property
    def best(self) -> float:
        chunks = np.unique(np.geomspace(1, self.depth - 1, 60).round()).astype(int).tolist()
        by_steps = [Policy(chunk=chunk, note_tokens=self.note) for chunk in chunks]
        return float(self.rates([ONE_AGENT, *by_steps, *self.thresholds(60)]).max())

    @property
    def swept(self) -> list[Policy]:
        """With no window, the last threshold is one agent."""
        return self.thresholds(6)

    def rate_of(self, policy: Policy) -> float:
        return float(self.rates([policy])[0])


def heavy(episodes: int, depth: int) -> Floats:
    """From 1,000 to 20,000 tokens, with a long tail."""
    return np.random.default_rng(0).lognormal(7.7, 0.9, (episodes, depth)).clip(1000, 20000).round()


def linear(level: float, slope: float = 0.0, knee: float = 0.0) -> Callable[[Floats], Floats]:
    return lambda load: level + slope * np.maximum(load - knee, 0)


def _late_facts(name: str, depth: int, size: int, level: float) -> RoughJob:
    needs = np.maximum(np.arange(depth) - (depth - 3), -1)
    sizes = np.full((40, depth), size)
    return RoughJob(name=name, sizes=sizes, curve=linear(level, 4e-6), tax=0.005, keep=0.85, needs=needs)


def _big_hard(name: str, share: float, size: int, own: float, level: float, tax: float) -> RoughJob:
    big = np.random.default_rng(0).random((40, 30)) < share
    return RoughJob(name=name, sizes=np.where(big, size, 100), curve=linear(level), tax=tax, own=own * big)


def _hard_end(name: str, steps: int, own: float, level: float) -> RoughJob:
    ending = np.arange(100) >= 100 - steps
    return RoughJob(name=name, sizes=np.full((40, 100), 100), curve=linear(level), tax=0.02, own=own * ending)


LISTED = [
    RoughJob(
        name="overflow", sizes=heavy(60, 110) // 20, curve=linear(0.001), tax=0.15, base=250, window=10_000
    ),
    _late_facts("late-facts-steep", 100, 100, 0.001),
    _late_facts("late-facts-50", 50, 200, 0.002),
    _big_hard("big-hard", 0.1, 3000, 0.2, 0.001, 0.01),
    _big_hard("big-hard-mild", 0.2, 1000, 0.06, 0.002, 0.02),
    RoughJob(
        name="lengths",
        sizes=200 * (np.arange(200) < np.resize([8, 10, 12, 12, 12, 100, 150, 200], 40)[:, None]),
        curve=linear(0.002, 4e-6, 5000),
        tax=0.05,
    ),
    _hard_end("hard-phase", 20, 0.04, 0.001),
    _hard_end("hard-last", 1, 0.5, 0.002),
    RoughJob(
        name="inherited", sizes=np.full((60, 30), 300), curve=linear(0.002, 3e-6), tax=0.02, inherited=True
    ),
]

FRONTIER = RoughJob(
    name="frontier-fits",
    sizes=(1000 + np.random.default_rng(0).lognormal(5.7, 1.2, (30, 100))).clip(max=20000).round(),
    curve=linear(0.001, 5e-8, 40_000),
    tax=0.02,
    base=5000,
    note=300,
    window=200_000,
    prices=Prices(input=3, output=15, cache_read=0.3, cache_write=3.75),
)


def rough(seed: int) -> RoughJob:
    """Each seed gives another mix. One agent's run takes from about 50,000 tokens to a million."""
    rng = np.random.default_rng([seed, *b"rough"])

    def between(low: float, high: float) -> float:
        return math.exp(rng.uniform(math.log(low), math.log(high)))

    def has(chance: float) -> bool:
        return bool(rng.random() < chance)

    episodes, depth = round(between(15, 100)), round(between(20, 130))
    lengths = np.full((episodes, 1), depth)
    if has(0.35):
        lengths = (depth * rng.uniform(0.25, 1, lengths.shape) ** rng.choice([1, 2])).round().clip(4)
        depth = int(lengths.max())
    step = np.arange(depth)
    live, share = step < lengths, (step + 1) / lengths
    shape = [
        np.ones(live.shape),
        rng.lognormal(0, 0.9, live.shape).clip(0.2, 10),
        np.where(rng.random(live.shape) < 0.12, between(5, 25), 1),
        rng.lognormal(0, 0.5, live.shape) * (0.3 + 2 * share),
        rng.lognormal(0, 0.4, live.shape) * rng.lognormal(0, 0.6, lengths.shape),
    ][rng.choice(5, p=[0.3, 0.25, 0.2, 0.1, 0.15])]
    mean_step = between(1e5, 2e6) / np.mean(lengths**2)
    sizes = live * np.maximum((mean_step * shape / shape[live].mean()).round(), 15)
    base, note, span = round(between(100, 1000)), round(between(80, 300)), np.median(sizes.sum(axis=1))
    fresh, tax = between(0.04, 0.4) / lengths.mean(), between(0.004, 0.15)

    own, hardness = np.zeros(live.shape), np.ones(live.shape)
    middle = rng.uniform(0.1, 0.8)
    for chance, where in (
        (0.3, (sizes / sizes[live].mean()) ** rng.choice([1, 2])),
        (0.1, np.roll(sizes, 1, axis=1) > 2 * sizes[live].mean()),
        (0.2, step >= lengths - rng.choice([1, 1, 3])),
        (0.2, (middle < share) & (share <= middle + 0.2)),
        (0.1, step < 2),
        (0.1, step % rng.integers(4, 11) == 3),
        (0.1, share),
        (0.2, rng.random(live.shape) < 0.04),
    ):
        if has(chance):
            own += between(0.1, 0.6) * episodes * live * where / max(np.sum(live * where), 1)
    if has(0.5):
        hardness *= rng.lognormal(-0.18, 0.6, lengths.shape)
    if has(0.15):
        hardness *= (sizes / sizes[live].mean()).clip(0.1)
    if has(0.15):
        hardness[:, :3] = 0

    needs, keep = np.full(live.shape, -1), 1.0
    if has(0.45):
        needs, keep = _facts(rng, step, lengths.astype(int), sizes), 1 - between(0.01, 0.2)
    window = base + note + 2 * int(sizes.max()) + round(span * rng.uniform(0.35, 1.1))
    return RoughJob(
        name="rough",
        sizes=sizes,
        curve=_curve(rng, fresh, between(1, 30), base, span),
        tax=tax,
        base=base,
        note=note,
        window=window if has(0.25) else None,
        own=own,
        hardness=hardness,
        by_turn=has(0.12) * between(1, 10) * fresh / depth,
        tax_steps=int(rng.choice([1, 1, 3, 8])),
        tax_growth=has(0.2) * rng.uniform(0.3, 1),
        needs=needs,
        keep=keep,
        lost_once=has(0.3),
        inherited=has(0.15),
        fixed_luck=has(0.15),
    )


def _facts(rng: np.random.Generator, step: Ints, lengths: Ints, sizes: Floats) -> Ints:
    every, back = rng.integers(5, 15), max(round(rng.uniform(0.1, 0.5) * np.median(lengths)), 1)
    earlier = rng.integers(np.maximum(step, 1), size=(len(lengths), len(step)))
    choices = [
        step - (lengths - rng.integers(1, 4)),
        np.where((step >= lengths // 2) & (step < lengths // 2 + 3), step - lengths // 2, -1),
        np.where(step % every == every - 1, step - back, -1),
        np.where(step % every == every - 1, 0, -1),
        np.where(rng.random(earlier.shape) < 4 / lengths, earlier, -1),
        np.where(sizes > np.quantile(sizes[sizes > 0], 0.9), step - back, -1),
    ]
    return np.broadcast_to(np.maximum(choices[rng.integers(len(choices))], -1), earlier.shape)


def _curve(
    rng: np.random.Generator, fresh: float, rise: float, base: float, span: float
) -> Callable[[Floats], Floats]:
    turn = rng.uniform(0.15, 0.8)
    shape = [
        lambda x: 0 * x,
        lambda x: 0 * x,
        lambda x: x,
        lambda x: x**2,
        lambda x: np.maximum(x - turn, 0) / (1 - turn),
        lambda x: 0.5 * (x > turn),
        lambda x: 0.5 * np.sqrt(x),
        lambda x: np.exp(-(((x - turn) / 0.15) ** 2)),
    ][rng.integers(8)]
    return lambda load: np.minimum(fresh * (1 + rise * shape(np.maximum(load - base, 0) / span)), 1.0)
