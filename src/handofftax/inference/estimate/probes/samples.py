"""What votes and races would achieve, from the law of the latent failure rate."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import combinations_with_replacement

import numpy as np
from msgspec.structs import replace
from numpy.typing import ArrayLike
from scipy import special

from handofftax import theory
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.inference.estimate import repeats_laws
from handofftax.inference.estimate.probes.tally import PLAIN, Findings, Problem, Tally, loss_ratio, short
from handofftax.inference.estimate.repeats import Repeats, estimate_repeats, law_draws
from handofftax.inference.probes import DRAWS, Rule
from handofftax.inference.profile import Floats, Ints

SELECTOR_VOTES = 3
LEADS = range(2, 13)
_DEPENDENT = 11.34 / 2
"""Independence is rejected this far below the shape-free log-likelihood: chi-squared, 3 degrees, 1%."""


def sample_rules(
    problems: Sequence[Problem], base: Policy, ensemble: tuple[str, ...], samples_per_lead: int, seed: int
) -> Findings:
    tally = Tally(problems, seed)
    plain = tally.rule(PLAIN, "plain", base)
    voting = replace(base, ensemble=ensemble or None, votes=1)
    failed = np.array([[wrong for wrong, _ in problem.samples] for problem in problems])
    formed = np.array([[answer is not None for _, answer in problem.samples] for problem in problems])
    wrong_answers = [
        list(Counter(answer for wrong, answer in problem.samples if wrong and answer is not None).values())
        for problem in problems
    ]
    size = failed.shape[1]
    repeats = estimate_repeats(failed.sum(axis=1), size, wrong_answers, seed=seed)
    of_all = _Laws(failed.sum(axis=1), np.full(len(failed), size), seed)
    # A race discards what is malformed. A step that never gave an answer is lost.
    cast = formed.sum(axis=1)
    counts = np.where(cast > 0, (failed & formed).sum(axis=1), size), np.where(cast > 0, cast, size)
    of_formed = of_all if formed.all() or (counts[1] > 1).sum() < 2 else _Laws(*counts, seed)
    each = np.mean([problem.outcomes["sample"][2:4] for problem in problems], axis=0).tolist()
    # An ensemble is set against its first model alone.
    half = 0.5 / failed.size
    usual = np.asarray(of_all.free.failure) * (plain.failure.value + half) / (failed.mean() + half)

    def rule(policy: Policy, laws: _Laws, failure_of: _Formula, calls: float, kept: ArrayLike = 1.0) -> Rule:
        draws = np.asarray(failure_of(laws.free)) * kept
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        value = float(draws.mean())
        alone = None if laws.independent is None else np.asarray(failure_of(laws.independent))
        return Rule(
            family="votes",
            policy=policy,
            failure=Estimate(value, min(low, value), max(high, value)),
            calls=calls,
            prompt_tokens=calls * each[0],
            output_tokens=calls * each[1],
            draws=short(draws),
            loss_kept=short(loss_ratio(draws, usual)),
            if_independent=None if alone is None else short(alone),
        )

    scattered = not formed.all() or any(len(answers) > 1 for answers in wrong_answers)
    rules = [plain]
    for votes in (count for count in repeats.majority if count % 2 and count > 1):
        kept = _plurality_share(repeats, votes, tally.rng) if scattered else 1.0
        rules.append(
            rule(replace(voting, votes=votes), of_all, _with(theory.vote_failure, votes), votes, kept)
        )
    for lead in LEADS:
        calls = float(np.mean(theory.ahead_by_samples(of_formed.free, lead))) / max(
            float(formed.mean()), 0.01
        )
        racing = replace(voting, votes=None, ahead_by=lead)
        # A race that would often be stopped short is not the one that the formula describes.
        if 2 * calls <= samples_per_lead * lead:
            rules.append(rule(racing, of_formed, _with(theory.ahead_by_failure, lead), calls))
    estimates: dict[str, object] = {
        "samples": repeats,
        "malformed": float(1 - formed.mean()),
        "seem_independent": of_all.independent is not None,
    }
    if size >= SELECTOR_VOTES:
        rules.append(
            tally.rule("selector", "votes", replace(voting, votes=SELECTOR_VOTES, vote_rule="selector"))
        )
        first = failed[:, :SELECTOR_VOTES]
        mixed = np.asarray(first.any(axis=1) & ~first.all(axis=1))
        estimates["selector_recall"] = tally.share(mixed * (1 - tally.failed("selector")), mixed)
    if ensemble:
        estimates |= _by_model(tally, failed, ensemble)
    return Findings(rules, estimates)


_Formula = Callable[[theory.Law], ArrayLike]


def _with(formula: Callable[[theory.Law, int], ArrayLike], count: int) -> _Formula:
    return lambda law: formula(law, count)


class _Laws:
    """Draws of the law with no shape assumed; and of independent samples, if the counts allow that."""

    def __init__(self, failures: Ints, samples: Ints, seed: int) -> None:
        self.free = law_draws(failures, samples, DRAWS, seed=seed)
        wrong, right = int(failures.sum()), int((samples - failures).sum())
        rate = wrong / (wrong + right)
        alone = special.xlogy(wrong, rate) + special.xlog1py(right, -rate)
        best = repeats_laws.ShapeFree(repeats_laws.SampleCounts.of(failures, samples)).log_likelihood
        # Even quantiles, since a decision to be 95% sure should not turn on the luck of 200 draws.
        rates = special.betaincinv(wrong + 0.5, right + 0.5, (np.arange(DRAWS) + 0.5) / DRAWS)
        self.independent = theory.Atoms(rates[:, None]) if best - alone < _DEPENDENT else None


def _plurality_share(repeats: Repeats, votes: int, rng: np.random.Generator) -> Floats:
    """Draws of the share of a majority's failures that plurality also has, where wrong answers scatter."""
    assert repeats.plurality is not None
    by_majority, by_plurality = (
        repeats.problems * (1 - right[votes]) for right in (repeats.majority, repeats.plurality)
    )
    still_wrong = rng.gamma(by_plurality + 1, size=DRAWS)
    return np.asarray(still_wrong / (still_wrong + rng.gamma(max(by_majority - by_plurality, 0), size=DRAWS)))


def _by_model(
    tally: Tally, failed: np.typing.NDArray[np.bool_], ensemble: tuple[str, ...]
) -> dict[str, object]:
    own = [failed[:, turn :: len(ensemble)] for turn in range(len(ensemble))]
    pairs = []
    for one, other in combinations_with_replacement(range(len(ensemble)), 2):
        first, second = own[one].sum(axis=1), own[other].sum(axis=1)
        pairings = own[one].shape[1] * (own[other].shape[1] - (one == other))
        rates = own[one].mean(), own[other].mean()
        spread = np.sqrt(np.prod([rate * (1 - rate) for rate in rates]))
        if pairings and spread:
            both = (first * (second - (one == other))).mean() / pairings
            correlation = float((both - rates[0] * rates[1]) / spread)
            pairs.append({"models": (ensemble[one], ensemble[other]), "correlation": correlation})
    models = [
        {"model": name, "failure": tally.share(its.sum(axis=1), np.full(len(its), its.shape[1]))}
        for name, its in zip(ensemble, own, strict=True)
    ]
    return {"models": models, "pairs": pairs}
