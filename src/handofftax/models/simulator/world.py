"""A world: the true loss of every step and note, and what follows from them for any design."""

import math
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from hashlib import blake2b
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from handofftax.core.policy import DEFAULT_NOTE_TOKENS

Floats = NDArray[np.float64]
Placement = Literal["first", "early", "even", "last"]

EFFORTS = {"none": 0, "off": 0, "minimal": 256, "low": 1024, "medium": 3072, "high": 9216}
_EARLY_STEPS = 4
_GROWTH_FROM_CHUNK = 8
_QUADRATURE_POINTS = 400


@dataclass(frozen=True)
class Sizes:
    """A task's tokens: step t of a later agent has load `base + note + t * step`."""

    base: float = 200
    step: float = 400
    note: float = 200


@dataclass(frozen=True)
class NoteLength:
    allowance: int
    produced: int
    tax: float
    check_loss: float = 0.0
    """Nats lost to notes that fail their own check."""


@dataclass(frozen=True)
class World:
    curve: Callable[[Floats], Floats]
    notes: tuple[NoteLength, ...]
    """The notes, by rising allowance. Others are interpolated, and level beyond the ends."""
    reset_tax: float = 1.5
    placement: Placement = "first"
    """Which steps of a full chunk pay the tax: the first, the first four, all, or the last."""
    difficulty_variance: float = 0.3
    chunk_exponent: float = 0.0
    """The tax is multiplied by this power of an eighth of the chunk."""
    decay: float = 0.0
    """Each handoff after the first adds this share of the first one's tax."""
    easy_steps: int = 0
    """So many steps at the start of an episode never fail by load."""
    drift: float = 0.0
    """Nats that each step loses more than the one before, whatever its load."""
    cascade: float = 0.0
    """Nats that a step loses more once its context holds an error."""
    merge_loss: float = 0.0
    """Nats that a merge loses for each branch of which it sees only the result."""
    dependence: float = 0.0
    """Nats that a branch's step loses if its agent has not seen the branches before it."""

    def loss_apart(self, unseen_branches: int, *, merges: bool) -> float:
        """Return the nats that a step loses because other agents worked on earlier branches."""
        return self.merge_loss * unseen_branches if merges else self.dependence * (unseen_branches > 0)

    def note(self, allowance: int = DEFAULT_NOTE_TOKENS) -> NoteLength:
        if allowance == 0:
            return NoteLength(0, 0, self.reset_tax)
        for known in self.notes:
            if known.allowance == allowance:
                return known
        at = np.log([known.allowance for known in self.notes])
        table = np.array([(known.produced, known.tax, known.check_loss) for known in self.notes])
        produced, tax, check_loss = (float(np.interp(np.log(allowance), at, column)) for column in table.T)
        return NoteLength(allowance, round(produced), tax, check_loss)

    def step_loss(
        self,
        load: ArrayLike,
        *,
        step: ArrayLike,
        position: ArrayLike,
        generation: ArrayLike,
        chunk: int,
        note_tokens: int,
        errors: ArrayLike = 0,
    ) -> Floats:
        """Return a step's loss in nats, in an episode of mean difficulty.

        The arguments mean what they do in a `Tag`.
        """
        step = np.asarray(step)
        loss = self.curve(np.asarray(load, dtype=float)) * (step > self.easy_steps)
        loss = loss + self.drift * (step - 1) + self.cascade * (np.asarray(errors) > 0)
        if chunk:
            tax = self.note(note_tokens).tax * self._growth(chunk, np.asarray(generation))
            loss = loss + tax * self._share(np.asarray(position), chunk)
        return np.asarray(loss)

    def losses(self, depth: int, chunk: int, note_tokens: int, sizes: Sizes) -> Floats:
        """Return the loss of each step of a job, as long as none has failed."""
        step = np.arange(1, depth + 1)
        generation, before = np.divmod(step - 1, chunk)
        load = sizes.base + sizes.step * (before + 1) + sizes.note * (generation > 0) * (note_tokens > 0)
        return self.step_loss(
            load, step=step, position=before + 1, generation=generation, chunk=chunk, note_tokens=note_tokens
        )

    def success(self, depth: int, chunk: int, note_tokens: int, sizes: Sizes) -> float:
        """Return the true chance that every step is right and every note passes its check."""
        total = self.losses(depth, chunk, note_tokens, sizes).sum()
        total += (depth - 1) // chunk * self.note(note_tokens).check_loss
        variance = self.difficulty_variance
        return float((1 + variance * total) ** (-1 / variance) if variance else np.exp(-total))

    def step_accuracy(self, depth: int, chunk: int, note_tokens: int, sizes: Sizes) -> float:
        """Return the true share of steps right."""
        from scipy.stats import gamma

        variance = self.difficulty_variance
        middles = (np.arange(_QUADRATURE_POINTS) + 0.5) / _QUADRATURE_POINTS
        scale = gamma.ppf(middles, 1 / variance, scale=variance) if variance else np.ones(1)
        right, clean = 0.0, np.ones_like(scale)
        for done, loss in enumerate(self.losses(depth, chunk, note_tokens, sizes)):
            if done % chunk == 0:
                clean = np.ones_like(scale)
            right += np.mean(np.exp(-scale * loss) * (clean + (1 - clean) * np.exp(-scale * self.cascade)))
            clean = clean * np.exp(-scale * loss)
        return float(right / depth)

    def tax(self, depth: int, chunk: int, note_tokens: int) -> float:
        """Return the true cost of a handoff before a full chunk, on average over a job's handoffs."""
        note, generations = self.note(note_tokens), np.arange(1, max((depth - 1) // chunk, 1) + 1)
        return float(note.tax * self._growth(chunk, generations).mean() + note.check_loss)

    def _growth(self, chunk: int, generation: NDArray[np.int64]) -> Floats:
        by_chunk = (chunk / _GROWTH_FROM_CHUNK) ** self.chunk_exponent
        return np.asarray(by_chunk * (generation > 0) * (1 + self.decay * (generation - 1)))

    def _share(self, position: NDArray[np.int64], chunk: int) -> Floats:
        if self.placement == "last":
            return np.asarray(position == chunk, dtype=float)
        paying = {"first": 1, "early": min(_EARLY_STEPS, chunk), "even": chunk}[self.placement]
        return np.asarray((position <= paying) / paying)


def luck(seed: int, *names: int | str) -> float:
    """Return a uniform number in [0, 1), the same whenever the arguments are.

    Chance is a hash, so that the order of calls, resuming and many machines change nothing.
    """
    digest = blake2b("\0".join(map(str, (seed, *names))).encode(), digest_size=8).digest()
    return (int.from_bytes(digest) >> 11) / 2**53


@lru_cache(maxsize=4096)
def difficulty(seed: int, episode: int, variance: float) -> float:
    """Return what an episode's losses are multiplied by: a gamma variable of mean 1."""
    if variance == 0:
        return 1.0
    return random.Random(luck(seed, "difficulty", episode)).gammavariate(1 / variance, variance)


@dataclass(frozen=True, kw_only=True)
class SamplingTraits:
    """How a world answers the same step twice, thinks, checks a reply and takes a batch."""

    correlation: float = 0.0
    """Between the failures of two samples. Beside this, what a note lost fails every sample."""
    law: Literal["common_shock", "beta"] = "common_shock"
    wrong_answers: int = 1
    """How many wrong answers the failures scatter over."""
    malformed: float = 0.0
    """The share of failures that give no answer at all."""
    thinking: Callable[[float], float] | None = None
    """The chance that a step fails for want of thinking, by its budget. With None, it never thinks."""
    usual_thinking: int = 0
    fresh_recall: float = 0.7
    self_recall: float = 0.4
    self_fade: float = math.inf
    """The load at which a self-check's recall has fallen by a factor of e."""
    false_alarms: float = 0.02
    retry_repeats: float = 0.2
    """The chance that the retry of a wrong reply repeats it. Otherwise it is a new attempt."""
    selector_recall: float = 0.9
    batch_loss: float = 0.001
    """Nats that a record loses for each other record in its call."""
    left_out: float = 0.002
    """The chance that a batch's reply skips a record, for each other record in it."""

    def recall(self, position: str, load: int) -> float:
        return (
            self.fresh_recall if position == "fresh" else self.self_recall * math.exp(-load / self.self_fade)
        )
