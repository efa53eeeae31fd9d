"""What is known of a model on a task, as draws. A typed what-if is a profile with one draw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from handofftax.advice.probes import Probe
from handofftax.core.caveats import Caveat

Flags = NDArray[np.bool_]
Floats = NDArray[np.float64]
Ints = NDArray[np.int64]

REFERENCE_CHUNK = 8
BAND_STARTS = np.array([1, 2, 4, 8])
"""A step's share of the tax depends on its position in its chunk: 1, 2-3, 4-7, or 8 and later."""
GENERATIONS = np.array([0.0, 1, 2, 4, 8, 32, 128])
"""The knots of a loss that falls due later, in handoffs so far."""
PARTS = 20
NEAR_A_CUT = 2
"""The half-life, in steps, of a loss that only the first few steps after a handoff suffer."""

Counted = Literal["from the start", "from the end", "in parts"]


def steps_by_band(steps: Ints) -> Floats:
    """Return how many of a chunk's first `steps` steps lie in each band, as bands by `steps`."""
    widths = np.append(np.diff(BAND_STARTS), np.inf)
    return np.asarray(np.clip(steps - BAND_STARTS[:, None] + 1.0, 0, widths[:, None]))


@dataclass(frozen=True, eq=False)
class CurveDraws:
    """Draws of the loss in nats against load, which is linear between knots and level beyond them."""

    knots: Floats
    loss: Floats
    """The loss, as draws by knots."""

    def __call__(self, loads: Floats) -> Floats:
        """Return the loss at these loads, as draws by loads."""
        place = np.interp(loads, self.knots, np.arange(len(self.knots)))
        below = np.floor(place).astype(np.intp)
        above = np.minimum(below + 1, len(self.knots) - 1)
        weight = place - below
        return np.asarray(self.loss[:, below] * (1 - weight) + self.loss[:, above] * weight)


@dataclass(frozen=True, kw_only=True, eq=False)
class TaxShape:
    """The way that the tax is spread over a chunk, and grows. Arrays have one row a draw, or one for all."""

    weights: Floats
    """Draws by bands: what one step in each band pays, relative to the others."""
    whole: Floats
    """1 where a full chunk of any size pays the whole tax; 0 where it pays for the steps that it has."""
    chunk_exponent: Floats
    """The tax goes with this power of the steps that the note's writer carried."""
    decay: Floats
    """Each further handoff adds this share of the first one's tax, up to `generations` of them."""
    generations: int = 1
    once: Floats = field(default_factory=lambda: np.zeros(1))
    """What the first handoff costs beyond the others, as a multiple of the tax: a fact is lost only once."""

    def share(self, chunks: Ints) -> Floats:
        """Return the part of the tax that a step of weight 1 pays before any growth, as draws by chunks."""
        totals = self.weights @ steps_by_band(np.append(chunks, REFERENCE_CHUNK))
        return np.asarray(1 / np.where(self.whole[:, None] > 0, totals[:, :-1], totals[:, -1:]))

    def chunk_growth(self, chunks: Ints) -> Floats:
        return np.asarray((chunks / REFERENCE_CHUNK) ** self.chunk_exponent[:, None])

    def generation_total(self, handoffs: Ints) -> Floats:
        """Return the cost of so many handoffs in a row, in units of the first, as draws by `handoffs`."""
        measured = np.minimum(handoffs, self.generations)
        additions = measured * (measured - 1) / 2 + (handoffs - measured) * (self.generations - 1)
        return np.asarray(handoffs + self.decay[:, None] * additions + self.once[:, None] * (handoffs > 0))


