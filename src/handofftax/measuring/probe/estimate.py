"""From the steps that a probe asked again to rules with their failure, and the probe's own estimates.

The rules were tried side by side on the same steps. The episode is the unit of every interval, and for
independent records the record is.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import combinations_with_replacement
from typing import Literal, NamedTuple

import numpy as np
import scipy
from msgspec.structs import replace
from numpy.typing import ArrayLike

from handofftax import theory
from handofftax.advice.probes import DRAWS, DecisionRule, Family
from handofftax.advice.profile import Floats, Ints
from handofftax.advice.rates import repeats_laws
from handofftax.advice.rates.proportions import (
    clustered_rate,
    fail_together,
    paired_comparison,
    widening_for_clusters,
)
from handofftax.advice.rates.repeats import Repeats, ballots_by_problem, estimate_repeats, law_draws
from handofftax.core.estimates import Estimate
from handofftax.core.policy import Policy
from handofftax.measuring.probe.races import Races

PLAIN = "plain"
_NEARLY_ALWAYS = 1 - 1e-9
_NEAR_BEST = 3.841
_SLOWEST_SCALE = 2.0
"""This is in units of the range of thinking that was tried. A slower fall is not looked for."""
_POSITIONS: tuple[Literal["self", "fresh"], ...] = ("self", "fresh")
SELECTOR_VOTES = 3
LEADS = range(2, 13)
_DEPENDENT = 11.34 / 2
"""Independence is rejected this far below the shape-free log-likelihood: chi-squared, 3 degrees, 1%."""
_Formula = Callable[[theory.Law], ArrayLike]


class Outcome(NamedTuple):
    """One rule on one step. Calls and tokens are those of one try."""

    failures: int
    calls: float
    prompt_tokens: float
    output_tokens: float
    tries: int = 1
    undecided: int = 0
    """The number of failures on which the grader could not tell."""

    def graded(self, passed: Sequence[bool | None]) -> "Outcome":
        """Return this cost with the grades of its tries."""
        failures = sum(not each for each in passed)
        return self._replace(failures=failures, tries=len(passed), undecided=passed.count(None))


class GradedSample(NamedTuple):
    passed: bool | None
    answer: int | None
    """Which of the step's answers it gave, or None if it gave none."""


@dataclass(frozen=True, slots=True)
class Problem:
    """A step that was probed."""

    episode: int
    load: int
    outcomes: Mapping[object, Outcome]
    events: frozenset[object] = frozenset()
    """What else happened, such as a verifier's rejection."""
    samples: tuple[GradedSample, ...] = ()


class Findings(NamedTuple):
    rules: list[DecisionRule]
    estimates: dict[str, object]


class ProbedSteps:
    def __init__(self, problems: Sequence[Problem], seed: int) -> None:
        self.problems, self.rng = problems, np.random.default_rng(seed)
        self._episode = np.unique([problem.episode for problem in problems], return_inverse=True)[1]
        self._weights = self.rng.exponential(size=(DRAWS, self._episode.max() + 1))

    def by_episode(self, values: Iterable[float]) -> Floats:
        return np.asarray(np.bincount(self._episode, np.fromiter(values, float)), dtype=np.float64)

    def share(self, hits: Iterable[float], among: Iterable[float]) -> Estimate | None:
        """Estimate the share of hits, or return None when nothing was there to count."""
        counts, sizes = self.by_episode(hits), self.by_episode(among)
        return clustered_rate(counts, sizes).rate if sizes.any() else None

    def failed(self, label: object) -> Floats:
        """Return for each problem the share of its tries that failed."""
        outcomes = (problem.outcomes[label] for problem in self.problems)
        return np.array([outcome.failures / outcome.tries for outcome in outcomes])

    def widening(self) -> float:
        """Return how much wider intervals must be because the steps of an episode fail together."""
        return widening_for_clusters(self.failed("sample"), self._episode)

    def share_with(self, event: object) -> float:
        """Return the share of the steps on which this event happened."""
        return float(np.mean([event in problem.events for problem in self.problems]))

    def saving(self, label: object, against: object) -> Estimate:
        """Return how much less often one rule fails than another."""
        fewer = self.by_episode(self.failed(against) - self.failed(label))
        return paired_comparison(fewer, self.by_episode(1 for _ in self.problems)).gain

    def rule(self, label: object, family: Family, policy: Policy) -> DecisionRule:
        """Summarise how one rule did.

        Draws come from a Bayesian bootstrap over episodes, with half a failure and half a success more.
        """
        outcomes = [problem.outcomes[label] for problem in self.problems]
        failure = self.share((each.failures for each in outcomes), (each.tries for each in outcomes))
        assert failure is not None
        own, plain = (self._weights @ self.by_episode(self.failed(name)) for name in (label, PLAIN))
        steps = self._weights @ self.by_episode(1 for _ in self.problems)
        tries = outcomes[0].tries
        wrong, right, rival = self.rng.gamma(0.5, size=(3, DRAWS)) / tries
        # One failure that both share keeps a ratio of small counts near 1.
        shared = self.rng.exponential(size=DRAWS) / tries
        kept = _loss_ratio((own + shared + wrong) / (steps + 2), (plain + shared + rival) / (steps + 2))
        calls, prompt, output = np.mean([each[1:4] for each in outcomes], axis=0).tolist()
        return DecisionRule(
            family=family,
            policy=policy,
            failure=failure,
            calls=calls,
            prompt_tokens=prompt,
            output_tokens=output,
            draws=rounded_draws((own + wrong) / (steps + wrong + right)),
            loss_kept=rounded_draws(np.ones(DRAWS) if label == PLAIN else kept),
            asked=len(outcomes) if tries == 1 else None,
            failed=round(sum(each.failures for each in outcomes)),
        )


