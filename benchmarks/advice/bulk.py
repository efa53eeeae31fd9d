"""A calibration whose grades are drawn as arrays, in place of one simulated call at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from benchmarks.advice.cases import Case
from benchmarks.advice.rough import ANSWER_TOKENS, ASKING_TOKENS, Paths, RoughJob
from handofftax.advice.bill import USUAL_CACHE, Tariff
from handofftax.advice.profile import Floats, Ints
from handofftax.core.policy import Assignment, Policy
from handofftax.models.simulator.world import difficulty
from handofftax.routes.steps.calibrate.schedule import CalibrationState, Schedule
from handofftax.routes.steps.estimate.whole_runs import rejoined
from handofftax.study.observations import UNSCORED, Columns, Observations, Outline

POSITION, LOAD, OUTPUT, FAILED = 4, 8, 9, 11
_TOKENS_PER_GUESSED = 1.15
"""The server's tokens to one that is guessed from the text."""


class Study:
    def __init__(self, case: Case | RoughJob, seed: int) -> None:
        self.seed, self.rng = seed, np.random.default_rng([seed, *case.name.encode()])
        self.steps: list[Ints] = []
        self.notes: list[Ints] = []
        self.runs = self.tokens = self._rounds = self._next_episode = 0
        self._assignments: list[Assignment] = []
        self.charged = 0.0
        """In the budget's own terms."""

    def observations(self) -> Observations:
        steps, notes = (
            np.concatenate([np.zeros((0, 12), np.int64), *rows]) for rows in (self.steps, self.notes)
        )
        return Observations(
            steps=Columns.from_table(steps),
            notes=Columns.from_table(notes),
            threshold_runs=[
                run
                for run, each in enumerate(self._assignments)
                if each.policy.hands_off and not each.policy.chunk
            ],
            **self._known(),
        )

    def run(self, assignments: Sequence[Assignment], budget: float = np.inf) -> bool:
        """False if the budget ran out. The run that would pass it is not made."""
        for batch in self._batches(assignments):
            steps, notes = self._draw(batch)
            tokens = int(steps[0, :, LOAD : OUTPUT + 1].sum() + notes[0, :, LOAD : OUTPUT + 1].sum())
            charge = max(self._charge(steps[0], notes[0], tokens), 1e-9)
            count = int(min(len(batch), (budget - self.charged) / charge))
            self.steps.append(steps[:count].reshape(-1, 12))
            self.notes.append(notes[:count].reshape(-1, 12))
            self._assignments += batch[:count]
            self.runs += count
            self.tokens += count * tokens
            self.charged += count * charge
            if count < len(batch):
                return False
        return True

    def whole_runs(self, policy: Policy) -> list[bool]:
        """Return, for each episode, whether its first whole run under this policy succeeded.

        A run whose next prompt would not fit the window is a whole run that failed, as in the forecast.
        """
        seen = rejoined(self.observations())
        steps, outcomes = seen.steps, dict[int, bool]()
        for run, assignment in enumerate(self._assignments):
            used = assignment.policy
            trigger = (used.chunk or used.compact_at_tokens, used.hands_off and used.note_tokens)
            if trigger != (policy.chunk or policy.compact_at_tokens, policy.hands_off and policy.note_tokens):
                continue
            episode, failed = steps.episode[steps.run == run], steps.failed[steps.run == run]
            if not len(episode):
                continue
            if len(episode) == seen.lengths(episode[:1])[0]:
                broken = (seen.notes.failed[seen.notes.run == run] == 1).any()
                outcomes.setdefault(int(episode[0]), not (failed.any() or broken))
            elif self._meets_window(used, int(episode[0]), len(episode)):
                outcomes.setdefault(int(episode[0]), False)
        return list(outcomes.values())

    def rounds(self, schedule: Schedule, budget: float) -> Iterator[None]:
        """It pauses after each. Called again with a larger budget, it tops the study up."""
        while assignments := schedule(self.observations(), self._state(budget)):
            self._rounds += 1
            self._next_episode = 1 + max(each.episode for each in assignments)
            if not self.run(assignments, budget):
                return
            yield

    def _state(self, budget: float) -> CalibrationState:
        if not self.charged:
            return self._first_state(budget)
        return replace(
            self._first_state(budget),
            round=self._rounds,
            tokens_spent=self.tokens,
            tokens_left=int((budget - self.charged) * self.tokens / self.charged),
            next_episode=self._next_episode,
            **self._learnt(),
        )

    def calibrate(self, schedule: Schedule, budget: float) -> None:
        for _ in self.rounds(schedule, budget):
            pass

    def _known(self) -> dict[str, Any]:
        """The observations' other fields."""
        raise NotImplementedError

    def _meets_window(self, policy: Policy, episode: int, steps_done: int) -> bool:
        """Return whether the next prompt would not fit. On equal steps, no run of such a design is whole."""
        return False

    def _learnt(self) -> dict[str, Any]:
        """What the first round shows of the server."""
        raise NotImplementedError

    def _first_state(self, budget: float) -> CalibrationState:
        raise NotImplementedError

    def _batches(self, assignments: Sequence[Assignment]) -> Iterable[Sequence[Assignment]]:
        """Runs that make the same calls."""
        raise NotImplementedError

    def _draw(self, batch: Sequence[Assignment]) -> tuple[Ints, Ints]:
        """Runs by calls by the fields of `Columns`, for steps and for notes."""
        raise NotImplementedError

    def _charge(self, steps: Ints, notes: Ints, tokens: int) -> float:
        raise NotImplementedError


