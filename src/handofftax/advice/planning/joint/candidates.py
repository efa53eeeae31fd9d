"""Whole jobs under the rules that probes measured.

A probe of a design that calibration does not cover (explicit state, branches, flat records) is forecast from
its own failure rate. Any other is carried onto the calibrated curve, for designs no heavier than its own.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from msgspec import structs

from handofftax.advice.bill import NO_CACHE, USUAL_CACHE, Bill, Calls, Tariff, bill
from handofftax.advice.candidates import log_mean
from handofftax.advice.goal import Goal
from handofftax.advice.planning import success as forecast
from handofftax.advice.planning.designs import Designs, considered_handoffs
from handofftax.advice.probes import DecisionRule, Family, Probe
from handofftax.advice.profile import CurveDraws, Flags, Floats, HandoffCost, Profile
from handofftax.advice.results import Observed, Option, estimates
from handofftax.core.policy import Policy

RULE_FIELDS = ("votes", "vote_rule", "ahead_by", "ensemble", "verify", "batch", "thinking")
FEWEST_FOR_INDEPENDENCE = 1000
"""Steps that a probe needs before its finding no dependence is worth leaning on."""

_CHUNKS_TRIED = 8
_LOAD_SLACK = 1.25
_NEARLY_ALWAYS = 1 - 1e-12


@dataclass(frozen=True, eq=False)
class JointOption:
    family: Family
    option: Option
    log_rate: Floats
    """Draws of the log of success, or of step accuracy where the goal counts steps."""
    leans_on: Probe | None = None
    """The probe whose samples are taken to be independent, since it is shorter than the job."""

    @cached_property
    def log_mean_rate(self) -> float:
        return float(log_mean(self.log_rate))

    @property
    def rate(self) -> Floats:
        return np.exp(self.log_rate)

    @property
    def tokens(self) -> int:
        return self.option.prompt_tokens + self.option.output_tokens


def plain_candidates(designs: Designs) -> list[JointOption]:
    return [JointOption("plain", option, designs.log_rate[:, n]) for n, option in enumerate(designs.options)]


def is_direct(profile: Profile, probe: Probe) -> bool:
    policy = probe.setting.policy
    if probe.independent or policy.branches or policy.handoff == "state" or profile.method == "probes":
        return True
    return policy.hands_off and _handoff_of(profile, policy) is None


def candidates(profile: Profile, goal: Goal, probe: Probe) -> Iterator[JointOption]:
    if is_direct(profile, probe):
        for rule in probe.rules:
            chunk = rule.policy.chunk
            wanted = not (goal.chunks and chunk) or chunk in (goal.chunks or ())
            # One agent's failure is known only as far as it was followed.
            if wanted and (chunk or goal.depth <= probe.setting.steps):
                yield direct(profile, goal, probe, rule)
        return
    shapes = list(_shapes(profile, goal, probe))
    for rule in probe.rules[1:] if shapes else ():
        ruled = under_rule(profile, probe, rule)
        for designs in shapes:
            yield from carried(designs, ruled, probe, rule)


def direct(profile: Profile, goal: Goal, probe: Probe, rule: DecisionRule) -> JointOption:
    """Forecast a rule straight from its probe.

    Steps are taken to fail independently of each other, which errs low where episodes differ.
    """
    depth, notes = goal.depth, probe.notes
    chunk = min(rule.policy.chunk or depth, depth)
    handoffs = (depth - 1) // chunk
    written = handoffs if rule.policy.handoff == "note" else 0

    def log_success(failure: Floats) -> Floats:
        on_notes = written * np.log1p(-min(notes.failure, _NEARLY_ALWAYS))
        return np.asarray(
            depth * probe.scored_share * np.log1p(-np.minimum(failure, _NEARLY_ALWAYS)) + on_notes
        )

    failure = np.array(rule.draws)
    (success,) = estimates(np.exp(log_success(failure))[:, None])
    # No probe can show a floor far below one in its own number of steps, and a longer job turns on that.
    leans = (
        bool(rule.if_independent)
        and depth > probe.problems >= FEWEST_FOR_INDEPENDENCE
        and not goal.counts_steps
    )
    if leans:
        failure = np.array(rule.if_independent)
        (hoped,) = estimates(np.exp(log_success(failure))[:, None])
        success = structs.replace(hoped, low=min(success.low or 0.0, hoped.low or 0.0))

    def usd(*, cache: bool) -> float | None:
        asked = Calls(notes.prompt_tokens, notes.output_tokens, count=written, note=True)
        found = step_bill(rule, depth, goal, probe.base_tokens * probe.independent, asked, cache=cache).usd
        return None if found is None else float(found)

    option = Option(
        chunk=chunk,
        policy=rule.policy,
        note_tokens_produced=round(notes.output_tokens, 1) if written else 0,
        success=success,
        step_accuracy=estimates(1 - failure[:, None])[0],
        observed=_observed(goal, probe, rule),
        calls=depth * rule.calls + written,
        prompt_tokens=round(depth * rule.prompt_tokens + written * notes.prompt_tokens),
        output_tokens=round(depth * rule.output_tokens + written * notes.output_tokens),
        handoffs=handoffs,
        peak_load=(peak := max(probe.loads[1], round(rule.prompt_tokens / max(rule.calls, 1e-12)))),
        usd=usd(cache=goal.cache),
        usd_uncached=usd(cache=False),
        fits=peak <= (goal.window or profile.window or peak),
    )
    log_rate = np.log1p(-np.minimum(failure, _NEARLY_ALWAYS)) if goal.counts_steps else log_success(failure)
    return JointOption(rule.family, option, log_rate, probe if leans else None)


def _observed(goal: Goal, probe: Probe, rule: DecisionRule) -> Observed | None:
    """Return the probe's counts if its records are independent, since each is then a whole run."""
    if not goal.independent or rule.asked is None:
        return None
    return Observed(rule.asked, rule.asked - rule.failed)


