"""Predictions 1 to 4, from the paper's own model: Equation 5, with one tax at every boundary.

The planner's model is richer, since its tax may grow with the chunk or with each handoff. That is left out
here on purpose: it is the paper that is on trial.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import SURE
from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import steps_within
from handofftax.advice.profile import Floats, HandoffCost, Ints, Profile
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.reproduction.predictions.contest import Contest, Untestable
from handofftax.study.session import JobSetup
from handofftax.tasks.loading import load_task

DEEPEST = 400
LARGER_STEPS = 4
_LARGER = f" that are {LARGER_STEPS} times as large"

Design = tuple[int, int]
"""A chunk and a note length."""


@dataclass(frozen=True)
class CalibratedModel:
    setup: JobSetup
    measured: Profile
    goal: Goal

    @cached_property
    def profile(self) -> Profile:
        notes = tuple(replace(each, shape=None) for each in self.measured.handoffs if each.note_tokens)
        if not notes:
            raise BadInput(
                "This prediction needs a measured handoff note. Run `measure` with one first.", "no_data"
            )
        return replace(self.measured, handoffs=notes, by_step=None, before_errors=None)

    @property
    def name(self) -> str:
        return self.setup.configuration.settings.model.name

    @cached_property
    def deepest(self) -> int:
        window = self.goal.window or self.profile.window
        fitting = steps_within(self.profile, 0.9 * window) if window else DEEPEST
        return min(DEEPEST, self.setup.task.max_depth or DEEPEST, fitting)

    @cached_property
    def best(self) -> tuple[HandoffCost, int]:
        """The note and the chunk of least loss for the job."""
        chunks = np.arange(1, max(2, self.depth))
        losses = [np.median(self.loss(self.depth, chunks, note), axis=0) for note in self.profile.handoffs]
        note, chunk = np.unravel_index(np.argmin(losses), np.shape(losses))
        return self.profile.handoffs[note], int(chunks[chunk])

    @property
    def depth(self) -> int:
        return max(1, min(self.goal.depth, self.deepest))

    @cached_property
    def crossovers(self) -> Floats:
        """Draws of the first depth at which single-step agents win; infinite past the deepest."""
        depths = np.arange(1, max(2, self.deepest) + 1)
        wins = self.loss(depths, 1, self.best[0]) < self.loss(depths, depths, None) - 1e-12
        return np.where(wins.any(axis=1), wins.argmax(axis=1) + 1.0, np.inf)

    def crossover(self, quantile: float = 0.5) -> float:
        return float(np.quantile(self.crossovers, quantile, method="nearest"))

    def loss(self, depth: int | Ints, chunk: int | Ints, note: HandoffCost | None) -> Floats:
        return forecast.loss(self.profile, depth, chunk, note)

    def contest(self, depth: int, better: Design, worse: Design, where: str = "") -> Contest:
        """Set two designs against each other.

        The contest binds if the draws are sure of it. That a note beats none is the paper's own premise.
        """
        known = {note.note_tokens: note for note in self.profile.handoffs}
        sure = worse[1] == 0
        if all(length in known for _, length in (better, worse)):
            less, more = (self.loss(depth, chunk, known[length]) for chunk, length in (better, worse))
            sure = bool(np.mean(less < more) >= SURE)
        ours, theirs = (self._policy(depth, *design) for design in (better, worse))
        words = _in_words(depth, better, worse) + where
        return Contest(words=words, setup=self.setup, depth=depth, better=ours, worse=theirs, binding=sure)

    def one_agent_wins(self, depth: int, where: str = "") -> Contest:
        note = self.best[0].note_tokens
        return self.contest(depth, (depth, note), (1, note), where)

    def single_steps_win(self, depth: int, where: str = "") -> Contest:
        note = self.best[0].note_tokens
        return self.contest(depth, (1, note), (depth, note), where)

    def _policy(self, depth: int, chunk: int, note_tokens: int) -> Policy:
        if chunk >= depth:
            return ONE_AGENT
        return structs.replace(self.goal.template, chunk=chunk, note_tokens=note_tokens, strategy=None)


def _in_words(depth: int, better: Design, worse: Design) -> str:
    if better[0] == worse[0]:
        return f"a note of {better[1]} tokens beats {f'one of {worse[1]}' if worse[1] else 'no note'}"
    if better[0] >= depth:
        return f"one agent beats single-step agents at {depth} steps"
    if better[0] == 1:
        return f"single-step agents beat one agent at {depth} steps"
    rival = "single-step agents" if worse[0] == 1 else f"one agent for all {depth}"
    return f"chunks of {better[0]} steps beat {rival}"


def crossover(study: CalibratedModel) -> list[Contest]:
    """Equation 11 is for single-step agents. They are furthest behind at half its depth."""
    middle = study.crossover()
    if middle >= study.deepest:
        raise Untestable(
            f"The curve and the tax predict no crossover within the {study.deepest} steps that can run."
        )
    deep = int(min(study.deepest, max(2 * middle, min(study.crossover(SURE) + 1, 4 * middle))))
    if middle <= 2:
        return [study.single_steps_win(max(deep, min(10, study.deepest)))]
    shallow = int(max(2, min((middle + 1) // 2, study.crossover(1 - SURE) - 1)))
    contests = [study.one_agent_wins(shallow), study.single_steps_win(deep)]
    if (larger := _with_larger_steps(study)) is not None and larger.crossover() < middle:
        depth = int(middle) - 1
        if depth <= larger.deepest:
            contests.append(larger.single_steps_win(depth, _LARGER))
    return contests


def _with_larger_steps(study: CalibratedModel) -> CalibratedModel | None:
    """Return the same model with larger steps, for the built-in tasks whose steps can be resized."""
    recipe, size = study.setup.configuration.recipe, study.setup.task.settings.get("step_tokens")
    if not isinstance(size, int) or not recipe.source:
        return None
    task = load_task(structs.replace(recipe, options=recipe.options | {"step_tokens": LARGER_STEPS * size}))
    profile = replace(study.measured, step_tokens=LARGER_STEPS * study.measured.step_tokens)
    return CalibratedModel(replace(study.setup, task=task), profile, study.goal)


def models_differ(one: CalibratedModel, other: CalibratedModel) -> list[Contest]:
    """Return contests at a depth between two crossovers, where each model should have another winner."""
    deepest = min(one.deepest, other.deepest)
    reach = min(one.depth, other.depth)

    def rise(study: CalibratedModel) -> float:
        return float(np.median(study.loss(reach, reach, None) - reach * study.loss(1, 1, None)))

    flatter, steeper = sorted((one, other), key=rise)
    soon, late = steeper.crossover(), flatter.crossover()
    if soon >= deepest:
        raise Untestable(f"Neither model is predicted to cross over within the {deepest} steps that can run.")
    if late <= soon + 1:
        raise Untestable(
            f"{flatter.name} has the flatter curve, but with its own tax it crosses over no later "
            f"({late:.0f} steps against {soon:.0f}). The prediction is for equal taxes."
        )
    depth = int(min(deepest, 2 * soon if np.isinf(late) else np.sqrt(soon * (late - 1)).round()))
    return [
        flatter.one_agent_wins(depth, f", on {flatter.name}"),
        steeper.single_steps_win(depth, f", on {steeper.name}"),
    ]


def chunk_size(study: CalibratedModel) -> list[Contest]:
    depth, (note, chunk) = study.depth, study.best
    behind = np.median(study.loss(depth, chunk, note) - study.loss(depth, depth, None)) >= 0
    if chunk == 1 or behind:
        end = "one agent for all" if behind else "one step an agent"
        raise Untestable(
            f"At {depth} steps the predicted best is {end}, so there is no chunk in between to test."
        )
    length = note.note_tokens
    return [study.contest(depth, (chunk, length), (rival, length)) for rival in (1, depth)]


def note_length(study: CalibratedModel) -> list[Contest]:
    """Return contests of the best measured length against no note, the shortest and the longest."""
    depth, (note, chunk) = study.depth, study.best
    if depth < 2:
        raise Untestable("A job of one step has no handoff.")
    # At least a few handoffs, even where the job would be best with none.
    chunk, best = max(1, min(chunk, depth // 4)), note.note_tokens
    lengths = [each.note_tokens for each in study.profile.handoffs]
    shorter = [min(lengths)] if min(lengths) < best else []
    # With no longer note measured, the optimum may lie beyond this one, so that contest does not bind.
    longer = max(lengths) if max(lengths) > best else 3 * best
    return [study.contest(depth, (chunk, best), (chunk, length)) for length in (0, *shorter, longer)]
