"""The runs that a round can buy, and what each costs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from handofftax.core import handoff
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Assignment
from handofftax.inference.estimate.workload import measure_workload
from handofftax.inference.observations import Observations
from handofftax.jobs.calibrate.schedule import CalibrationState

_USUAL_DEPTH = 60
_LEAST_CHUNKS = 4
_GUESSED_OUTPUT_TOKENS = 50
_WRITING_COST = 5
"""Against the clock, a token written takes about as long as this many read."""
_ASKING_TOKENS = estimate_tokens(handoff.note_request(300))


@dataclass(frozen=True, order=True)
class Sounding:
    """A design as calibration runs it. With `chunk` equal to `depth` it is one agent."""

    chunk: int
    depth: int
    note_tokens: int = 0

    @property
    def hands_off(self) -> bool:
        return self.chunk < self.depth

    def assignment(self, episode: int, state: CalibrationState) -> Assignment:
        if not self.hands_off:
            return Assignment(episode=episode, depth=self.depth)
        template = state.template
        if template.strategy == "note" and not self.note_tokens:
            template = replace(template, strategy=None)
        policy = replace(template, chunk=self.chunk, note_tokens=self.note_tokens)
        return Assignment(episode=episode, depth=self.depth, policy=policy)


class Market:
    """Prices soundings in the budget's own terms, from the calls seen so far."""

    def __init__(self, observations: Observations, state: CalibrationState) -> None:
        self.state, self.window = state, observations.window
        self.base, self.step, self.output = (
            state.base_tokens,
            max(state.step_tokens, 1),
            _GUESSED_OUTPUT_TOKENS * 1.0,
        )
        self.added = {allowance: float(allowance) for allowance in state.note_tokens}
        self.written = dict(self.added)
        self.longest_run = min(state.depth, state.max_depth or state.depth)
        self.longest_seen = int(observations.steps.position.max(initial=0))
        self.spent, self.left = float(state.tokens_spent), float(state.tokens_left)
        if (observations.steps.failed >= 0).any():
            self._learn(observations)

    def _learn(self, observations: Observations) -> None:
        workload, steps, notes = measure_workload(observations), observations.steps, observations.notes
        self.base, self.step, self.output = workload.base_tokens, workload.step_tokens, workload.output_tokens
        for allowance, size in workload.notes.items():
            self.added[allowance], self.written[allowance] = size.added, size.produced
        # The budget is in billed tokens. What the past calls cost here, over their bill, converts it.
        read, written = (
            float(getattr(steps, n).sum() + getattr(notes, n).sum()) for n in ("load", "output_tokens")
        )
        new = self.step * len(steps) + _ASKING_TOKENS * len(notes)
        new += float((steps.load[steps.position == 1] - self.step).clip(0).sum())
        self.spent = self._blend(read, min(new, read), written)
        self.left *= self.spent / max(self.state.tokens_spent, read + written)

    def _blend(self, read: float, new: float, written: float) -> float:
        reuse = self.state.prefix_reuse
        return (1 - reuse) * (read + written) + reuse * (new + _WRITING_COST * written)

    def cost(self, sounding: Sounding) -> float:
        handoffs, last = divmod(sounding.depth - 1, sounding.chunk)
        added, last = self.added.get(sounding.note_tokens, 0.0), last + 1
        positions = (handoffs * sounding.chunk * (sounding.chunk + 1) + last * (last + 1)) / 2
        read = self.base * sounding.depth + self.step * positions + added * (sounding.depth - sounding.chunk)
        new = self.base * (handoffs + 1) + self.step * sounding.depth + added * handoffs
        written = self.output * sounding.depth
        if sounding.hands_off and sounding.note_tokens:
            read += (
                handoffs * (self.base + self.step * sounding.chunk + _ASKING_TOKENS) + (handoffs - 1) * added
            )
            new += handoffs * _ASKING_TOKENS
            written += handoffs * self.written[sounding.note_tokens]
        return max(self._blend(read, new, written), 1.0)

    def longest_chunk(self, note_tokens: int | None) -> int:
        """That fits an episode and the window; for a chain, with its note and the request for the next."""
        longest = self.longest_run - (note_tokens is not None)
        if self.window is None:
            return longest
        extra = self.added[note_tokens] + self.written[note_tokens] + _ASKING_TOKENS if note_tokens else 0
        return min(longest, max(int((self.window - self.base - self.output - extra) / self.step), 1))

    def single(self, most: float, steps: int | None = None) -> Sounding:
        """One agent, for as many of `steps` as `most` pays for."""
        depth = min(steps or self.longest_run, self.longest_chunk(None))
        while depth > 1 and self.cost(Sounding(depth, depth)) > most:
            depth -= max(1, depth // 20)
        return Sounding(depth, depth)

    def chain(self, chunk: int, note_tokens: int, most: float) -> Sounding | None:
        """As deep as the job, so that notes are notes of notes as in use, unless that is too dear."""
        if not 1 <= chunk <= self.longest_chunk(note_tokens):
            return None
        depth = min(self.longest_run, max(_USUAL_DEPTH, _LEAST_CHUNKS * chunk))
        while self.cost(sounding := Sounding(chunk, depth, note_tokens)) > most:
            if depth <= 2 * chunk:
                return None
            depth = max((depth - 1) // chunk * 3 // 4, 2) * chunk
        return sounding

    def ladder(self, ratio: float) -> list[int]:
        """Chunk sizes from 1 to half the longest run, each about `ratio` times the last, or the user's."""
        if self.state.chunks:
            return sorted(set(self.state.chunks))
        top = max(min(-(-self.longest_run // 2), self.longest_chunk(None)), 1)
        return sorted(
            set(np.geomspace(1, top, 2 + int(np.log(top) / np.log(ratio))).round().astype(int).tolist())
        )