def _state(case: Case | RoughJob, **fields: Any) -> CalibrationState:
    return CalibrationState(
        round=0,
        depth=case.depth,
        objective=case.objective,
        note_tokens=case.note_tokens,
        chunks=None,
        tokens_spent=0,
        next_episode=0,
        **fields,
    )


class BulkStudy(Study):
    """Of a world of the simulator's, on equal steps."""

    def __init__(self, case: Case, seed: int) -> None:
        super().__init__(case, seed)
        self.case = case

    def _known(self) -> dict[str, Any]:
        return {"window": self.case.window, "depth": self.case.depth}

    def _learnt(self) -> dict[str, Any]:
        return {"prefix_reuse": self.case.prefix_reuse}

    def _first_state(self, budget: float) -> CalibrationState:
        sizes = {"base_tokens": self.case.sizes.base, "step_tokens": self.case.sizes.step}
        return _state(self.case, max_depth=None, tokens_left=int(budget), seed=self.seed, **sizes)

    def _batches(self, assignments: Sequence[Assignment]) -> Iterable[Sequence[Assignment]]:
        batches = defaultdict(list)
        for each in assignments:
            batches[each.depth, each.policy, each.forked, each.branched].append(each)
        return batches.values()

    def _charge(self, steps: Ints, notes: Ints, tokens: int) -> float:
        """Tokens, less the re-read prefixes that the case's budget does not count."""
        new = self.case.sizes.step * len(steps) + steps[steps[:, POSITION] == 1, LOAD].sum()
        return float(tokens - self.case.prefix_reuse * (tokens - new - 5 * notes[:, OUTPUT].sum()))

    def chances(self, batch: Sequence[Assignment], kind: str) -> Floats:
        """Runs by steps: the luck of each step, or of the note after it."""
        return self.rng.random((len(batch), batch[0].depth))

    def _draw(self, batch: Sequence[Assignment]) -> tuple[Ints, Ints]:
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
            shared = (episode, run, first.forked or first.branched, step, position, generation, chunk * later)
            return np.stack(np.broadcast_arrays(*shared, *columns), axis=2).astype(np.int64)[:, rows]

        check_loss = world.note(allowance).check_loss
        checked = any(note.check_loss for note in world.notes)
        note_failed = self.chances(batch, "note") >= np.exp(-scale * check_loss) if checked else UNSCORED
        writers = np.flatnonzero(np.diff(generation) * allowance)
        return (
            table(
                np.flatnonzero(later | (not (first.forked or first.branched))),
                allowance * later,
                load,
                ANSWER_TOKENS,
                0,
                failed,
            ),
            table(
                writers, allowance, load + ANSWER_TOKENS + ASKING_TOKENS, round(sizes.note), 0, note_failed
            ),
        )