def _loss_ratio(failure: Floats, plain: Floats) -> Floats:
    own, usual = (np.log1p(-np.clip(rates, 1e-300, _NEARLY_ALWAYS)) for rates in (failure, plain))
    return np.asarray(own / usual)


def rounded_draws(draws: Floats) -> tuple[float, ...]:
    return tuple(float(f"{draw:.5g}") for draw in draws.tolist())


def unclustered(problems: Sequence[Problem]) -> Sequence[Problem]:
    """Make each independent record its own cluster, unless an episode's records fail together."""
    tally = ProbedSteps(problems, 0)
    sizes = tally.by_episode(1 for _ in problems)
    # The share of a record's samples that fail varies less than one reply does, so it has its own test.
    if problems[0].samples and tally.widening() > 1:
        return problems
    if any(fail_together(tally.by_episode(tally.failed(label)), sizes) for label in problems[0].outcomes):
        return problems
    return [dataclasses.replace(problem, episode=place) for place, problem in enumerate(problems)]


def combination_rule(policy: Policy, answers: Sequence[Problem]) -> DecisionRule:
    """Summarise a policy from its own answers, in order.

    Each `episode` is a record's number, and may come up again.
    """
    outcomes, records = [each.outcomes[PLAIN] for each in answers], np.array([e.episode for e in answers])
    failed, batches = np.array([each.failures for each in outcomes]), records // (policy.batch or 1)
    calls = np.cumsum(np.diff(batches, prepend=0) != 0)
    by_record, by_call = ((np.bincount(each, failed), np.bincount(each)) for each in (records, calls))
    # However often these are asked again, they say nothing of a rare record that is always got wrong.
    unseen = (len(records) / len(set(records)) - 1) / 2
    failure, worth = clustered_rate(*(np.append(counts, unseen) for counts in by_record))
    if policy.batch and fail_together(*by_call):
        failure, worth = min(clustered_rate(*by_call), (failure, worth), key=lambda each: each[1])
    # Even quantiles, so that being 95% sure does not turn on the luck of the draws.
    levels = (np.random.default_rng(list(repr(policy).encode())).permutation(DRAWS) + 0.5) / DRAWS
    draws = scipy.special.betaincinv(worth * failure.value + 0.5, worth * (1 - failure.value) + 0.5, levels)
    families: dict[Family, object] = {
        "verifier": policy.verify,
        "thinking": policy.thinking,
        "votes": policy.votes or policy.ahead_by,
        "batch": policy.batch,
    }
    made, prompt, output = np.mean([each[1:4] for each in outcomes], axis=0).tolist()
    return DecisionRule(
        family=next((name for name, used in families.items() if used), "plain"),
        policy=policy,
        failure=failure,
        calls=made,
        prompt_tokens=prompt,
        output_tokens=output,
        draws=rounded_draws(draws),
        loss_kept=(),
        asked=len(failed),
        failed=round(failed.sum()),
    )


