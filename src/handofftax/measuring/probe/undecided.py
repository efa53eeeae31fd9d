"""A probe's estimates, widened for the replies on which the grader could not tell."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from msgspec import Struct, structs

from handofftax.advice.probes import DecisionRule
from handofftax.advice.rates.undecided import EVERY_DRAW, FOR_ITS_RIVALS, FOR_THE_BASELINE, widened_draws
from handofftax.core.estimates import Estimate
from handofftax.measuring.probe.estimate import Findings, Problem, rounded_draws


def rule_with_undecided(
    estimate: Callable[[Sequence[Problem]], DecisionRule], problems: Sequence[Problem]
) -> DecisionRule:
    """Estimate a rule with the undecided replies wrong, and widen it by the estimate with them right."""
    rule = estimate(problems)
    return _widened_rule(rule, estimate(_at_best(problems)), EVERY_DRAW) if _has_undecided(problems) else rule


def findings_with_undecided(
    estimate: Callable[[Sequence[Problem]], Findings], problems: Sequence[Problem]
) -> Findings:
    """Do the same for all the rules of a probe, and for every interval among its own estimates."""
    found = estimate(problems)
    if not _has_undecided(problems):
        return found
    best = estimate(_at_best(problems))
    by_policy = {rule.policy: rule for rule in best.rules}
    rules = [
        _widened_rule(rule, by_policy.get(rule.policy, rule), FOR_ITS_RIVALS if place else FOR_THE_BASELINE)
        for place, rule in enumerate(found.rules)
    ]
    return Findings(rules, _spanning(found.estimates, best.estimates))


def _has_undecided(problems: Sequence[Problem]) -> bool:
    return any(outcome.undecided for problem in problems for outcome in problem.outcomes.values())


def _at_best(problems: Sequence[Problem]) -> list[Problem]:
    return [
        dataclasses.replace(
            problem,
            outcomes={
                label: each._replace(failures=each.failures - each.undecided, undecided=0)
                for label, each in problem.outcomes.items()
            },
            samples=tuple(each._replace(passed=each.passed is not False) for each in problem.samples),
        )
        for problem in problems
    ]


def _widened_rule(rule: DecisionRule, best: DecisionRule, among: slice) -> DecisionRule:
    def failures(own: Sequence[float], least: Sequence[float]) -> tuple[float, ...]:
        return rounded_draws(1 - widened_draws(1 - np.array(own), 1 - np.array(least), among))

    kept = rule.loss_kept
    if kept:
        rates = widened_draws(np.exp(-np.array(kept)), np.exp(-np.array(best.loss_kept)), among)
        kept = rounded_draws(-np.log(np.maximum(rates, 1e-300)))
    return structs.replace(
        rule,
        failure=_spanning(rule.failure, best.failure),
        draws=failures(rule.draws, best.draws),
        loss_kept=kept,
        if_independent=rule.if_independent
        and failures(rule.if_independent, best.if_independent or best.draws),
    )


def _spanning(own: Any, other: Any) -> Any:
    """Return `own` with each estimate in it widened to hold the interval at the same place in `other`."""
    if type(own) is not type(other):
        return own
    if isinstance(own, Estimate):
        ends = [end for each in (own, other) for end in structs.astuple(each) if end is not None]
        return Estimate(own.value, min(ends), max(ends))
    if isinstance(own, Struct):
        return structs.replace(own, **_spanning(structs.asdict(own), structs.asdict(other)))
    if isinstance(own, dict):
        return {key: _spanning(value, other.get(key)) for key, value in own.items()}
    if isinstance(own, list) and len(own) == len(other):
        return list(map(_spanning, own, other))
    return own