class RoughStudy(Study):
    """Of a file of episodes, some of which are set aside, as they would be for a trial."""

    def __init__(self, job: RoughJob, seed: int) -> None:
        super().__init__(job, seed)
        self.job, count = job, len(job.sizes)
        self.pool = self.rng.permutation(count)[round(0.3 * count) :]
        self.luck = self.rng.random(job.sizes.shape)
        self._paths: dict[Policy, tuple[Paths, Floats, Ints]] = {}
        self._trunks: dict[int, Ints] = {}
        self._replies: dict[tuple[int, ...], float] = defaultdict(self.rng.random)

    def episode_of(self, number: int) -> int:
        return int(self.pool[number % len(self.pool)])

    def _known(self) -> dict[str, Any]:
        job = self.job
        guessed = ((job.sizes - ANSWER_TOKENS) / _TOKENS_PER_GUESSED).round().astype(int)
        outlines = {
            episode: Outline(
                length, round(job.base / _TOKENS_PER_GUESSED), guessed[episode, :length].tolist()
            )
            for episode, length in enumerate(job.lengths.tolist())
        }
        return {"window": job.window, "depth": job.depth, "outlines": outlines}

    def _meets_window(self, policy: Policy, episode: int, steps_done: int) -> bool:
        return bool(self._paths[policy][0].load[episode, steps_done] > (self.job.window or np.inf))

    def _learnt(self) -> dict[str, Any]:
        return {"tariff": Tariff.of(self.job.prices, USUAL_CACHE)} if self.job.prices else {}

    def _first_state(self, budget: float) -> CalibrationState:
        job = self.job
        return _state(
            job,
            max_depth=job.depth,
            tokens_left=int(budget / job.prices.cost(0.95, 0.05) if job.prices else budget),
            base_tokens=job.base / _TOKENS_PER_GUESSED,
            step_tokens=float(job.sizes[:10, 0].mean()) / _TOKENS_PER_GUESSED,
            episode_of=self.episode_of,
            seed=self.seed,
        )

    def _batches(self, assignments: Sequence[Assignment]) -> Iterable[Sequence[Assignment]]:
        if new := list({each.policy for each in assignments} - self._paths.keys()):
            paths = self.job.paths(new)
            losses, crossed = self.job.losses(paths), self.job.notes_crossed(paths)
            for place, policy in enumerate(new):
                own = Paths(*(column[place] for column in vars(paths).values()))
                self._paths[policy] = own, losses[place], crossed[place]
        return ([each] for each in assignments)

    def _charge(self, steps: Ints, notes: Ints, tokens: int) -> float:
        if (prices := self.job.prices) is None:
            return tokens
        seen = np.where(steps[:, POSITION] > 1, np.roll(steps[:, LOAD], 1), self.job.base)
        cached = np.append(seen, notes[:, LOAD] - ASKING_TOKENS).astype(float)
        load, output = np.concatenate([steps, notes])[:, [LOAD, OUTPUT]].T.astype(float)
        return float(prices.cost(load, output, cached, load - cached).sum())

    def _draw(self, batch: Sequence[Assignment]) -> tuple[Ints, Ints]:
        (run,), job = batch, self.job
        episode, (paths, losses, crossed) = self.episode_of(run.episode), self._paths[run.policy]
        over = np.append(paths.load[episode] > (job.window or np.inf), True)
        rows = np.arange(min(run.depth, job.lengths[episode], over.argmax()))
        load, position, generation, carried = (column[episode, rows] for column in vars(paths).values())
        later, shares = generation > 0, run.forked or run.branched

        luck = self.luck[episode, rows] if job.fixed_luck else self.rng.random(len(rows))
        if job.repeatable:
            requests = zip(rows.tolist(), position.tolist(), later.tolist(), strict=True)
            luck = np.array([self._replies[episode, *request] for request in requests])
        notes_outlived = np.log(1 - self.rng.random(job.depth)) / min(np.log(job.keep), -1e-12)
        forgotten = crossed[episode, rows] > notes_outlived[job.needed[episode, rows]]
        failed = ((luck >= np.exp(-losses[episode, rows])) | forgotten).astype(np.int64)
        if not run.policy.hands_off:
            self._trunks[run.episode] = failed
        elif shares:
            failed[~later] = self._trunks[run.episode][: np.count_nonzero(~later)]
        failed = np.maximum.accumulate(failed) if job.inherited else failed

        def table(kept: Ints, *columns: object) -> Ints:
            shared = (episode, self.runs, shares, rows + 1, position, generation, carried)
            return np.stack(np.broadcast_arrays(*shared, *columns), axis=1).astype(np.int64)[None, kept]

        writers = np.flatnonzero(np.diff(generation))
        return (
            table(rows[later | (not shares)], job.note_tokens[0] * later, load, ANSWER_TOKENS, 0, failed),
            table(writers, job.note_tokens[0], load + ANSWER_TOKENS + ASKING_TOKENS, job.note, 0, UNSCORED),
        )


def study_of(case: Case | RoughJob, seed: int) -> Study:
    return RoughStudy(case, seed) if isinstance(case, RoughJob) else BulkStudy(case, seed)
