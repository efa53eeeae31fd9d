"""A calibration whose grades are drawn as arrays, in place of one simulated call at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from benchmarks.advice.cases import Case
from handofftax.core import handoff
from handofftax.core.messages import estimate_tokens
from handofftax.core.policy import Assignment
from handofftax.inference.observations import UNSCORED, Columns, Observations
from handofftax.inference.profile import Floats, Ints
from handofftax.jobs.calibrate.schedule import CalibrationState, Schedule
from handofftax.models.simulator.world import difficulty

ANSWER_TOKENS = 5
ASKING_TOKENS = estimate_tokens(handoff.note_request(300))


class BulkStudy:
    def __init__(self, case: Case, seed: int) -> None:
        self.case, self.seed = case, seed
        self.rng = np.random.default_rng([seed, *case.name.encode()])
        self.steps: list[Ints] = []
        self.notes: list[Ints] = []
        self.runs = self.tokens = 0
        self.charged = 0.0
        """Tokens, less the re-read prefixes that the case's budget does not count."""

    def observations(self) -> Observations:
        steps, notes = (
            np.concatenate([np.zeros((0, 12), np.int64), *rows]) for rows in (self.steps, self.notes)
        )
        return Observations(
            steps=Columns.from_table(steps), notes=Columns.from_table(notes), window=self.case.window
        )

    def run(self, assignments: Sequence[Assignment], budget: float = np.inf) -> bool:
        """False if the budget ran out. The run that would pass it is not made."""
        batches = defaultdict(list)
        for each in assignments:
            batches[each.depth, each.policy, each.forked].append(each)
        for batch in batches.values():
            steps, notes = self._draw(batch)
            tokens = int(steps[0, :, 8:10].sum() + notes[0, :, 8:10].sum())
            new = self.case.sizes.step * steps.shape[1] + steps[0, steps[0, :, 4] == 1, 8].sum()
            charge = tokens - self.case.prefix_reuse * (tokens - new - 5 * notes[0, :, 9].sum())
            count = int(min(len(batch), (budget - self.charged) / charge))
            self.steps.append(steps[:count].reshape(-1, 12))
            self.notes.append(notes[:count].reshape(-1, 12))
            self.runs += count
            self.tokens += count * tokens
            self.charged += count * charge
            if count < len(batch):
                return False
        return True

    def calibrate(self, schedule: Schedule, budget: float) -> None:
        case = self.case
        state = CalibrationState(
            round=0,
            depth=case.depth,
            max_depth=None,
            objective=case.objective,
            note_tokens=case.note_tokens,
            chunks=None,
            tokens_spent=0,
            tokens_left=int(budget),
            next_episode=0,
            base_tokens=case.sizes.base,
            step_tokens=case.sizes.step,
            seed=self.seed,
        )
        while (assignments := schedule(self.observations(), state)) and self.run(assignments, budget):
            state = replace(
                state,
                round=state.round + 1,
                tokens_spent=self.tokens,
                tokens_left=int((budget - self.charged) * self.tokens / self.charged),
                next_episode=1 + max(each.episode for each in assignments),
                prefix_reuse=case.prefix_reuse,
            )

    def chances(self, batch: Sequence[Assignment], kind: str) -> Floats:
        """Runs by steps: the luck of each step, or of the note after it."""
        return self.rng.random((len(batch), batch[0].depth))

    def _draw(self, batch: Sequence[Assignment]) -> tuple[Ints, Ints]:
        """Runs by calls by the fields of `Columns`, for steps and for notes."""
        world, first = self.case.world, batch[0]
        chunk, allowance = first.policy.chunk or first.depth, first.policy.note_tokens
        sizes = self.case.sizes_for(allowance)
        step = np.arange(1, first.depth + 1)
        generation = np.minimum((step - 1) // chunk, 1 if first.forked else first.depth)
        position, later = step - generation * chunk, generation > 0
        load = np.rint(sizes.base + sizes.note * later + sizes.step * position)
        episode = np.array([[each.episode] for each in batch])
        scale = np.array([[difficulty(self.seed, each.episode, world.difficulty_variance)] for each in batch])
        chance = self.chances(batch, "step")

        def fails(errors: int) -> Ints:
            loss = world.step_loss(
                load,
                step=step,
                position=position,
                generation=generation,
                chunk=chunk,
                note_tokens=allowance,
                errors=errors,
            )
            return (chance >= np.exp(-scale * loss)).astype(np.int64)

        failed = fails(0)
        if world.cascade:
            before = failed.cumsum(axis=1) - failed
            failed = np.where(before > before[:, step - position], fails(1), failed)

        def table(rows: Ints, *columns: object) -> Ints:
            run = self.runs + np.arange(len(batch))[:, None]
            shared = (episode, run, first.forked, step, position, generation, chunk * later)
            return np.stack(np.broadcast_arrays(*shared, *columns), axis=2).astype(np.int64)[:, rows]

        check_loss = world.note(allowance).check_loss
        checked = any(note.check_loss for note in world.notes)
        note_failed = self.chances(batch, "note") >= np.exp(-scale * check_loss) if checked else UNSCORED
        writers = np.flatnonzero(np.diff(generation) * allowance)
        return (
            table(
                np.flatnonzero(later | (not first.forked)), allowance * later, load, ANSWER_TOKENS, 0, failed
            ),
            table(
                writers, allowance, load + ANSWER_TOKENS + ASKING_TOKENS, round(sizes.note), 0, note_failed
            ),
        )