def batch_rules(problems: Sequence[Problem], policies: Sequence[Policy], seed: int) -> Findings:
    """Estimate failure against the number of records in a call. The first policy has one record a call."""
    tally = ProbedSteps(problems, seed)
    rules, points = [], []
    for policy in policies:
        label = policy.batch or PLAIN
        rules.append(tally.rule(label, "batch" if policy.batch else "plain", policy))
        points.append(
            {
                "records": policy.batch or 1,
                "failure": rules[-1].failure,
                "left_out": tally.share_with(("left out", label)),
                "added_failure": tally.saving(PLAIN, against=label) if policy.batch else None,
            }
        )
    return Findings(rules, {"batches": points})


def thinking_rules(
    problems: Sequence[Problem], base: Policy, levels: Sequence[int | str], seed: int
) -> Findings:
    tally = ProbedSteps(problems, seed)
    rules = [tally.rule(level, "thinking", replace(base, thinking=level)) for level in levels]
    points = [
        {
            "budget": level,
            "failure": rule.failure,
            "output_tokens": rule.output_tokens,
            "cut_off": tally.share_with(("cut off", level)),
        }
        for level, rule in zip(levels, rules, strict=True)
    ]
    floor = _thinking_floor(tally, levels, rules)
    return Findings([tally.rule(PLAIN, "plain", base), *rules], {"thinking": points, "thinking_floor": floor})


