"""Trials by model and by treatment, and each treatment against its baseline on the same problems."""

import re
from collections import defaultdict
from dataclasses import replace
from os.path import commonprefix

import numpy as np

from handofftax.advice.profile import Floats
from handofftax.advice.rates.observed import ByProblem, compare, failure_rate
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.data.files import field_name
from handofftax.data.files.table import Cell, Column
from handofftax.data.readers import names
from handofftax.data.readers.selection import listed
from handofftax.data.readers.trials import Trials
from handofftax.routes.tables.outcomes import combined, problems_of
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.summaries import Arm

_MOST_ARMS = 200


def with_files_as_arms(trials: Trials, warnings: list[Caveat]) -> Trials:
    """Treat files that each hold the same trials as different treatments, and not as more samples."""
    labels = trials.labels
    if len(labels["file"].values) < 2 or not trials.has("problem") or len(labels["arm"].values) > 1:
        return trials
    trial = combined(
        *(labels[part].codes for part in ("problem", "model", "arm", "sample", "step", "thinking"))
    )
    if combined(trial, labels["file"].codes).max() + 1 < 1.5 * (trial.max() + 1):
        return trials
    message = (
        "The files hold the same problems, so each was taken as an arm. If they are repeats, give --arm none."
    )
    warnings.append(Caveat("files_as_arms", message))
    return replace(
        trials, labels=labels | {"arm": Column(_short_names(labels["file"].values), labels["file"].codes)}
    )


def _short_names(files: list[Cell]) -> list[Cell]:
    """Return the files' names without the words that all of them start or end with."""
    words = [re.split(r"(?<=[/\\_.-])", str(file)) for file in files]
    start, end = (len(commonprefix([name[::way] for name in words])) for way in (1, -1))  # noqa: RUF071
    short: list[Cell] = ["".join(name[start : len(name) - end]).rstrip("/\\_.-") for name in words]
    return short if all(short) and len(set(short)) == len(short) else files


def add_arms(fit: FitResult, trials: Trials, baseline: str | None) -> None:
    models, arms = trials.labels["model"], trials.labels["arm"]
    if baseline is not None and field_name(baseline) not in (field_name(str(arm)) for arm in arms.values):
        known = (
            f"The arms are {listed(arms.values)}." if trials.has("arm") else "Name their column with --arm."
        )
        raise BadInput(f"--baseline: there is no arm {baseline!r}. {known}")
    groups = combined(models.codes, arms.codes)
    if not groups.any():
        return
    if groups.max() >= _MOST_ARMS:
        message = (
            f"There are over {_MOST_ARMS} models and arms, so they are not listed. Keep fewer with --where."
        )
        fit.warnings.append(Caveat("many_arms", message))
        return
    problems = problems_of(trials)
    cost = trials.numbers["cost"] + np.nan_to_num(trials.numbers["note_cost"])
    by_model: dict[str, dict[str, ByProblem]] = defaultdict(dict)
    for group in range(groups.max() + 1):
        rows = np.flatnonzero(groups == group)
        model, arm = str(models[rows[0]]), str(arms[rows[0]])
        failures, count = trials.failures[rows], trials.count[rows]
        failure, _ = failure_rate(failures, count, None if problems is None else problems[rows])
        handoffs = trials.numbers["handoffs"][rows]
        fit.arms.append(
            Arm(
                model=model,
                arm=arm,
                observations=int(count.sum()),
                failures=int(failures.sum()),
                success=Estimate(1 - failure.value, 1 - (failure.high or 0), 1 - (failure.low or 0)),
                cost=_mean(trials.numbers["cost"][rows], count),
                note_cost=_mean(trials.numbers["note_cost"][rows], count),
                handed_off=None if np.isnan(handoffs).all() else int(count[handoffs > 0].sum()),
            )
        )
        if problems is not None and len(arms.values) > 1:
            by_model[model][arm] = ByProblem.of(
                problems[rows], int(problems.max()) + 1, failures, count, cost[rows]
            )
    for model, its_arms in by_model.items():
        if (old := _baseline_of(list(its_arms), baseline)) is not None:
            control = its_arms.pop(old)
            found = (
                compare(new, control, model=model, arm=arm, baseline=old) for arm, new in its_arms.items()
            )
            fit.comparisons += filter(None, found)
    fit.warnings += _caveats(fit)


def _baseline_of(arms: list[str], given: str | None) -> str | None:
    spelled = {field_name(arm): arm for arm in arms}
    if given is not None:
        return spelled.get(field_name(given))
    usual = (
        arm for word in names.BASELINES for name, arm in spelled.items() if word in (name, name.split("_")[0])
    )
    return next(usual, arms[0])


def _mean(values: Floats, trials: Floats) -> float | None:
    known = ~np.isnan(values)
    return float(np.average(values[known], weights=trials[known])) if known.any() else None


def _caveats(fit: FitResult) -> list[Caveat]:
    found = []
    if unpaired := [comparison for comparison in fit.comparisons if comparison.pairs < comparison.problems]:
        worst = min(unpaired, key=lambda comparison: comparison.pairs)
        message = (
            f"Some runs are missing: as few as {worst.pairs:,} of {worst.problems:,} problems are paired. "
            f"Counting the missing as failed, that gain of {100 * worst.gain.value:+.2f} points is "
            f"{100 * worst.gain_missing_as_failed:+.2f}."
        )
        found.append(Caveat("unpaired", message))
    if diluted := [arm for arm in fit.arms if arm.handed_off and arm.handed_off < 0.8 * arm.observations]:
        arm = min(diluted, key=lambda arm: (arm.handed_off or 0) / arm.observations)
        message = (
            f"Many runs never handed off ({arm.observations - (arm.handed_off or 0):,} of "
            f"{arm.observations:,} for {f'{arm.model} {arm.arm}'.strip()}). A gain is that of the policy, "
            "not of one handoff: it is no tax."
        )
        found.append(Caveat("rarely_handed_off", message))
    if fit.comparisons and any(arm.note_cost for arm in fit.arms):
        message = (
            f"{fit.columns['note_cost']} was added to {fit.columns.get('cost', 'the cost')} in comparing "
            "costs."
        )
        found.append(Caveat("column_assumed", message))
    return found
