"""Warnings that depend on the job: the window, loads never measured, a model too weak, a missed target."""

from collections.abc import Iterator

import numpy as np

from handofftax.advice.planning import thresholds
from handofftax.advice.planning.designs import steps_within
from handofftax.advice.planning.what_if import designs_for
from handofftax.advice.results import Advice, Option
from handofftax.core.caveats import Caveat

HOPELESS_SUCCESS = 0.05
HOPELESS_ACCURACY = 0.5


def caveats(plan: Advice, best: Option, *, meets_window: bool = True) -> tuple[Caveat, ...]:
    """Return the warnings about a plan.

    `best` is the option with the highest rate, which a target or a price may have passed over. A recorded
    agent compacts before it overflows, so for it `meets_window` is false.
    """
    found = [
        *_too_weak(plan, best),
        *(_window(plan) if meets_window else ()),
        *(_window_in_some(plan) if meets_window else ()),
        *_extrapolated(plan),
        *_missed_target(plan),
    ]
    if plan.best_chain is None and plan.verdict == "undecided":
        found.append(Caveat("no_handoff", "No handoff has been measured, so only one agent can be forecast."))
    if plan.goal.prices and plan.goal.cache and meets_window:
        found += plan.goal.prices.cache_caveats
    return tuple(dict.fromkeys([*plan.profile.caveats, *found]))


def is_hopeless(plan: Advice, best: Option) -> bool:
    return plan.rate(best).value < (HOPELESS_ACCURACY if plan.goal.counts_steps else HOPELESS_SUCCESS)


def _too_weak(plan: Advice, best: Option) -> Iterator[Caveat]:
    if not is_hopeless(plan, best):
        return
    accuracy = best.step_accuracy.value
    if accuracy < HOPELESS_ACCURACY:
        message = (
            f"This model cannot do this task: the best design gets only {accuracy:.0%} of steps right. "
            "Use a stronger model, or check that its replies are graded as you intend."
        )
    else:
        message = (
            f"No design gets all {plan.goal.depth:,} steps right as often as {HOPELESS_SUCCESS:.0%} of the "
            f"time: even the best fails {1 - accuracy:.2%} of steps. Use a stronger model, a shorter job or "
            "a vote on each step, or plan with --objective step-accuracy."
        )
    yield Caveat("too_weak", message)


def _window(plan: Advice) -> Iterator[Caveat]:
    if plan.window is not None and not plan.single.fits:
        yield Caveat(
            "window",
            f"One agent would need {plan.single.peak_load:,} tokens, and meets the {plan.window:,}-token "
            f"window after step {steps_within(plan.profile, plan.window):,}. "
            "Only designs that fit are chosen.",
        )


def _window_in_some(plan: Advice) -> Iterator[Caveat]:
    """Warn of a design that fits the window in the usual run and not in the longest ones."""
    if plan.window is None or not thresholds.applies(plan.profile, plan.goal):
        return
    for name, option in {"One agent": plan.single, "The best chain": plan.best_chain}.items():
        if option is not None and option.fits:
            designs = designs_for(plan.profile, option.policy, plan.goal)
            assert isinstance(designs, thresholds.ThresholdDesigns)
            if over := np.mean(designs.replays[0].longest_by_run > plan.window):
                yield Caveat(
                    "window",
                    f"{name} meets the {plan.window:,}-token window in {over:.0%} of runs. The forecast "
                    "counts those as failed.",
                )


def _extrapolated(plan: Advice) -> Iterator[Caveat]:
    profile = plan.profile
    if profile.measured_loads is None:
        return
    low, high = profile.measured_loads
    # Measured steps vary in size, so the mean load of the last one may lie a little past any that was seen.
    slack = 0.0 if profile.method == "exact" else max(profile.step_tokens / 2, 0.02 * high)
    known = "given" if profile.method == "exact" else "measured"
    beyond = "continues with widening uncertainty" if profile.method == "posterior" else "is taken as level"
    reaching = [
        f"{name} reaches {option.peak_load:,}"
        for name, option in (("one agent", plan.single), ("the best chain", plan.best_chain))
        if option is not None and option.fits and option.peak_load > high + slack + 0.5
    ]
    if reaching:
        yield Caveat(
            "extrapolated",
            f"The curve is {known} up to {high:,.0f} tokens, and {' and '.join(reaching)}. "
            f"Past that it {beyond}, so those forecasts are extrapolated.",
        )
    first = profile.base_tokens + profile.step_tokens
    if first < low - slack - 0.5:
        yield Caveat(
            "extrapolated",
            f"The curve is {known} from {low:,.0f} tokens, and the job starts at {first:,.0f}. "
            "Lighter loads are extrapolated.",
        )


def _missed_target(plan: Advice) -> Iterator[Caveat]:
    if plan.target is not None and not plan.target.reached:
        reached = plan.rate(plan.choice).value
        message = (
            f"No design reaches the target of {100 * plan.target.rate:g}%. The nearest gets {reached:.1%}."
        )
        yield Caveat("target_missed", message)
