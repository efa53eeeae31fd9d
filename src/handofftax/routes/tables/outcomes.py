"""Graded trials into curves and the dependence among samples, with what each cannot show."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from handofftax.advice.profile import Floats, Ints
from handofftax.advice.rates import observed
from handofftax.advice.rates.observed import Codes, cutoff_curve, thinking_curve
from handofftax.advice.rates.repeats import estimate_repeats
from handofftax.core.caveats import Caveat
from handofftax.core.numbers import is_missing, try_number
from handofftax.data.readers import names
from handofftax.data.readers.selection import listed
from handofftax.data.readers.trials import Trials
from handofftax.routes.tables.results import FitResult

_FEW = 30
_SAME_MIX = 0.02
"""The largest share of a load's trials that may be of other settings than the whole table's mix has."""


def add_outcomes(fit: FitResult, trials: Trials, bins: int | None, seed: int) -> bool:
    """Add the outcomes to a fit, and return whether its curve is one of single steps, as a plan needs."""
    fit.observations, fit.failures = int(trials.count.sum()), int(trials.failures.sum())
    fit.failure, _ = observed.failure_rate(trials.failures, trials.count, problems_of(trials))
    spent = _add_thinking(fit, trials)
    of_steps = _add_curve(fit, trials, bins, spent)
    _add_samples(fit, trials, seed, spent)
    fit.warnings += _pooling(fit, trials, spent)
    return of_steps


def _add_curve(fit: FitResult, trials: Trials, bins: int | None, thinking_was_spent: bool) -> bool:
    known = ~np.isnan(trials.numbers["load"])
    if not known.any():
        message = (
            "No load is known, so there is no curve. If a column holds prompt tokens, name it with --load."
        )
        fit.warnings.append(Caveat("no_curve", message))
        return False
    if not known.all():
        fit.left_out["rows with no known load (off the curve only)"] = int((~known).sum())
    trials = _of_one_setting(fit, trials.take(known), bins, thinking_was_spent)
    loads, problems = trials.numbers["load"], problems_of(trials)
    fit.curve = observed.observed_curve(loads, trials.failures, trials.count, problems, bins)
    fit.warnings += _curve_caveats(fit, trials)
    return _spans_loads(fit, loads) and not _of_whole_tasks(fit, trials)


def _of_one_setting(fit: FitResult, trials: Trials, bins: int | None, thinking_was_spent: bool) -> Trials:
    """Return the rows of one model and setting, unless every load has the same mix of them.

    If the mix changes with the load, a curve over all the rows would show the mix and not the load.
    """
    parts = ["model", "setting", *(["arm"] if "arm" in fit.columns else [])]
    if not thinking_was_spent and len(trials.labels["thinking"].values) <= observed.MOST_LEVELS:
        parts.append("thinking")
    setting, loads = combined(*(trials.labels[part].codes for part in parts)), trials.numbers["load"]
    if not setting.any():
        return trials
    points = observed.observed_curve(loads, trials.failures, trials.count, problems_of(trials), bins)
    point = np.searchsorted([each.max_load + 0.5 for each in points[:-1]], loads)
    counts = np.zeros((len(points), setting.max() + 1))
    np.add.at(counts, (point, setting), trials.count)
    mix = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    if np.abs(mix - counts.sum(axis=0) / counts.sum()).sum(axis=1).max() / 2 <= _SAME_MIX:
        return trials
    kept = setting == np.lexsort((counts.sum(axis=0), np.count_nonzero(counts, axis=0)))[-1]
    cells = {part: trials.labels[part][int(kept.argmax())] for part in parts if trials.has(part)}
    named = ", ".join(
        str(cell) if part == "setting" else f"{fit.columns.get(part, part)}={cell}"
        for part, cell in cells.items()
    )
    fit.left_out["rows of another model or setting (off the curve only)"] = int((~kept).sum())
    message = (
        f"The mix of models or settings changes with the load, so the curve is only of the rows with "
        f"{named}. Choose others with --where."
    )
    fit.warnings.append(Caveat("pooled", message))
    return trials.take(kept)


def _spans_loads(fit: FitResult, loads: Floats) -> bool:
    return len(fit.curve) > 1 and bool(loads.max() >= 1.25 * loads.min())


def _of_whole_tasks(fit: FitResult, trials: Trials) -> bool:
    return bool((trials.numbers["turns"] > 1).any()) or "mean" in fit.columns.get("load", "")


def _curve_caveats(fit: FitResult, trials: Trials) -> Iterator[Caveat]:
    loads, problems = trials.numbers["load"], problems_of(trials)
    if loads.min() == loads.max() and len(loads) > 1:
        message = (
            f"{fit.columns.get('load', 'The load')} is {loads[0]:,.0f} in every row, so there is no curve."
        )
        yield Caveat("no_curve", f"{message} If another column holds the load, name it with --load.")
    elif not _spans_loads(fit, loads):
        message = f"The loads ({loads.min():,.0f} to {loads.max():,.0f} tokens)"
        yield Caveat("no_curve", f"{message} are too few or too alike to show a curve.")
    elif not _same_problems_throughout(fit, loads, problems):
        yield Caveat(
            "observational",
            "Nothing shows that the same problems were run at each load. Long ones are often the hard "
            "ones, so this curve may overstate what a shorter context would gain.",
        )
    if _of_whole_tasks(fit, trials):
        yield Caveat(
            "whole_task",
            "Each outcome is of a whole run of many calls. A failure per task is not a failure per step, "
            "so no plan is made from this curve. `handofftax tune` learns from whole runs.",
        )
    if fall := observed.largest_fall(fit.curve):
        lighter, heavier = fall.lighter, fall.heavier
        yield Caveat(
            "not_monotone",
            f"Failure falls from {lighter.failure.value:.0%} at {lighter.load:,} tokens to "
            f"{heavier.failure.value:.0%} at {heavier.load:,}, "
            + (
                "which is beyond chance."
                if fall.beyond_chance
                else "though with so few trials it may be chance."
            ),
        )
    if len(fit.curve) > 1 and min(point.failure.value for point in fit.curve) > 0.9:
        yield Caveat(
            "too_weak", "Over 90% of trials fail at every load: a shorter context will not rescue this."
        )
    if len(fit.curve) == 2 and all(
        point.max_load - point.min_load < 0.1 * loads.max() for point in fit.curve
    ):
        yield Caveat("no_curve", "There are only two levels of load. The shape between them is unknown.")


def _same_problems_throughout(fit: FitResult, loads: Floats, problems: Codes | None) -> bool:
    if problems is None:
        return False
    lightest = np.unique(problems[loads <= fit.curve[0].max_load + 0.5])
    heaviest = np.unique(problems[loads >= fit.curve[-1].min_load - 0.5])
    return len(np.intersect1d(lightest, heaviest)) >= 0.8 * max(len(lightest), len(heaviest))


def _add_thinking(fit: FitResult, trials: Trials) -> bool:
    """Add the thinking curve, and return whether the thinking column turned out to hold tokens spent."""
    column = trials.labels["thinking"]
    numbers = column.floats(lambda cell: try_number(str(cell)))
    name = fit.columns.get("thinking", "")
    levels = len(column.values)
    scattered = levels > observed.MOST_LEVELS or (levels > 4 and levels > trials.count.sum() / 2)
    if (scattered or name in names.OUTPUT) and not np.isnan(numbers).all():
        _add_cutoffs(fit, trials, numbers, name)
        fit.thinking = fit.cutoffs
        return True
    if 1 < levels <= observed.MOST_LEVELS:
        known = trials.take(column.holds(bool))
        budgets = known.labels["thinking"]
        sizes = [
            str(cell) if (size := try_number(str(cell))) is None else round(size) for cell in budgets.values
        ]
        fit.thinking = thinking_curve(sizes, budgets.codes, known.failures, known.count, problems_of(known))
    elif trials.has("output") and trials.has("sample"):
        _add_cutoffs(fit, trials, trials.numbers["output"], fit.columns.get("output", "The output"))
    return False


def _add_cutoffs(fit: FitResult, trials: Trials, spent: Floats, name: str) -> None:
    known = spent >= 0
    if not known.any():
        return
    trials, spent = trials.take(known), spent[known]
    fit.cutoffs = cutoff_curve(spent, trials.failures, trials.count, problems_of(trials))
    right, wrong = spent[trials.failures == 0], spent[trials.failures > 0]
    medians = ""
    if len(right) and len(wrong):
        medians = (
            f" (the median is {np.median(right):,.10g} when right and {np.median(wrong):,.10g} when wrong)"
        )
    message = (
        f"{name} holds tokens spent, not a budget that was set. Hard problems draw longer replies{medians}, "
        "so it cannot show what more thinking buys. Shown instead is the failure had replies been cut off "
        "at each size."
    )
    fit.warnings.append(Caveat("tokens_spent", message))


def _add_samples(fit: FitResult, trials: Trials, seed: int, thinking_was_spent: bool) -> None:
    if not trials.has("problem"):
        return
    trials = trials.take(trials.labels["problem"].holds(bool))
    labels = trials.labels
    parts = ("problem", "model", "arm", "step", *(() if thinking_was_spent else ("thinking",)))
    cells = combined(*(labels[part].codes for part in parts))
    # Numbered samples are repeats even if their runs grew differently. Otherwise a load is a condition.
    numbered = trials.has("sample") and combined(cells, labels["sample"].codes).max() + 1 == len(trials)
    if trials.has("load") and not numbered:
        cells = combined(cells, np.unique(trials.numbers["load"], return_inverse=True)[1])
    samples, failures = np.bincount(cells, trials.count), np.bincount(cells, trials.failures)
    if (samples > 1).sum() < max(2, len(samples) / 5):
        return
    fit.samples = estimate_repeats(failures, samples, _wrong_answers(trials, cells, len(samples)), seed=seed)
    if len(samples) < _FEW:
        message = f"With {len(samples)} problems, the dependence among samples is poorly known."
        fit.warnings.append(Caveat("few_runs", message))
    if np.median(samples) < 8:
        message = (
            f"{np.median(samples):.0f} samples a problem cannot tell one that fails 40% of the time from one "
            "that fails 60%. More samples, not more problems, would narrow the vote floor."
        )
        fit.warnings.append(Caveat("few_runs", message))


def _wrong_answers(trials: Trials, cells: Codes, size: int) -> list[list[int]] | None:
    """Count each problem's wrong answers, or return None unless the column holds what the model said.

    It often holds the right answer instead.
    """
    answers = trials.labels["answer"]
    said = answers.holds(lambda cell: not is_missing(cell))
    if not said.any() or ((trials.failures > 0) & (trials.failures < trials.count)).any():
        return None
    wrong = trials.failures > 0
    kinds = combined(cells, answers.codes)
    as_wrong, as_right = (np.bincount(kinds, trials.count * (said & rows)) for rows in (wrong, ~wrong))
    if as_wrong[as_right > 0].sum() > 0.5 * trials.failures[np.isin(cells, cells[~wrong])].sum():
        return None
    owner = np.zeros(len(as_wrong), np.int64)
    owner[kinds] = cells
    counts, owner = as_wrong[as_wrong > 0].astype(int).tolist(), owner[as_wrong > 0]
    return [
        counts[start:end] for start, end in pairwise(np.searchsorted(owner, np.arange(size + 1)).tolist())
    ]


def _pooling(fit: FitResult, trials: Trials, thinking_was_spent: bool) -> Iterator[Caveat]:
    if any(warning.code == "pooled" for warning in fit.warnings):
        return
    for part in ("model", "arm", *(() if thinking_was_spent else ("thinking",))):
        values = trials.labels[part].values
        name = fit.columns.get(part, part)
        if len(values) > 1 and (part == "model" or (part in fit.columns and (fit.curve or fit.samples))):
            yield Caveat(
                "pooled",
                f"The totals mix {len(values):,} values of {name} ({listed(values, 3)}). "
                f"For one alone, give --where '{name}={values[0]}'.",
            )


def combined(first: Codes, *others: Codes) -> Ints:
    """Return one number from 0 for each combination of codes, in the order of the first."""
    codes = first.astype(np.int64)
    for other in others:
        if other.any():
            codes = np.unique(codes * (int(other.max()) + 1) + other, return_inverse=True)[1]
    return codes


def problems_of(trials: Trials) -> Codes | None:
    """Return the clusters of the trials. A row that names no problem is one by itself."""
    if not trials.has("problem"):
        return None
    column = trials.labels["problem"]
    if "" not in column.values:
        return column.codes
    unnamed = column.codes == column.values.index("")
    return np.where(unnamed, len(column.values) + np.cumsum(unnamed), column.codes)