def step_bill(rule: DecisionRule, steps: int, goal: Goal, shared: float, *notes: Calls, cache: bool) -> Bill:
    """Return the bill of some steps under a rule.

    A probe keeps no prompt's neighbours, so only repeats and a start that all share count as cached.
    """
    made = _ruled(rule, Calls(rule.prompt_tokens / max(rule.calls, 1e-12), 0.0, shared, steps), 1.0)
    cached = replace(USUAL_CACHE, written=0.0) if cache else NO_CACHE
    return bill([*made, *notes], Tariff.of(goal.prices, cached, goal.note_prices))


def under_rule(profile: Profile, probe: Probe, rule: DecisionRule) -> Profile:
    """Return the profile with as much loss taken out as the rule took out where it was probed.

    It comes off the curve first, and off the tax only after that: every sample starts from the same note.
    """
    setting, kept = probe.setting, np.array(rule.loss_kept)
    draws = profile.draws if profile.draws > 1 else len(kept)
    kept = np.resize(kept, draws)
    handoff = _handoff_of(profile, setting.policy) if setting.policy.hands_off else None
    chunk = (setting.policy.chunk or setting.steps) if handoff else setting.steps
    # Both losses must be of the same fit.
    whole = replace(profile, before_errors=None)
    on_steps = handoff and replace(handoff, note_loss=None)
    total = forecast.loss(whole, setting.steps, chunk, on_steps)[:, 0]
    untaxed = on_steps and replace(on_steps, tax=0 * on_steps.tax)
    by_load = forecast.loss(whole, setting.steps, chunk, untaxed)[:, 0]
    tax = np.maximum(total - by_load, 1e-12)
    left = kept * (by_load + tax)
    of_curve, of_tax = np.maximum(left - tax, 0) / np.maximum(by_load, 1e-12), np.minimum(left / tax, 1)

    def scaled(own: Profile) -> Profile:
        curve = own.curve
        return replace(
            own,
            curve=_times(curve, of_curve)
            if isinstance(curve, CurveDraws)
            else lambda loads: np.atleast_2d(curve(loads)) * of_curve[:, None],
            by_step=own.by_step and _times(own.by_step, of_curve),
            stretches=tuple(replace(each, own=each.own * of_curve) for each in own.stretches),
            handoffs=tuple(
                replace(each, tax=each.tax * of_tax)
                if handoff and each.note_tokens == handoff.note_tokens
                else each
                for each in own.handoffs
            ),
            difficulty_variance=np.resize(own.difficulty_variance, draws),
            before_errors=own.before_errors and scaled(own.before_errors),
        )

    return scaled(profile)