@dataclass(frozen=True, kw_only=True, eq=False)
class HardSteps:
    """Steps that lose more than their loads explain, known by their places in an episode."""

    counted: Counted
    places: tuple[int, ...]
    """Its steps, or the `PARTS` into which an episode is divided, counted from 1."""
    depth: int
    """The depth of the job in which it was found. At another depth it stays at the same steps."""
    own: Floats = field(default_factory=lambda: np.zeros(1))
    """One a draw: what each of its steps loses under any design."""
    scored_share: float = 1.0

    @staticmethod
    def place(counted: Counted, step: Ints, length: Ints | int) -> Ints:
        if counted == "in parts":
            return np.asarray(-(-PARTS * step // length))
        return np.asarray(step if counted == "from the start" else length + 1 - step)

    def holds(self, step: Ints, length: Ints | int) -> Flags:
        return np.isin(self.place(self.counted, step, length), self.places)


def stretch_of(stretches: Sequence[HardSteps], step: Ints, length: Ints | int) -> Ints:
    """Return for each step the index of the first stretch that holds it, or their number if none does."""
    held = [*(stretch.holds(step, length) for stretch in stretches), np.ones(len(step), dtype=bool)]
    return np.asarray(np.argmax(held, axis=0))


@dataclass(frozen=True, kw_only=True, eq=False)
class HandoffCost:
    """The size and the tax of a handoff with one length of note. Arrays have one row a draw."""

    note_tokens: int
    """The allowance asked for; 0 is a plain reset."""
    note_tokens_produced: float
    added_tokens: float
    """How much heavier a fresh agent's prompt is for the note, its wrapping included."""
    tax: Floats
    """Nats lost on the steps of a chunk of REFERENCE_CHUNK that starts from this note."""
    note_loss: Floats | None = None
    """Nats lost once per handoff to notes that fail their own check. It touches success alone."""
    shape: TaxShape | None = None
    """None puts the tax on a chunk's first step, so that any chunk pays all of it, as in Equation 5."""
    due: tuple[Floats, ...] = ()
    """For each of the profile's stretches, draws by GENERATIONS: what a step there loses to earlier notes."""

    @classmethod
    def stated(cls, size: int, tax: Floats, added_tokens: float | None = None) -> HandoffCost:
        """Return a handoff whose tax was stated.

        No note was measured, so each is taken to fill its allowance.
        """
        added = size if added_tokens is None else added_tokens
        return cls(note_tokens=size, note_tokens_produced=size, added_tokens=added, tax=tax)


@dataclass(frozen=True, eq=False)
class SizeEffects:
    """The loss that goes with the size of a step, whatever the load before it."""

    own: CurveDraws
    on_next: CurveDraws
    """What the step after loses."""
    after_handoff: CurveDraws
    """Times the `freshness` of its agent: a large step may need what a note has just lost."""
    near_cut: tuple[CurveDraws, ...] = ()
    """What a step loses just after a handoff, by each size in `NeighbouringSteps.near_cuts`."""


def freshness(position: Ints, generation: Ints, half_life: int = REFERENCE_CHUNK) -> Floats:
    """Return a weight that is 1 just after a handoff and halves every `half_life` steps.

    It is 0 for the first agent.
    """
    return np.asarray((generation > 0) * 0.5 ** ((position - 1) / half_life))


@dataclass(frozen=True, kw_only=True, eq=False)
class RecordedRuns:
    """A job's real runs. Its plan replays thresholds over these; a what-if falls back on equal steps."""

    loads: Floats
    """The loads of the runs end to end, with no handoff."""
    depths: tuple[int, ...]
    curve: CurveDraws
    """The curve at real loads. The profile's own is averaged over the sizes that a step may have."""
    thresholds: tuple[int, ...] = ()
    """The only ones to consider."""
    episodes: tuple[int, ...] = ()
    bases: Floats | None = None
    """For a task's episodes, what a fresh agent starts from. Otherwise that is its run's first prompt."""
    job_depth: int | None = None
    by_size: SizeEffects | None = None
    counts_steps: bool = False
    """The steps are near enough equal for a handoff to go by their number."""

    @property
    def depth(self) -> int:
        return self.job_depth or int(np.ceil(np.median(self.depths)))


@dataclass(frozen=True, kw_only=True, eq=False)
class WholeRuns:
    """The runs that went to the end, one entry each, and how far they show the fit to be off."""

    depth: int
    episode: Floats
    steps: Floats
    agents: Floats
    """A run's steps over those of its longest agent: 1 for one agent."""
    failures: Floats
    on_steps: CurveDraws
    on_success: CurveDraws
    """The log of the factor on the nats lost, as a curve against the number of agents."""
    by_threshold: Flags | None = None
    """Whether a threshold made each run's cuts. With None, every run speaks for both kinds of design."""


@dataclass(frozen=True, eq=False)
class CurveDeviation:
    """How far some steps lose more or less than the curve says. Arrays have one entry a draw."""

    scale: Floats
    added: Floats

    def of(self, losses: Floats, times: float) -> Floats:
        """Return these losses, which are draws by designs, scaled and with the added loss paid `times`."""
        return np.asarray(self.scale[:, None] * losses + times * self.added[:, None])


@dataclass(frozen=True, kw_only=True, eq=False)
class MeasuredBranches:
    """A job's branches, and what was lost in the runs that gave each of them an agent.

    Each pair of departures is for success, and then for the share of steps right.
    """

    depth: int
    layouts: tuple[tuple[int, ...], ...]
    """For some episodes, the branch of each step: a number from 1, or 0 for none."""
    result_tokens: float
    """What each branch's result adds to the merge's prompt."""
    scored_shares: tuple[float, ...]
    """The share that is scored of the branches' steps, and of the merge's."""
    plain: tuple[CurveDeviation, ...]
    chained: tuple[CurveDeviation, ...]
    """The deviation of the branches' steps, with one agent for each branch and with chains inside them."""
    merge: tuple[CurveDeviation, ...]
    runs: tuple[int, ...] = (0, 0)
    """The runs that ended, without chains inside the branches and with them."""
    at_best: MeasuredBranches | None = None
    """The same with every step right that the grader could not tell. Here such steps are wrong."""


@dataclass(frozen=True, kw_only=True, eq=False)
class Profile:
    curve: CurveDraws | Callable[[Floats], Floats]
    """Loss of a scored step in an episode of mean difficulty. A formula gives one row for all draws."""
    base_tokens: float
    step_tokens: float
    """Step t of one agent has load `base_tokens + t * step_tokens`."""
    handoffs: tuple[HandoffCost, ...]
    difficulty_variance: Floats
    """One a draw. Each episode's losses are scaled by a gamma variable of mean 1 and this variance."""
    scored_share: float = 1.0
    output_tokens: float = 0.0
    """A step's, on average."""
    window: int | None = None
    measured_loads: tuple[float, float] | None = None
    """None for a curve that is taken as exact at every load."""
    check: str = "answer"
    method: str = "exact"
    caveats: tuple[Caveat, ...] = ()
    by_step: CurveDraws | None = None
    """Loss added by a step's number, whatever its load: negative for an easy start, rising for drift."""
    before_errors: Profile | None = None
    """Where errors breed errors: the same, fitted to the steps that no error came before. Success depends
    on those steps alone, while the share of steps right depends on them all."""
    probes: tuple[Probe, ...] = ()
    """What votes, thinking, verifiers and batches were measured to do."""
    recorded: RecordedRuns | None = None
    borrowed: bool = False
    """The curve is of another task than the workload, so a plan is a what-if and gives no verdict."""
    stretches: tuple[HardSteps, ...] = ()
    whole_runs: WholeRuns | None = None
    branches: MeasuredBranches | None = None

    @property
    def draws(self) -> int:
        return len(self.difficulty_variance)

    @property
    def late_losses(self) -> Floats:
        """The chance that notes lose what is missed only later: in each stretch, and then at large steps."""
        by_size = self.recorded and self.recorded.by_size
        in_stretches = (
            max(
                (np.mean(handoff.due[place][:, -1] > 0) for handoff in self.handoffs if handoff.due),
                default=0,
            )
            for place in range(len(self.stretches))
        )
        effects = (by_size.after_handoff, *by_size.near_cut) if by_size else ()
        at_large_steps = np.any([effect.loss[:, -1] > 0 for effect in effects], axis=0)
        return np.array([*in_stretches, np.mean(at_large_steps)])

    def on_episodes(self, wanted: Sequence[int]) -> Profile:
        """Return the profile for these episodes alone, or unchanged if it recorded none of them."""
        runs = self.recorded
        if runs is None or runs.bases is None or not (kept := np.isin(runs.episodes, wanted)).any():
            return self
        fewer = replace(
            runs,
            loads=runs.loads[kept.repeat(runs.depths)],
            depths=tuple(compress(runs.depths, kept)),
            episodes=tuple(compress(runs.episodes, kept)),
            bases=runs.bases[kept],
        )
        inner = self.before_errors and self.before_errors.on_episodes(wanted)
        return replace(self, recorded=fewer, before_errors=inner)

    def changed(self, **changes: Any) -> Profile:
        """Return a copy with the changes made both here and in `before_errors`."""
        inner = self.before_errors and self.before_errors.changed(**changes)
        return replace(self, before_errors=inner, **changes)
