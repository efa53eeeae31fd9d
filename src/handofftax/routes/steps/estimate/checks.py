"""Tests of the assumptions behind a forecast, each with a warning in plain words."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import compress

import numpy as np

from handofftax.advice.profile import PARTS, CurveDraws, Flags, Floats, HardSteps, Ints, Profile
from handofftax.core.caveats import Caveat, FindingCode
from handofftax.routes.steps.estimate.events import as_events
from handofftax.routes.steps.estimate.whole_runs import copied
from handofftax.study.observations import Columns, Observations

_LIKELY = 0.8
"""The share of draws that must show a thing before it is reported. The prior gives each a third or less."""
_CASCADE_ERRORS = 2.6
_CROSSING_ERRORS = 1.5
"""Lower, since to leave steps out wrongly costs only precision."""
_CHANGE_ERRORS = 2.0
"""A Brownian bridge strays this far less than once in a thousand times."""
_LEAST_FAILURES = 6


@dataclass(frozen=True)
class Residuals:
    """The scored steps beside their fitted losses."""

    steps: Columns
    losses: Floats
    difficulty_variance: float
    expected: Floats
    """The chance of each failure, given how hard its episode had looked until then."""

    @classmethod
    def of(cls, steps: Columns, losses: Floats, difficulty_variance: float) -> Residuals:
        order = np.argsort(steps.episode, kind="stable")
        starts = np.append(True, np.diff(steps.episode[order]) != 0)
        failed, loss = steps.failed[order], losses[order]
        events, exposure = (part * ~copied(steps)[order] for part in as_events(failed, loss))
        shape = 1 / difficulty_variance + _so_far(events, starts)
        rate = 1 / difficulty_variance + _so_far(exposure * loss, starts)
        expected = np.empty(len(steps))
        expected[order] = -np.expm1(-shape * np.log1p(loss / rate))
        return cls(steps, losses, difficulty_variance, expected)

    @property
    def telling(self) -> bool:
        """Whether enough steps pass for the order of the failures to say anything."""
        return bool(np.sum(self.steps.failed == 0) >= 0.05 * len(self.steps))

    def excess(self, rows: Flags) -> float:
        """Return by how many standard errors these steps fail more than expected, on the scale of root
        counts.
        """
        rows = rows & ~copied(self.steps)
        return _excess(self.steps.failed[rows].sum(), self.expected[rows])

    def bunching(self) -> float:
        """Return by how many standard errors failures come together, given how many each run had.

        No difficulty of an episode explains those, so it shows a cascade that the fit has mistaken for one.
        """
        steps = self.steps
        run = np.unique(steps.run, return_inverse=True)[1]
        failures, scale = np.bincount(run, steps.failed), np.zeros(run.max() + 1)
        wanted = np.minimum(failures, np.bincount(run) - 0.1)
        for _ in range(12):
            passes = np.exp(-scale[run] * self.losses)
            scale += (wanted - np.bincount(run, 1 - passes)) / (
                np.bincount(run, self.losses * passes) + 1e-12
            )
        chance = -np.expm1(-scale[run] * self.losses)
        spread = np.bincount(run, chance * (1 - chance))
        pairs = (np.diff(run) == 0) & (failures[run[1:]] > 1) & ~copied(steps)[1:]
        # A run's failures are fixed in number, so one leaves the fewer for its neighbour.
        apart = (1 - chance[1:]) * (1 - chance[:-1]) / np.maximum(spread[run[1:]], 1)
        return _excess(
            (steps.failed[1:] * steps.failed[:-1])[pairs].sum(),
            (chance[1:] * chance[:-1] * (1 - apart))[pairs],
        )


def _excess(failures: float, expected: Floats, least: int = _LEAST_FAILURES) -> float:
    if failures < least or not expected.sum() > 0:
        return 0.0
    dispersion = max(float(np.sum(expected * (1 - expected)) / expected.sum()), 1e-3)
    return float(2 * (np.sqrt(failures) - np.sqrt(expected.sum())) / np.sqrt(dispersion))


@dataclass(frozen=True)
class Cascade:
    tainted: Flags
    """The scored steps that an earlier error can reach."""
    crosses_handoffs: bool


def find_cascade(residuals: Residuals) -> Cascade | None:
    """Return the cascade, if steps fail more after an error than hard episodes can explain."""
    steps = residuals.steps
    if not residuals.telling:
        return None
    new_run = np.append(True, np.diff(steps.run) != 0)
    new_context = new_run | np.append(True, np.diff(steps.generation) != 0)
    follows_error = np.append(False, steps.failed[:-1] == 1) & ~new_run
    in_context, in_run = (_so_far(steps.failed, starts) > 0 for starts in (new_context, new_run))
    signs = (residuals.bunching(), *map(residuals.excess, (follows_error, in_context, in_run)))
    if max(signs) <= _CASCADE_ERRORS:
        return None
    # The steps that only an error before their agent's handoff can have reached.
    beyond, untouched = in_run & ~in_context, (steps.generation > 0) & ~in_run
    usual = (steps.failed[untouched].sum() + 0.5) / (residuals.losses[untouched].sum() + 0.5)
    first = follows_error & new_context
    at_once = _excess(steps.failed[first].sum(), -np.expm1(-usual * residuals.losses[first]), least=3)
    crosses = at_once > _CASCADE_ERRORS or residuals.excess(beyond) > _CROSSING_ERRORS
    return Cascade(in_run if crosses else in_context, crosses_handoffs=crosses)


def after_a_lost_fact(residuals: Residuals) -> Flags:
    """Return the steps that follow a run's first failure after a handoff, if they fail unusually often.

    Several steps may need the one fact that a note lost. They fail together, and lose the job only once.
    """
    steps = residuals.steps
    later = steps.generation > 0
    follows = _so_far(steps.failed * later, np.append(True, np.diff(steps.run) != 0)) > 0
    failures, expected = steps.failed[later].sum(), residuals.expected[later].sum()
    if failures < _LEAST_FAILURES or not 0 < (share := residuals.expected[follows].sum() / expected) < 1:
        return np.zeros_like(follows)
    excess = (steps.failed[follows].sum() - share * failures) / np.sqrt(failures * share * (1 - share))
    return follows if excess > _CROSSING_ERRORS else np.zeros_like(follows)


def caveats(
    profile: Profile,
    observations: Observations,
    residuals: Residuals,
    cascade: Cascade | None,
    departs: float,
) -> tuple[Caveat, ...]:
    """Return the warnings about a fit. `departs` is the chance that the whole runs depart from it."""
    clean = profile.before_errors or profile
    return (
        *_few_failures(residuals.steps.where(~copied(residuals.steps))),
        *_falling_curve(profile),
        *_cascade(residuals.steps, cascade),
        *_step_effects(clean),
        *_hard_steps(clean),
        *_late_losses(clean),
        *_tax_shapes(clean),
        *_departure(departs * residuals.telling),
        *_changed_model(observations, residuals),
    )


def _so_far(values: Floats | Ints, starts: Flags) -> Floats:
    """Return the sum of the earlier values in each stretch."""
    before = np.cumsum(values, dtype=float) - values
    return np.asarray(before - before[np.flatnonzero(starts)][np.cumsum(starts) - 1])


def _percent(loss: Floats) -> str:
    return f"{-np.expm1(-np.median(loss)):.1%}"


def _few_failures(steps: Columns) -> Iterator[Caveat]:
    if (failures := int(steps.failed.sum())) < _LEAST_FAILURES:
        yield Caveat(
            "few_failures",
            f"{failures or 'None'} of {len(steps):,} steps failed, which is too few to show where failures "
            "come from. The designs are ranked mostly by what is usual, so choose among them by cost.",
        )


def _falling_curve(profile: Profile) -> Iterator[Caveat]:
    assert isinstance(profile.curve, CurveDraws) and profile.measured_loads is not None
    measured = profile.curve.knots <= profile.measured_loads[1]
    loads, loss = profile.curve.knots[measured], profile.curve.loss[:, measured]
    if np.mean(loss.min(axis=1) < 0.9 * loss[:, 0]) >= _LIKELY:
        best = int(np.median(loss, axis=0).argmin())
        yield Caveat(
            "not_monotone",
            f"Steps fail less as the context grows: {_percent(loss[:, 0])} at {loads[0]:,.0f} tokens, "
            f"{_percent(loss[:, best])} at {loads[best]:,.0f}. The model may be learning from its own turns, "
            "which a handoff throws away. The forecast follows the measured curve.",
        )


def _cascade(steps: Columns, cascade: Cascade | None) -> Iterator[Caveat]:
    if cascade is not None:
        after, before = steps.failed[cascade.tainted].mean(), steps.failed[~cascade.tainted].mean()
        reach = "the run, even across a handoff" if cascade.crosses_handoffs else "the same context"
        yield Caveat(
            "cascade",
            f"Errors breed errors: {after:.1%} of steps fail after an earlier error in {reach}, against "
            f"{before:.1%} otherwise, which is more than hard episodes explain. Success is forecast from the "
            "steps before any error, and step accuracy from all of them.",
        )


def _step_effects(profile: Profile) -> Iterator[Caveat]:
    assert profile.by_step is not None
    effect, last = profile.by_step.loss, profile.by_step.knots[-1]
    if np.mean(effect[:, -1] > 0) >= _LIKELY:
        yield Caveat(
            "drift",
            f"Later steps are harder at any load: step {last:,.0f} fails "
            f"{-100 * np.expm1(-np.median(effect[:, -1])):.2g} points more often than the first ones, "
            "even for a fresh agent. No handoff wins that back. The forecast includes it, and holds it "
            "level beyond that step.",
        )
    if np.mean(effect[:, 0] < 0) >= _LIKELY:
        yield Caveat(
            "easy_start",
            "An episode's first steps are easier than later ones at the same load. The forecast allows for "
            "it, and does not count the difference as handoff tax.",
        )


def _hard_steps(profile: Profile) -> Iterator[Caveat]:
    hard = [_named(stretch) for stretch in profile.stretches if np.mean(stretch.own > 0) >= _LIKELY]
    if by_size := profile.recorded and profile.recorded.by_size:
        effects = {"large steps": by_size.own, "those that follow a large one": by_size.on_next}
        hard[:0] = [name for name, effect in effects.items() if np.mean(effect.loss[:, -1] > 0) >= _LIKELY]
    if hard:
        yield Caveat(
            "hard_steps",
            f"Some steps are hard in themselves, whatever came before them: {'; '.join(hard)}. No handoff "
            "wins that back. The forecast includes it, and does not count it against the load.",
        )


def _late_losses(profile: Profile) -> Iterator[Caveat]:
    places = (*map(_named, profile.stretches), "large steps")
    if late := list(compress(places, profile.late_losses >= _LIKELY)):
        yield Caveat(
            "late_loss",
            f"Notes lose something that is missed only later, at {'; '.join(late)}. The forecast includes "
            "it. A --note-prompt that names what those steps need may win it back.",
        )


def _named(stretch: HardSteps) -> str:
    places = stretch.places
    if stretch.counted == "in parts":
        return f"the steps from {(places[0] - 1) / PARTS:.0%} to {places[-1] / PARTS:.0%} of the way through"
    if stretch.counted == "from the end":
        return "the last step" if len(places) == 1 else f"the last {len(places)} steps"
    listed = ", ".join(map(str, places[:8])) + (" and more" if len(places) > 8 else "")
    return f"steps {listed}" if len(places) > 1 else f"step {listed}"


def _departure(chance: float) -> Iterator[Caveat]:
    if chance >= _LIKELY:
        yield Caveat(
            "runs_disagree",
            "The measured runs did not go as the fitted curve and tax say. Where they differ, the forecasts "
            "follow the runs, and are wider for it. The curve, the tax and the crossover are only a rough "
            "guide.",
        )


def _tax_shapes(profile: Profile) -> Iterator[Caveat]:
    found: dict[FindingCode, str] = {}
    for handoff in profile.handoffs:
        assert handoff.shape is not None
        shape = handoff.shape
        name = f"a note of {handoff.note_tokens} tokens" if handoff.note_tokens else "a plain reset"
        if np.mean(handoff.tax < 0) >= _LIKELY:
            found["note_beats_history"] = (
                f"Steps go better from {name} than from a history of the same size, so its tax is negative. "
                "The forecast keeps that gain."
            )
        if np.mean(shape.chunk_exponent > 0) >= _LIKELY:
            found["tax_grows"] = (
                f"The tax of {name} grows with the steps that it replaces: twice the chunk costs about "
                f"{2 ** np.median(shape.chunk_exponent):.1f} times as much. The forecast includes this."
            )
        if np.mean(shape.decay > 0) >= _LIKELY and shape.generations > 1:
            found["notes_decay"] = (
                f"Handoffs get worse as they pile up: with {name}, handoff {shape.generations} costs about "
                f"{1 + np.median(shape.decay) * (shape.generations - 1):.1f} times the first. The forecast "
                "includes this, and holds it level from there."
            )
        if np.mean(shape.once > 0) >= _LIKELY:
            found["first_handoff"] = (
                f"With {name}, the first handoff costs about {1 + np.median(shape.once):.0f} times what a "
                "later one does: what it loses stays lost. The forecast includes this."
            )
    return (Caveat(code, message) for code, message in found.items())


def _changed_model(observations: Observations, residuals: Residuals) -> Iterator[Caveat]:
    advice = "The estimates mix them. If the model did change, measure again in a new study."
    named = {name: calls for name, calls in observations.served_by.items() if name}
    if observations.last_stale_run is not None:
        return
    if len(named) > 1:
        listed = ", ".join(f"{name} ({calls:,} calls)" for name, calls in list(named.items())[:4])
        yield Caveat("model_changed", f"{len(named)} models or backends answered: {listed}. {advice}")
        return
    bought, variance = ~copied(residuals.steps), residuals.difficulty_variance
    steps, losses = residuals.steps.where(bought), residuals.losses[bought]
    # Paired runs share their episode's luck, so they are taken together.
    member = np.append(0, np.cumsum(np.diff(steps.episode) != 0))
    failures, calls = np.bincount(member, steps.failed), np.bincount(member)
    expected = np.bincount(member, 1 - (1 + variance * losses) ** (-1 / variance))
    weight = 1 / (1 + variance * expected)
    surprise = weight * (failures - expected * (weight @ failures) / (weight @ expected))
    strayed = np.abs(surprise.cumsum()) / max(float(np.sqrt(surprise @ surprise)), 1e-9)
    if residuals.telling and strayed.max() > _CHANGE_ERRORS:
        split = int(strayed.argmax()) + 1
        early, late = (
            failures[part].sum() / calls[part].sum() for part in np.split(np.arange(len(calls)), [split])
        )
        yield Caveat(
            "model_changed",
            f"The model, or the episodes, changed during the study: {early:.1%} of steps failed in the first "
            f"{split} episodes run and {late:.1%} in the rest, which their designs do not explain. {advice}",
        )