def carried(designs: Designs, ruled: Profile, probe: Probe, rule: DecisionRule) -> Iterator[JointOption]:
    """Yield the forecast for each of `designs` under a rule. `ruled` is their profile under that rule."""
    goal, plain, handoff = designs.goal, probe.rules[0], designs.handoff
    own = handoff and next(
        (each for each in ruled.handoffs if each.note_tokens == handoff.note_tokens), handoff
    )
    changed = Designs(ruled, goal, designs.chunks, own)
    growth = rule.prompt_tokens / rule.calls / max(plain.prompt_tokens, 1e-9)
    # What the rule writes is known against a plain call on the steps that were probed.
    more = designs.profile.output_tokens - plain.output_tokens
    sampled = structs.replace(rule, output_tokens=max(0.0, rule.output_tokens + more))

    def billed(tariff: Tariff) -> Bill:
        made = designs.replay.calls([*tariff.breaks, *(load / growth for load in tariff.breaks)])
        return bill((each for calls in made for each in _ruled(sampled, calls, growth)), tariff)

    paid, uncached = billed(goal.tariff(cache=goal.cache)), billed(goal.tariff(cache=False))
    decision = {name: getattr(rule.policy, name) for name in RULE_FIELDS}
    for n, (before, after) in enumerate(zip(designs.options, changed.options, strict=True)):
        option = structs.replace(
            before,
            policy=structs.replace(before.policy, **decision),
            success=after.success,
            step_accuracy=after.step_accuracy,
            observed=None,
            calls=float(paid.calls[n]),
            prompt_tokens=round(paid.prompt_tokens[n]),
            output_tokens=round(paid.output_tokens[n]),
            usd=None if paid.usd is None else float(paid.usd[n]),
            saving=None,
            usd_uncached=None if uncached.usd is None else float(uncached.usd[n]),
        )
        yield JointOption(rule.family, option, changed.log_rate[:, n])


def within_probe(designs: Designs, probe: Probe) -> Flags:
    longest = probe.setting.policy.chunk or probe.setting.steps
    return np.asarray((designs.layout.chunk <= longest) & (designs.peak_load <= _LOAD_SLACK * probe.loads[1]))


def _shapes(profile: Profile, goal: Goal, probe: Probe) -> Iterator[Designs]:
    families = [Designs.single(profile, goal)]
    if (longest := min(probe.setting.policy.chunk or probe.setting.steps, goal.depth - 1)) >= 1:
        spread = np.geomspace(1, longest, _CHUNKS_TRIED).round()
        chunks = np.unique([chunk for chunk in goal.chunks or spread if chunk <= longest]).astype(np.int64)
        handoffs = considered_handoffs(profile, goal) if len(chunks) else []
        families += [Designs(profile, goal, chunks, handoff) for handoff in handoffs]
    for designs in families:
        if (kept := designs.fits & within_probe(designs, probe)).any():
            yield designs.only(kept)


def _handoff_of(profile: Profile, policy: Policy) -> HandoffCost | None:
    return next((each for each in profile.handoffs if each.note_tokens == policy.note_tokens), None)


def _times(curve: CurveDraws, share: Floats) -> CurveDraws:
    return CurveDraws(curve.knots, curve.loss * share[:, None])


def _ruled(rule: DecisionRule, steps: Calls, growth: float) -> tuple[Calls, ...]:
    """Return the calls that a rule makes in place of these, each with `growth` times the prompt.

    A step's later calls find its prompt cached, unless they are a fresh verifier's or another model's.
    """
    if steps.note:
        return (steps,)
    prompt, output = steps.prompt * growth, rule.output_tokens / max(rule.calls, 1e-12)
    repeats = rule.policy.verify != "fresh" and not rule.policy.ensemble
    first = min(rule.calls, 1 / (rule.policy.batch or 1) + bool(rule.policy.batch and rule.policy.verify))
    return (
        Calls(prompt, output, steps.seen, steps.count * first),
        Calls(prompt, output, prompt * repeats, steps.count * (rule.calls - first)),
    )
