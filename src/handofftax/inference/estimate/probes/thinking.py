"""Failure against thinking, and the floor that it falls towards."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.inference.estimate.probes.tally import PLAIN, Findings, Problem, Tally
from handofftax.inference.probes import Rule

_NEAR_BEST = 3.841
_SLOWEST_SCALE = 2.0
"""In units of the range of thinking that was tried. A slower fall than this is not looked for."""


def thinking_rules(
    problems: Sequence[Problem], base: Policy, levels: Sequence[int | str], seed: int
) -> Findings:
    tally = Tally(problems, seed)
    rules = [tally.rule(level, "thinking", replace(base, thinking=level)) for level in levels]
    points = [
        {
            "budget": level,
            "failure": rule.failure,
            "output_tokens": rule.output_tokens,
            "cut_off": float(np.mean([("cut off", level) in problem.events for problem in problems])),
        }
        for level, rule in zip(levels, rules, strict=True)
    ]
    floor = _floor(tally, levels, rules)
    return Findings([tally.rule(PLAIN, "plain", base), *rules], {"thinking": points, "thinking_floor": floor})


def _floor(tally: Tally, levels: Sequence[int | str], rules: Sequence[Rule]) -> Estimate:
    """Of `floor + excess·exp(-tokens/scale)`, by generalised least squares over the tokens spent.

    The interval holds the floor of every such curve that fits nearly as well as the best.
    """
    tokens = np.array([rule.output_tokens for rule in rules])
    longest = rules[int(tokens.argmax())].failure
    if len(np.unique(tokens.round())) < 3:
        return Estimate(longest.value, 0.0, longest.high)
    steps, rates = len(tally.problems), np.array([rule.failure.value for rule in rules])
    residuals = np.array(
        [tally.by_episode(tally.failed(level) - rate) for level, rate in zip(levels, rates, strict=True)]
    )
    # The levels met the same steps, so their errors go together. None is surer than independent steps are.
    covariance = residuals @ residuals.T / steps**2
    padded = (rates * steps + 2) / (steps + 4)
    covariance += np.diag(np.maximum(padded * (1 - padded) / steps - np.diag(covariance), 1 / steps**2))
    precision = np.linalg.inv(covariance)

    floors = np.linspace(0, min(1.0, rates.max() + 4 * np.sqrt(np.diag(covariance).max())), 600)
    scales = np.ptp(tokens) * np.geomspace(0.01, _SLOWEST_SCALE, 80)
    shapes = np.exp(-(tokens - tokens.min()) / scales[:, None])
    above = rates - floors[:, None]
    along = np.maximum(above @ precision @ shapes.T, 0)
    explained = along**2 / np.einsum("sl,lm,sm->s", shapes, precision, shapes)
    misfit = np.einsum("fl,lm,fm->f", above, precision, above) - explained.max(axis=1)
    near = floors[misfit <= misfit.min() + _NEAR_BEST]
    # Where floors tie, as on a level curve, the highest is taken.
    value, spacing = floors[misfit <= misfit.min() + 0.02].max(), floors[1]
    return Estimate(float(value), float(max(0, near.min() - spacing)), float(min(1, near.max() + spacing)))
