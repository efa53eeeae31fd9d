"""The runs that a round can buy, and what each costs."""

from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from handofftax.core.policy import Assignment, Policy
from handofftax.core.prices import MILLION, Prices
from handofftax.inference.bill import Bill, Calls, PromptCache, Tariff, bill
from handofftax.inference.estimate.sizes import measure_sizes
from handofftax.inference.observations import Observations
from handofftax.inference.workload import Carryover, EqualReplay, EqualSteps, Layout
from handofftax.jobs.calibrate.schedule import GUESSED_OUTPUT_TOKENS, CalibrationState

_USUAL_DEPTH = 60
_LEAST_CHUNKS = 4
_WRITING_COST = 5
"""Against the clock, a token written takes about as long as this many read."""
_ASKING_TOKENS = Carryover.of(Policy()).asking


@dataclass(frozen=True, order=True)
class CandidateRun:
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
    """Prices runs in the budget's own terms, from the calls seen so far."""

    def __init__(self, observations: Observations, state: CalibrationState) -> None:
        self.state, self.window = state, observations.window
        self.base, self.step = state.base_tokens, max(state.step_tokens, 1)
        self.output: float = GUESSED_OUTPUT_TOKENS
        self.added = {allowance: float(allowance) for allowance in state.note_tokens}
        self.written = dict(self.added)
        self.longest_run = min(state.depth, state.max_depth or state.depth)
        self.longest_seen = int(observations.steps.position.max(initial=0))
        self.spent, self.left = float(state.tokens_spent), float(state.tokens_left)
        # A token is priced at 1. Against the clock, one that is cached is free and one written is slow.
        reuse = state.prefix_reuse
        slower = 1 + reuse * (_WRITING_COST - 1)
        rates = Prices(input=MILLION, output=slower * MILLION, cache_read=(1 - reuse) * MILLION)
        self._tariff = Tariff.of(rates, PromptCache())
        self._costs: dict[CandidateRun, float] = {}
        if (observations.steps.failed >= 0).any():
            self._learn(observations)

    def _learn(self, observations: Observations) -> None:
        workload, steps, notes = measure_sizes(observations), observations.steps, observations.notes
        self.base, self.step, self.output = workload.base_tokens, workload.step_tokens, workload.output_tokens
        for allowance, size in workload.notes.items():
            self.added[allowance], self.written[allowance] = size.added, size.produced
        # The budget is in billed tokens. What the past calls cost here, over their bill, converts it.
        seen = np.where(steps.position > 1, steps.load - self.step, self.base * (steps.generation > 0))
        made = (
            Calls(steps.load, steps.output_tokens, seen.clip(0)),
            Calls(notes.load, notes.output_tokens, (notes.load - _ASKING_TOKENS).clip(0)),
        )
        past = Bill.joined([bill([calls], self._tariff).total() for calls in made]).total()
        self.spent = float(past.cost)
        self.left *= self.spent / max(self.state.tokens_spent, float(past.prompt_tokens + past.output_tokens))

    def cost(self, run: CandidateRun) -> float:
        if run not in self._costs:
            note = run.note_tokens
            carryover = Carryover.of(
                Policy(note_tokens=note), note=self.added.get(note), written=self.written.get(note)
            )
            steps = EqualSteps(self.base, self.step, self.output)
            calls = EqualReplay(steps, Layout.of(run.depth, run.chunk), carryover).calls(())
            self._costs[run] = max(float(bill(calls, self._tariff).cost[0]), 1.0)
        return self._costs[run]

    def longest_chunk(self, note_tokens: int | None) -> int:
        """That fits an episode and the window; for a chain, with its note and the request for the next."""
        longest = self.longest_run - (note_tokens is not None)
        if self.window is None:
            return longest
        extra = self.added[note_tokens] + self.written[note_tokens] + _ASKING_TOKENS if note_tokens else 0
        return min(longest, max(int((self.window - self.base - self.output - extra) / self.step), 1))

    def single(self, most: float, steps: int | None = None) -> CandidateRun:
        """One agent, for as many of `steps` as `most` pays for."""
        depth = min(steps or self.longest_run, self.longest_chunk(None))
        while depth > 1 and self.cost(CandidateRun(depth, depth)) > most:
            depth -= max(1, depth // 20)
        return CandidateRun(depth, depth)

    def chain(self, chunk: int, note_tokens: int, most: float) -> CandidateRun | None:
        """As deep as the job, so that notes are notes of notes as in use, unless that is too expensive."""
        if not 1 <= chunk <= self.longest_chunk(note_tokens):
            return None
        depth = min(self.longest_run, max(_USUAL_DEPTH, _LEAST_CHUNKS * chunk))
        while self.cost(run := CandidateRun(chunk, depth, note_tokens)) > most:
            if depth <= 2 * chunk:
                return None
            depth = max((depth - 1) // chunk * 3 // 4, 2) * chunk
        return run

    def ladder(self, ratio: float) -> list[int]:
        """Chunk sizes from 1 to half the longest run, each about `ratio` times the last, or the user's."""
        if self.state.chunks:
            return sorted(set(self.state.chunks))
        top = max(min(-(-self.longest_run // 2), self.longest_chunk(None)), 1)
        return sorted(
            set(np.geomspace(1, top, 2 + int(np.log(top) / np.log(ratio))).round().astype(int).tolist())
        )
