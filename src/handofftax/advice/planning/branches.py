"""The forecast for an agent on each branch of a job, with or without chains inside the branches.

Each agent is forecast on the curve like a short job of its own. Where such designs have run, the forecast
departs from the curve as those runs did. Where they have not, each branch pays one handoff's tax to hand in
its result, as in Section 4.2 of the paper.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby
from typing import NamedTuple

import numpy as np
from msgspec import structs

from handofftax.advice.bill import Bill, Tariff
from handofftax.advice.candidates import NEVER, log_of
from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import Designs, considered_handoffs
from handofftax.advice.profile import CurveDeviation, Flags, Floats, HandoffCost, Ints, Profile
from handofftax.advice.rates.undecided import FOR_ITS_RIVALS, widened_draws
from handofftax.advice.results import Option
from handofftax.core.errors import BadInput
from handofftax.core.policy import Policy

_CHUNKS_TRIED = 24
_EVEN_SPLITS = np.arange(2, 7)


class ContextSteps(NamedTuple):
    """The steps that one context takes, and what it starts from."""

    steps: int
    merges: bool = False
    earlier_steps: int = 0
    results: int = 0


@dataclass(frozen=True)
class BranchJob:
    """A job as its branches and merges. Where episodes differ, every number is their mean."""

    parts: dict[ContextSteps, float]
    """How many there are of each."""
    width: float
    longest_path: float

    @classmethod
    def uniform(cls, width: int, depth: int) -> BranchJob:
        """Return `width` branches of `depth` steps, and one step that merges them."""
        return cls(
            {ContextSteps(depth): width, ContextSteps(1, merges=True, results=width): 1}, width, depth + 1
        )

    @classmethod
    def of(cls, layouts: Sequence[Sequence[int]]) -> BranchJob:
        """Describe the job from its layouts, each of which gives the branch of every step of an episode, or
        0.
        """
        parts, width, path = Counter[ContextSteps](), 0, 0
        for layout in layouts:
            earlier = results = 0
            for has_branch, labels in groupby(layout, bool):
                lengths = Counter(labels).values()
                parts.update(
                    ContextSteps(steps, bool(results) and not has_branch, earlier, results)
                    for steps in lengths
                )
                path += max(lengths)
                earlier += 0 if has_branch else sum(lengths)
                results += len(lengths) if has_branch else 0
            width += results
        count = len(layouts)
        return cls({part: total / count for part, total in parts.items()}, width / count, path / count)

    @property
    def longest(self) -> ContextSteps:
        return max(self.parts)

    def steps(self, *, merging: bool) -> float:
        return sum(part.steps * count for part, count in self.parts.items() if part.merges == merging)


def job_of(profile: Profile, goal: Goal) -> BranchJob | None:
    """Return the job's branches, or None if it has none. A smaller depth ends the measured job early."""
    if goal.width is not None:
        return BranchJob.uniform(goal.width, (goal.depth - 1) // goal.width)
    if (measured := profile.branches) is None or goal.depth > measured.depth:
        return None
    job = BranchJob.of([layout[: goal.depth] for layout in measured.layouts])
    return job if job.width else None


class CurveLoss(NamedTuple):
    """The loss that the curve expects in a job's branches or in its merge. Arrays are draws by designs."""

    in_all: Floats
    each_step: Floats


@dataclass(frozen=True, eq=False, kw_only=True)
class BranchDesigns(Designs):
    """An agent for each branch. With a `handoff`, each branch is a chain of agents of `chunks` steps."""

    job: BranchJob

    @cached_property
    def _parts(self) -> dict[ContextSteps, Designs]:
        profile, measured = self.profile, self.profile.branches
        result_tokens = measured.result_tokens if measured else self._handing_in.added_tokens
        # What was found at certain steps of one long context says nothing of where they fall in a branch.
        plain = profile.changed(stretches=(), whole_runs=None, recorded=None)
        return {
            part: Designs(
                plain.changed(
                    base_tokens=profile.base_tokens
                    + part.earlier_steps * profile.step_tokens
                    + part.results * max(result_tokens, 0.0)
                ),
                replace(self.goal, depth=part.steps, width=None),
                self.chunks,
                self.handoff,
            )
            for part in self.job.parts
        }

    @cached_property
    def _handing_in(self) -> HandoffCost:
        """The cost of handing in a branch's result. With no merge measured, it is that of the best note."""
        if not (handoffs := considered_handoffs(self.profile, self.goal)):
            raise BadInput(
                "No handoff has been measured, so what a merge would lose is unknown. State it with --tax.",
                "no_tax",
            )
        notes = [each for each in handoffs if each.note_tokens] or handoffs
        return min(notes, key=lambda each: float(self._tax_of(each).mean()))

    def _tax_of(self, handoff: HandoffCost) -> Floats:
        steps, plain = self.job.longest.steps, self.profile.changed(stretches=())
        return np.maximum(forecast.tax(plain, 2 * steps, steps, handoff)[:, 0], 0.0)

    def _total(self, amounts: Iterable[Floats | Ints]) -> Floats:
        """Add up an amount for each part into one for the job."""
        return np.asarray(
            sum(count * each for count, each in zip(self.job.parts.values(), amounts, strict=True))
        )

    def scored_share(self, *, merging: bool) -> float:
        measured = self.profile.branches
        return measured.scored_shares[merging] if measured else self.profile.scored_share

    def on_the_curve(self, *, merging: bool) -> CurveLoss:
        in_all, right = np.zeros((2, self.profile.draws, len(self.chunks)))
        for part, own in self._parts.items():
            if part.merges == merging:
                count = self.job.parts[part]
                in_all += count * forecast.loss(own.profile, part.steps, self.chunks, self.handoff)
                right += count * part.steps / self.job.steps(merging=merging) * own.step_accuracy
        scored = self.scored_share(merging=merging) / self.profile.scored_share
        return CurveLoss(scored * in_all, forecast.loss_at(right, self.profile.difficulty_variance))

    def exposure(self, *, merging: bool) -> float:
        """Return how often the job pays an added loss: once for each step, or for each result merged."""
        steps = self.job.steps(merging=merging)
        return self.job.width if merging and steps else steps

    def _departure(self, *, merging: bool) -> tuple[CurveDeviation, ...]:
        """Return how success, and how the share of steps right, depart from the curve."""
        if (measured := self.profile.branches) is not None:
            return measured.merge if merging else measured.chained if self.handoff else measured.plain
        added = self._tax_of(self._handing_in) if merging else np.zeros(1)
        return (CurveDeviation(np.ones(1), added),) * 2

    @cached_property
    def losses(self) -> list[CurveLoss]:
        """The losses of the branches and then of the merge, with their measured departures from the curve."""
        losses = []
        for merging in (False, True):
            expected, times = self.on_the_curve(merging=merging), self.exposure(merging=merging)
            on_success, on_steps = self._departure(merging=merging)
            each_step = times / (self.job.steps(merging=merging) or 1)
            losses.append(
                CurveLoss(on_success.of(expected.in_all, times), on_steps.of(expected.each_step, each_step))
            )
        return losses

    def _log_right(self, losses: Floats) -> Floats:
        return forecast.log_right(losses, (self.profile.before_errors or self.profile).difficulty_variance)

    @cached_property
    def log_success(self) -> Floats:
        branches, merge = self.losses
        logs = self._log_right(branches.in_all + merge.in_all)
        if self._at_best is not None:
            logs = log_of(_widened(np.exp(logs), np.exp(self._at_best.log_success)))
        return np.where(self.fits, logs, NEVER)

    @cached_property
    def _at_best(self) -> BranchDesigns | None:
        """The same designs, if every step was right that the grader could not tell."""
        hopeful = self.profile.branches.at_best if self.profile.branches else None
        return replace(self, profile=replace(self.profile, branches=hopeful)) if hopeful else None

    @property
    def lost_at_merge(self) -> Floats:
        """The share that fail at the merge, among the jobs whose branches are all right."""
        branches, merge = self.losses
        return -np.expm1(self._log_right(branches.in_all + merge.in_all) - self._log_right(branches.in_all))

    @cached_property
    def step_accuracy(self) -> Floats:
        scored = [self.job.steps(merging=each) * self.scored_share(merging=each) for each in (False, True)]
        variance = self.profile.difficulty_variance
        right = [np.exp(forecast.log_right(losses.each_step, variance)) for losses in self.losses]
        accuracy = np.asarray(np.average(right, axis=0, weights=scored if any(scored) else None))
        return accuracy if self._at_best is None else _widened(accuracy, self._at_best.step_accuracy)

    @property
    def handoffs(self) -> Ints:
        return np.ceil(self._total(own.handoffs for own in self._parts.values())).astype(np.int64)

    @property
    def peak_load(self) -> Floats:
        return np.asarray(np.max([own.peak_load for own in self._parts.values()], axis=0))

    @cached_property
    def fits(self) -> Flags:
        return np.asarray(np.all([own.fits for own in self._parts.values()], axis=0))

    def _billed(self, tariff: Tariff) -> Bill:
        bills = [own._billed(tariff) for own in self._parts.values()]
        usd = [each.usd for each in bills if each.usd is not None]
        return Bill(
            self._total(each.calls for each in bills),
            self._total(each.prompt_tokens for each in bills),
            self._total(each.output_tokens for each in bills),
            self._total(usd) if usd else None,
        )

    def _policy(self, place: int) -> Policy:
        return structs.replace(self._parts[self.job.longest]._policy(place), branches=True)

    @cached_property
    def options(self) -> list[Option]:
        path = round(self.job.longest_path)
        return [structs.replace(option, longest_path=path) for option in super().options]


def _widened(if_wrong: Floats, if_right: Floats) -> Floats:
    pairs = zip(if_wrong.T, if_right.T, strict=True)
    return np.column_stack([widened_draws(*pair, FOR_ITS_RIVALS) for pair in pairs])


def branch_designs(
    profile: Profile, goal: Goal, job: BranchJob, chunk: int | None = None, handoff: HandoffCost | None = None
) -> BranchDesigns:
    """Return the one design whose agents take at most `chunk` steps."""
    if handoff is None or chunk is None or chunk >= job.longest.steps:
        chunk, handoff = job.longest.steps, None
    return BranchDesigns(profile, goal, np.array([chunk]), handoff, job=job)


def families(profile: Profile, goal: Goal) -> list[BranchDesigns]:
    """Return the designs with an agent for each branch that fit the window, those without a chain first."""
    if (job := job_of(profile, goal)) is None:
        return []
    steps = job.longest.steps
    ladder = np.append(np.geomspace(1, steps, _CHUNKS_TRIED).round(), np.ceil(steps / _EVEN_SPLITS))
    chunks = np.unique([chunk for chunk in goal.chunks or ladder if chunk < steps]).astype(np.int64)
    handoffs = considered_handoffs(profile, goal) if len(chunks) else []
    every = [BranchDesigns(profile, goal, chunks, handoff, job=job) for handoff in handoffs]
    return [
        designs if designs.fits.all() else designs.only(designs.fits)
        for designs in (branch_designs(profile, goal, job), *every)
        if designs.fits.any()
    ]
