"""The jobs on which the advice is judged."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property

from handofftax.core.estimates import Objective
from handofftax.core.policy import Policy
from handofftax.models.simulator.catalogue import WORLDS
from handofftax.models.simulator.world import NoteLength, Placement, Sizes, World
from handofftax.theory.curves import Points

SWEPT_CHUNKS = (1, 2, 5, 10, 20)


@dataclass(frozen=True, eq=False)
class Case:
    name: str
    world: World
    depth: int = 50
    sizes: Sizes = field(default_factory=Sizes)
    """Its note is that of the first note length. The others are in the world's proportion to it."""
    note_tokens: tuple[int, ...] = (300,)
    objective: Objective = "success"
    window: int | None = None
    budget_scale: float = 1.0
    prefix_reuse: float = 0.0

    def sizes_for(self, note_tokens: int) -> Sizes:
        usual = self.world.note(self.note_tokens[0]).produced
        return replace(
            self.sizes, note=self.sizes.note * self.world.note(note_tokens).produced / max(usual, 1)
        )

    @cached_property
    def truth(self) -> dict[tuple[int, int], float]:
        """The true rate of every design that fits, by chunk and note length. One agent has note length 0."""
        rate = self.world.step_accuracy if self.objective == "step-accuracy" else self.world.success
        designs = [(chunk, note) for note in self.note_tokens for chunk in range(1, self.depth)]
        return {
            (chunk, note): rate(self.depth, chunk, note, self.sizes_for(note))
            for chunk, note in [*designs, (self.depth, 0)]
            if self.window is None or self._peak_load(chunk, note) <= self.window
        }

    def _peak_load(self, chunk: int, note_tokens: int) -> float:
        sizes = self.sizes_for(note_tokens)
        return sizes.base + max(sizes.step * chunk, sizes.note + sizes.step * min(chunk, self.depth - chunk))

    def rate(self, chunk: int, note_tokens: int) -> float:
        return self.truth.get((chunk, note_tokens) if chunk < self.depth else (self.depth, 0), 0.0)

    def rate_of(self, policy: Policy) -> float:
        return self.rate(policy.chunk or self.depth, policy.note_tokens)

    @property
    def best(self) -> float:
        return max(self.truth.values())

    @property
    def swept(self) -> list[Policy]:
        designs = [(chunk, note) for note in self.note_tokens for chunk in SWEPT_CHUNKS if chunk < self.depth]
        fitting = (design for design in [*designs, (self.depth, 0)] if design in self.truth)
        return [Policy(chunk=chunk, note_tokens=note) for chunk, note in fitting]

    def with_tax_on(self, placement: Placement) -> Case:
        return replace(self, name=f"{self.name}/{placement}", world=replace(self.world, placement=placement))


def _named(*names: str) -> list[Case]:
    return [Case(name, WORLDS[name]) for name in names]


SIX = [
    Case("ledger-20", WORLDS["ledger-bins"], depth=20),
    Case("ledger-50", WORLDS["ledger-bins"]),
    *_named("flat", "knee", "costly", "mild"),
]
TEN = [*SIX, *_named("steep", "cliff", "late-knee", "flat-costly")]
BROKEN = _named("growing-tax", "easy-start", "decaying-notes", "falling-first", "falling", "cascade", "drift")

# After the embedded models on `rooms`: about a thousand calls, against the clock, with a prefix cache.
_SMALL = Case(
    "small-rising",
    World(
        Points((300, 500, 750, 1050), (0.16, 0.20, 0.33, 0.42)),
        (NoteLength(16, 6, 0.35),),
        placement="early",
        difficulty_variance=0.05,
        cascade=0.3,
    ),
    depth=24,
    sizes=Sizes(base=180, step=33, note=6),
    note_tokens=(16,),
    objective="step-accuracy",
    budget_scale=0.007,
    prefix_reuse=1.0,
)
_FALLING = replace(_SMALL.world, curve=Points((300, 500, 750, 1050), (0.30, 0.29, 0.25, 0.19)), cascade=0.0)
SMALL = [_SMALL, replace(_SMALL, name="small-falling", world=_FALLING)]

GROUPS = {
    "six": SIX,
    "ten": TEN,
    "even": [case.with_tax_on("even") for case in SIX],
    "early": [case.with_tax_on("early") for case in SIX],
    "last": [case.with_tax_on("last") for case in SIX],
    "broken": BROKEN,
    "small": SMALL,
}
