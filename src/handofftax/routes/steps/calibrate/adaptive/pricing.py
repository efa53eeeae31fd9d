"""The runs that a round can buy, and what each costs."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from handofftax.advice.bill import Bill, Calls, PromptCache, Tariff, bill
from handofftax.advice.profile import Floats
from handofftax.advice.replay import Carryover, EqualReplay, EqualSteps, Layout
from handofftax.core.policy import Assignment, Policy
from handofftax.core.prices import MILLION, Prices
from handofftax.routes.steps.calibrate.schedule import CalibrationState
from handofftax.routes.steps.estimate.sizes import measure_sizes
from handofftax.study.observations import Observations

_LEAST_CHUNKS = 4
_WRITING_COST = 5
"""A token written takes about as long as this many tokens read."""
_ASKING_TOKENS = Carryover.of(Policy()).asking


@dataclass(frozen=True, order=True)
class CandidateRun:
    """A design as calibration runs it. With `chunk` equal to `depth` it is one agent."""

    chunk: int
    depth: int
    note_tokens: int = 0
    threshold: int = 0
    """The load at which it hands off, with `chunk` as its usual steps. With 0 it counts steps."""

    @property
    def hands_off(self) -> bool:
        return self.chunk < self.depth


class RunPricer:
    """Prices runs in the budget's own terms, from the calls seen so far."""

    def __init__(self, observations: Observations, state: CalibrationState) -> None:
        if state.template.strategy in ("reset", "mask"):
            state = dataclasses.replace(state, note_tokens=(0,))
        self.state, self.window = state, observations.window
        self.base, self.step = state.base_tokens, max(state.step_tokens, 1)
        self.output = state.output_tokens
        self.added = {allowance: float(allowance) for allowance in state.note_tokens}
        self.written = dict(self.added)
        self.longest_run = min(state.depth, state.max_depth or state.depth)
        self._observations = observations
        lengths = observations.lengths(np.fromiter(observations.outlines, np.int64)).clip(
            max=self.longest_run
        )
        self._lengths, counts = np.unique(np.append(lengths, self.longest_run), return_counts=True)
        counts[-1] -= len(lengths) > 0
        self.shares = counts / counts.sum()
        """Of the episodes, by length."""
        self.spent, self.left = float(state.tokens_spent), float(state.tokens_left)
        # A token is priced at 1. Against the clock, one that is cached is free and one written is slow.
        reuse = state.prefix_reuse
        slower = 1 + reuse * (_WRITING_COST - 1)
        rates = Prices(input=MILLION, output=slower * MILLION, cache_read=(1 - reuse) * MILLION)
        self._tariff = Tariff.of(rates, PromptCache())
        self._costs: dict[CandidateRun, Floats] = {}
        if (observations.steps.failed >= 0).any():
            self._learn(observations)
        elif inputs := [size for outline in observations.outlines.values() for size in outline.inputs]:
            self.step = float(np.mean(inputs)) + min(self.output, self.step)

    def _learn(self, observations: Observations) -> None:
        workload, steps, notes = measure_sizes(observations), observations.steps, observations.notes
        self.base, self.step, self.output = workload.base_tokens, workload.step_tokens, workload.output_tokens
        self._tariff = self.state.tariff or self._tariff
        for allowance, size in workload.notes.items():
            self.added[allowance], self.written[allowance] = size.added, size.produced
        # The budget is in billed tokens. What the past calls cost here, over their bill, converts it.
        seen = np.where(steps.position > 1, np.roll(steps.load, 1), self.base * (steps.generation > 0))
        made = (
            Calls(steps.load, steps.output_tokens, seen.clip(0)),
            Calls(notes.load, notes.output_tokens, (notes.load - _ASKING_TOKENS).clip(0)),
        )
        past = Bill.joined([bill([calls], self._tariff).total() for calls in made]).total()
        self.spent = float(past.cost)
        self.left *= self.spent / max(self.state.tokens_spent, float(past.prompt_tokens + past.output_tokens))

    def calls(self, run: CandidateRun, breaks: Sequence[float]) -> Iterator[Calls]:
        """Yield the calls of a run, with an entry for each length of episode."""
        note = run.note_tokens
        carryover = Carryover.of(
            Policy(note_tokens=note), note=self.added.get(note), written=self.written.get(note)
        )
        layouts = Layout.of(np.minimum(self._lengths, run.depth), run.chunk)
        return EqualReplay(EqualSteps(self.base, self.step, self.output), layouts, carryover).calls(breaks)

    def cost(self, run: CandidateRun, episode: int | None = None) -> float:
        """Return the cost of a run on the episode of that number, or on average."""
        if run not in self._costs:
            self._costs[run] = bill(self.calls(run, self._tariff.breaks), self._tariff).cost
        outline = None if episode is None else self._observations.outlines.get(self.state.episode_of(episode))
        if outline is None:
            return float(self._costs[run] @ self.shares)
        return float(np.interp(outline.steps, self._lengths, self._costs[run]))

    def steps(self, run: CandidateRun) -> float:
        """Return the mean number of steps in a run."""
        return float(np.minimum(self._lengths, run.depth) @ self.shares)

    def assignment(self, run: CandidateRun, episode: int) -> Assignment:
        if not run.hands_off:
            return Assignment(episode=episode, depth=run.depth)
        note, policy = run.note_tokens, self.state.template
        if policy.strategy == "note" and not note:
            policy = replace(policy, strategy=None)
        trigger = {"compact_at_tokens": run.threshold} if run.threshold else {"chunk": run.chunk}
        return Assignment(
            episode=episode, depth=run.depth, policy=replace(policy, note_tokens=note, **trigger)
        )

    def by_threshold(self, run: CandidateRun) -> CandidateRun:
        """Return the same chain, handing off at the load that its chunk has on average."""
        load = self.base + self.added[run.note_tokens] + self.step * (run.chunk + 0.5)
        return dataclasses.replace(run, threshold=max(round(load), 1))

    def chunk_at(self, threshold: int, note_tokens: int) -> int:
        """Return the chunk that `by_threshold` turns into about this threshold."""
        steps = (threshold - self.base - self.added[note_tokens]) / self.step
        return int(np.clip(steps, 1, max(self.longest_chunk(note_tokens), 1)))

    def longest_chunk(self, note_tokens: int | None) -> int:
        """Return the longest chunk that fits an episode and the window, with any note and the request for
        one.
        """
        longest = self.longest_run - (note_tokens is not None)
        if self.window is None:
            return longest
        extra = self.added[note_tokens] + self.written[note_tokens] + _ASKING_TOKENS if note_tokens else 0
        return min(longest, max(int((self.window - self.base - self.output - extra) / self.step), 1))

    def single(self, most: float, steps: int | None = None) -> CandidateRun:
        """Return a run of one agent, for as many of `steps` as `most` pays for."""
        depth = min(steps or self.longest_run, self.longest_chunk(None))
        while depth > 1 and self.cost(CandidateRun(depth, depth)) > most:
            depth -= max(1, depth // 20)
        return CandidateRun(depth, depth)

    def chain(
        self, chunk: int, note_tokens: int, most: float, steps: int | None = None
    ) -> CandidateRun | None:
        """Return a chain to the end of the job, or of about so many `steps`, or of fewer if `most` is too
        little.
        """
        if not 1 <= chunk <= self.longest_chunk(note_tokens):
            return None
        depth = min(self.longest_run, max(steps or self.longest_run, _LEAST_CHUNKS * chunk))
        while self.cost(run := CandidateRun(chunk, depth, note_tokens)) > most:
            if depth <= 2 * chunk:
                return None
            depth = max((depth - 1) // chunk * 3 // 4, 2) * chunk
        return run

    def ladder(self, ratio: float) -> list[int]:
        """Return the user's chunk sizes, or sizes up to half the longest run, `ratio` times apart."""
        if self.state.chunks:
            return sorted(set(self.state.chunks))
        top = max(min(-(-self.longest_run // 2), self.longest_chunk(None)), 1)
        return sorted(
            set(np.geomspace(1, top, 2 + int(np.log(top) / np.log(ratio))).round().astype(int).tolist())
        )