def _thinking_floor(
    tally: ProbedSteps, levels: Sequence[int | str], rules: Sequence[DecisionRule]
) -> Estimate:
    """Estimate the floor of `floor + excess·exp(-tokens/scale)`, by generalised least squares.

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


def verifier_rules(problems: Sequence[Problem], base: Policy, seed: int) -> Findings:
    """Estimate how a fresh verifier and a self-check do with the same prompt.

    A rate is None where no reply was of the kind that it is a share of.
    """
    tally = ProbedSteps(problems, seed)
    rules, wrong = [tally.rule(PLAIN, "plain", base)], tally.failed(PLAIN)
    verifiers = {}
    for position in _POSITIONS:
        rules.append(tally.rule(position, "verifier", replace(base, verify=position)))
        rejected = np.array([("rejects", position) in problem.events for problem in problems])
        caught, alarmed, still_wrong = rejected * wrong, rejected * (1 - wrong), tally.failed(position)
        verifiers[position] = {
            "recall": tally.share(caught, wrong),
            "false_alarms": tally.share(alarmed, 1 - wrong),
            "retry_failure": tally.share(caught * still_wrong, caught),
            "spoilt_by_retry": tally.share(alarmed * still_wrong, alarmed),
            "unreadable": tally.share_with(("unreadable", position)),
            "failure": rules[-1].failure,
        }
    estimates = {
        "failure": rules[0].failure,
        "failures": int(wrong.sum()),
        "verifiers": verifiers,
        "fresh_advantage": tally.saving("fresh", against="self"),
    }
    return Findings(rules, estimates)


def sample_rules(
    problems: Sequence[Problem], base: Policy, ensemble: tuple[str, ...], samples_per_lead: int, seed: int
) -> Findings:
    """Estimate what votes and races would achieve, from the distribution of the latent failure rate."""
    tally = ProbedSteps(problems, seed)
    plain = tally.rule(PLAIN, "plain", base)
    voting = replace(base, ensemble=ensemble or None, votes=1)
    failed = np.array([[not each.passed for each in problem.samples] for problem in problems])
    formed = np.array([[each.answer is not None for each in problem.samples] for problem in problems])
    wrong_answers = [
        list(
            Counter(
                answer for passed, answer in problem.samples if not passed and answer is not None
            ).values()
        )
        for problem in problems
    ]
    size = failed.shape[1]
    repeats = estimate_repeats(failed.sum(axis=1), size, wrong_answers, seed=seed)
    of_all = _Laws(failed.sum(axis=1), np.full(len(failed), size), seed)
    # A race discards what is malformed. A step that never gave an answer is lost.
    cast = formed.sum(axis=1)
    counts = np.where(cast > 0, (failed & formed).sum(axis=1), size), np.where(cast > 0, cast, size)
    of_formed = of_all if formed.all() or (counts[1] > 1).sum() < 2 else _Laws(*counts, seed)
    tokens = np.array([problem.outcomes["sample"][2:4] for problem in problems])
    # An ensemble is set against its first model alone.
    half, widening = 0.5 / failed.size, tally.widening()
    usual = np.asarray(of_all.free.failure) * (plain.failure.value + half) / (failed.mean() + half)

    def rule(
        policy: Policy, laws: _Laws, failure_of: _Formula, calls: ArrayLike, kept: ArrayLike = 1.0
    ) -> DecisionRule:
        """Forecast one vote or race. `calls` is one number, or one for each step."""
        prompt, output = (np.reshape(calls, (-1, 1)) * tokens).mean(axis=0).tolist()
        as_sampled = np.asarray(failure_of(laws.free)) * kept
        draws = _spread_out(as_sampled, widening)
        low, high = np.quantile(draws, [0.025, 0.975]).tolist()
        value = float(draws.mean())
        alone = None if laws.independent is None else np.asarray(failure_of(laws.independent))
        return DecisionRule(
            family="votes",
            policy=policy,
            failure=Estimate(value, min(low, value), max(high, value)),
            calls=float(np.mean(np.asarray(calls))),
            prompt_tokens=prompt,
            output_tokens=output,
            draws=rounded_draws(draws),
            loss_kept=rounded_draws(_loss_ratio(as_sampled, usual)),
            if_independent=None if alone is None else rounded_draws(alone),
        )

    scattered = not formed.all() or any(len(answers) > 1 for answers in wrong_answers)
    rules = [plain]
    for votes in (count for count in repeats.majority if count % 2 and count > 1):
        kept = _plurality_share(repeats, votes, tally.rng) if scattered else 1.0
        rules.append(
            rule(replace(voting, votes=votes), of_all, partial(theory.vote_failure, votes=votes), votes, kept)
        )
    ballots = ballots_by_problem(failed.sum(axis=1), np.full(len(failed), size), wrong_answers)
    races = Races(ballots, of_formed.free, samples_per_lead, LEADS)
    for lead in LEADS:
        calls = races.samples(lead)
        racing = replace(voting, votes=None, ahead_by=lead)
        # A race that would often be stopped short is not the one that the formula describes.
        if 2 * calls.mean() <= samples_per_lead * lead:
            rules.append(rule(racing, of_formed, partial(races.failure, lead=lead), calls))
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


def _spread_out(rates: Floats, factor: float) -> Floats:
    """Return draws of a rate, `factor` times as far from their median on the arcsine scale."""
    if factor == 1:
        return rates
    angles = np.arcsin(np.sqrt(rates.clip(0, 1)))
    middle = np.median(angles)
    return np.asarray(np.sin(np.clip(middle + factor * (angles - middle), 0, np.pi / 2)) ** 2)


class _Laws:
    """Draws of the distribution with no shape assumed, and for independent samples where plausible."""

    def __init__(self, failures: Ints, samples: Ints, seed: int) -> None:
        self.free = law_draws(failures, samples, DRAWS, seed=seed)
        wrong, right = int(failures.sum()), int((samples - failures).sum())
        rate = wrong / (wrong + right)
        alone = scipy.special.xlogy(wrong, rate) + scipy.special.xlog1py(right, -rate)
        best = repeats_laws.ShapeFree(repeats_laws.SampleCounts.of(failures, samples)).log_likelihood
        # Even quantiles, since a decision to be 95% sure should not turn on the luck of 200 draws.
        rates = scipy.special.betaincinv(wrong + 0.5, right + 0.5, (np.arange(DRAWS) + 0.5) / DRAWS)
        self.independent = theory.Atoms(rates[:, None]) if best - alone < _DEPENDENT else None


def _plurality_share(repeats: Repeats, votes: int, rng: np.random.Generator) -> Floats:
    """Draw the share of a majority's failures that plurality also has, where wrong answers scatter."""
    assert repeats.plurality is not None
    by_majority, by_plurality = (
        repeats.problems * (1 - right[votes]) for right in (repeats.majority, repeats.plurality)
    )
    still_wrong = rng.gamma(by_plurality + 1, size=DRAWS)
    return np.asarray(still_wrong / (still_wrong + rng.gamma(max(by_majority - by_plurality, 0), size=DRAWS)))


def _by_model(
    tally: ProbedSteps, failed: np.typing.NDArray[np.bool_], ensemble: tuple[str, ...]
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
