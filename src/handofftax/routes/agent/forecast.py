"""A tuned study's runs into a plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from handofftax.advice.candidates import tokens_to_settle
from handofftax.advice.planning import Goal, Option, Plan
from handofftax.advice.planning.crossover import crossover
from handofftax.advice.profile import CurveDraws, Flags, HandoffCost, Profile
from handofftax.advice.results import Alternative, CurvePoint, estimates
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.estimate.costs import AgentPrices, extra_steps, savings, spent_on
from handofftax.routes.agent.estimate.posterior import Posterior, fit
from handofftax.routes.agent.estimate.runs import AgentRun, results_by_slot, results_of
from handofftax.routes.agent.estimate.scores import ScoreRange, graded, shares_of
from handofftax.routes.agent.search import fault_prone, policies_to_try
from handofftax.routes.agent.store import Log, TuningSetup, load_setup
from handofftax.study.dry_run import STANDARD_ERRORS_TO_DETECT
from handofftax.study.store import Study

USUAL_MARGIN = 5.0
_PROFILE_DRAWS = 400
_TOO_WEAK = 0.05
_FEW_CASES = 20
_UNSEEN_POINTS = 300
"""The rule of three: what is never seen in n cases may still strike 3 in n."""


class TunedOption(Option, frozen=True, kw_only=True):
    """`step_accuracy` is implied: the rate a step that would give `success` at the typical depth."""

    success: Estimate | None  # type: ignore[assignment]
    step_accuracy: Estimate | None  # type: ignore[assignment]
    """Both are None where the agent reports only a score."""
    episodes: int
    """Runs under this policy that gave an outcome, or failed by crashing repeatedly."""
    succeeded: int
    reached: int
    """Those of them that handed off at least once."""
    faults: int
    steps: float
    score: float | None = None
    """The mean of its own runs."""
    expected_score: Estimate | None = None
    """Where the choice goes by it: from all runs, with the cases' own difficulty taken out."""


class Challenger(Alternative, frozen=True, kw_only=True):
    """An option set against the baseline."""

    most_lost: float
    """With 95% confidence, from the cases on which both ran, and from nothing else."""
    pairs: int


@dataclass(frozen=True, kw_only=True, eq=False)
class TunedPlan(Plan):
    """`cheaper` is set against the baseline. docs/reference.md defines the added fields."""

    choice: TunedOption
    single: TunedOption
    options: tuple[TunedOption, ...] = field(repr=False)
    cheaper: Challenger | None
    baseline: TunedOption
    against_baseline: Challenger
    margin: float | None
    contender: Challenger | None
    runs_needed: int | None
    score_range: ScoreRange | None
    extra_steps: Estimate | None
    detectable: float
    episodes: int
    cases: int
    agent: str | None

    def rate(self, option: Option) -> Estimate:
        """Its success, or its score as a share of the range."""
        assert isinstance(option, TunedOption)
        scored = self.score_range and option.expected_score and self.score_range.share(option.expected_score)
        rate = scored or option.success
        assert rate is not None
        return rate

    def to_dict(self) -> dict[str, Any]:
        plain = (
            "margin",
            "runs_needed",
            "score_range",
            "extra_steps",
            "detectable",
            "episodes",
            "cases",
            "agent",
        )
        content = {
            **super().to_dict(),
            "baseline": self.baseline.to_dict(),
            "against_baseline": self.against_baseline.to_dict(),
            "contender": self.contender and self.contender.to_dict(),
            **{name: msgspec.to_builtins(getattr(self, name)) for name in plain},
        }
        return content | (
            {"objective": "score"} if self.score_range and self.goal.objective == "success" else {}
        )


def tuned_plan(study: Study, *, objective: str | None = None, margin: float | None = None) -> TunedPlan:
    """From the runs in a study, for what it was last tuned for unless told otherwise."""
    setup = load_setup(study)
    if objective == "step-accuracy":
        raise BadInput(
            "An agent's steps are not graded: the objective is success, score or cost-per-success."
        )
    if objective is not None:
        setup = replace(setup, search=replace(setup.search, objective=objective, margin=None))
    if margin is not None:
        setup = replace(setup, search=replace(setup.search, margin=margin))
    return advise(setup, Log(study, setup).runs, str(study.folder))


def advise(setup: TuningSetup, runs: Sequence[AgentRun], folder: str) -> TunedPlan:
    search = setup.search
    if not results_of(runs):
        raise BadInput(f"No run in {folder} has an outcome yet. Run `tune` again.", "no_data")
    if all(result.crashed for result in search.evidence(runs)):
        raise BadInput(f"No run in {folder} reported a score. Have the agent give one, or drop --objective.")
    wanted = policies_to_try(search, runs)
    known = Assessment.of(search, runs, wanted, setup.tariff, setup.seed)
    posterior, candidates, baseline, scores = known.posterior, known.candidates, known.baseline, known.scores
    policies, prone, options = posterior.policies, fault_prone(runs), _options(known, setup, runs)
    # Only what has run is ever advised.
    tried = np.array([option.episodes > 0 for option in options])
    allowed = tried & [policy in wanted and policy not in prone for policy in policies]
    allowed = allowed if allowed.any() else tried

    def in_units(share: Estimate) -> Estimate:
        return scores.difference(share) if scores else share

    def against_baseline(place: int) -> Challenger:
        return Challenger(
            option=options[place],
            gain=in_units(estimates(known.gain[:, [place]])[0]),
            saving=float(known.saving[place]),
            most_lost=max(known.most_lost(place), 0.0) * (scores.width if scores else 1),
            pairs=int(known.pairs[place]),
        )

    choice, margin = known.choice(allowed), USUAL_MARGIN if search.margin is None else search.margin
    cheaper = known.cheapest_within(margin, allowed, choice)
    unproven = cheaper is None and (search.margin is not None or choice == baseline)
    contender = known.contender(margin, allowed) if unproven else None
    single = _one_agent(known, tried)
    chains = allowed & [policy.hands_off for policy in policies]
    chain = candidates.best(chains) if chains.any() else None
    lead = None if chain is None else candidates.lead(chain, single)
    verdict = lead.verdict() if lead and tried[single] and policies[single] not in prone else "undecided"

    spent, results = spent_on(runs, setup.tariff), known.results
    profile = _profile(known, np.flatnonzero(chains).tolist())
    objective: Objective = "cost-per-success" if candidates.per_cost else "success"
    goal = Goal(depth=posterior.workload.depth, objective=objective, margin=margin, window=search.window)
    unsettled = verdict == "undecided" and tried[single]
    shown = [options[n] for n, policy in enumerate(policies) if tried[n] or n == baseline or policy in prone]
    shown.sort(key=lambda option: (not option.policy.hands_off, option.chunk, str(option.policy.to_dict())))
    return TunedPlan(
        verdict=verdict,
        basis="outcomes",
        choice=options[choice],
        regret=in_units(candidates.regret(choice, allowed)),
        single=options[single],
        best_chain=None if chain is None else options[chain],
        options=tuple(shown),
        gain=in_units(estimates(lead.gain[:, None])[0]) if lead else None,
        chain_probability=lead.probability if lead else None,
        crossover=None if chain is None else crossover(profile, goal, options[chain].chunk),
        tax=None if chain is None else estimates(posterior.tax[:, [chain]], median=True)[0],
        curve=_curve(posterior, profile),
        tokens_to_settle=tokens_to_settle(lead.gain, spent.tokens) if lead and unsettled else None,
        cheaper=None if cheaper is None else against_baseline(cheaper),
        spent=spent,
        warnings=(
            *_of_policies(known, shown, options[single], prone, len(wanted)),
            *_of_runs(known, runs, choice),
            *fault_caveats(runs, setup.tariff),
            *(prices.cache_caveats if (prices := setup.tariff.prices) and _used_cache(runs) else ()),
        ),
        label=setup.agent,
        profile=profile,
        goal=goal,
        baseline=options[baseline],
        against_baseline=against_baseline(choice),
        margin=search.margin,
        contender=None if contender is None else against_baseline(contender),
        runs_needed=None if contender is None else known.runs_needed(margin, contender),
        score_range=scores,
        extra_steps=extra_steps(known.reported, posterior),
        detectable=_detectable(known, allowed, choice),
        episodes=len(results),
        cases=len({result.case for result in results}),
        agent=search.agent_of(results),
    )


def _one_agent(known: Assessment, tried: Flags) -> int:
    """Among designs of the user's own, it is the baseline, if that never hands off."""
    named = known.search.baseline.is_own_design and not known.search.baseline.hands_off
    return known.baseline if named and not tried[0] else known.posterior.policies.index(ONE_AGENT)


def _detectable(known: Assessment, allowed: Flags, choice: int) -> float:
    """Runs that all end alike have a narrow fit, but can hide what strikes three times in as many."""
    rivals = allowed & (np.arange(len(allowed)) != known.baseline)
    if not rivals.any():
        return 1.0
    worth = known.candidates.worth(known.baseline)
    lead = worth[:, choice if rivals[choice] else known.candidates.best(rivals)] - worth[:, known.baseline]
    own = sum(result.policy == known.search.baseline for result in known.results)
    fewest = max(min(own, len(known.results) - own), 1)
    return min(1.0, max(STANDARD_ERRORS_TO_DETECT * float(lead.std()), 3 / fewest))


def _options(known: Assessment, setup: TuningSetup, runs: Sequence[AgentRun]) -> list[TunedOption]:
    posterior, means, scores = known.posterior, known.means, known.scores
    workload, rates = posterior.workload, estimates(posterior.rate)
    saved = savings(known.reported, posterior, setup.tariff, means, known.baseline)
    success = None if scores else posterior.rate
    if scores and not all(each.outcome.overflow for each in graded(known.reported, None)):
        success = fit(graded(known.results, None), posterior.policies, setup.seed, None, workload).rate

    def option(place: int, policy: Policy) -> TunedOption:
        outcomes = [result.outcome for result in known.results if result.policy == policy]
        given = [outcome.score for outcome in outcomes if outcome.score is not None]
        if scores:
            given += [scores.low for each in known.results if each.crashed and each.policy == policy]
        handoffs, peak = posterior.exposures[place].handoffs, posterior.exposures[place].peak_load
        sizes = [(each.handoffs, max(each.loads)) for each in outcomes if each.loads]
        if sizes and policy.is_own_design:  # No replay knows what it does.
            handoffs, peak = np.mean(sizes, axis=0)
        own = None if success is None else success[:, [place]]
        return TunedOption(
            chunk=workload.chunk(policy),
            policy=policy,
            note_tokens_produced=float(policy.note_tokens if policy.handoff == "note" else 0),
            success=None if own is None else estimates(own)[0],
            step_accuracy=None if own is None else estimates(own ** (1 / workload.depth))[0],
            prompt_tokens=round(means.prompt_tokens[place]),
            output_tokens=round(means.output_tokens[place]),
            handoffs=round(handoffs),
            peak_load=round(peak),
            usd=None if means.usd is None else float(means.usd[place]),
            approximate=None
            if outcomes
            else "This policy was never run: its forecast rests on the fitted curve.",
            saving=saved[place],
            episodes=len(outcomes),
            succeeded=sum(bool(outcome.success) for outcome in outcomes),
            reached=sum(outcome.handoffs > 0 for outcome in outcomes),
            faults=sum(run.slot.policy == policy for run in runs if run.fault and not run.void),
            steps=float(means.steps[place]),
            score=float(np.mean(sorted(given))) if given else None,
            expected_score=scores.score(rates[place]) if scores else None,
        )

    return [option(*each) for each in enumerate(posterior.policies)]


def _profile(known: Assessment, chains: Sequence[int]) -> Profile:
    """The worlds that fit, without each policy's departure from them: only close to the plan."""
    posterior, workload = known.posterior, known.posterior.workload
    largest_load = max(max(result.outcome.loads) for result in known.reported)
    handoffs: dict[int, HandoffCost] = {}
    for place in sorted(chains, key=lambda place: -posterior.rate[:, place].mean()):
        policy = posterior.policies[place]
        note = policy.note_tokens if policy.handoff == "note" else 0
        added = workload.restart_load(policy, workload.chunk(policy) + 1) - workload.first_load
        handoffs.setdefault(note, HandoffCost.stated(note, posterior.tax[:_PROFILE_DRAWS, place], added))
    return Profile(
        curve=CurveDraws(workload.knots, posterior.curve[:_PROFILE_DRAWS]),
        base_tokens=max(0.0, workload.first_load - workload.step_tokens),
        step_tokens=workload.step_tokens,
        handoffs=tuple(handoffs[note] for note in sorted(handoffs)),
        difficulty_variance=np.zeros(_PROFILE_DRAWS),
        measured_loads=(workload.first_load, min(float(largest_load), workload.knots[-1])),
        check="score" if known.scores else "success",
        method="outcomes",
    )


def _curve(posterior: Posterior, profile: Profile) -> tuple[CurvePoint, ...]:
    assert profile.measured_loads is not None
    loads = np.unique(np.linspace(*profile.measured_loads, 12).round())
    failures = estimates(-np.expm1(-CurveDraws(posterior.workload.knots, posterior.curve)(loads)))
    return tuple(CurvePoint(int(load), failure) for load, failure in zip(loads, failures, strict=True))


def fault_caveats(runs: Sequence[AgentRun], tariff: AgentPrices) -> Iterator[Caveat]:
    """Say how the runs that reported no outcome, or no cost, count in the result and in the spend."""
    if faults := [run for run in runs if run.fault]:
        failures = sum(result.crashed for result in results_by_slot(runs).values())
        repeated = f" Where that repeated it counts as a failure, of which there are {failures:,}."
        yield Caveat(
            "faults",
            f"{len(faults):,} of {len(runs):,} runs gave no outcome.{repeated if failures else ''} "
            "The spend counts each of those runs as the costliest one seen. It may have cost more, so a "
            "budget holds back up to ten times that. "
            f"The last time, {faults[-1].fault}.",
        )
    bills = [tariff.usd(run.slot.policy, run.outcome) for run in runs if run.outcome]
    if 0 < (unpriced := bills.count(None)) < len(bills):
        yield Caveat(
            "unpriced",
            f"{unpriced:,} of {len(runs):,} runs reported no cost. The spend counts each as the costliest "
            "one seen, and it may have cost more.",
        )


def _used_cache(runs: Sequence[AgentRun]) -> bool:
    return any(run.outcome and run.outcome.usage and run.outcome.usage.cached_tokens for run in runs)


def _of_policies(
    known: Assessment, options: Sequence[TunedOption], single: TunedOption, prone: set[Policy], wanted: int
) -> Iterator[Caveat]:
    """`wanted` counts the candidates."""
    compacting = [option for option in options if option.policy.hands_off]
    if wanted == 1:
        yield Caveat("too_short", "Runs are too short for a handoff to have room, so no threshold was tried.")
    elif compacting and not any(option.reached for option in compacting):
        yield Caveat("never_reached", "No run handed off, so nothing was learnt about handoffs.")
    if compacting and not single.episodes:
        yield Caveat(
            "extrapolated", "One agent was never run. Its figures are extrapolated, and give no verdict."
        )
    for option in options:
        if option.policy in prone:
            name, when = option.policy.name, option.policy.compact_at_tokens or option.policy.chunk
            which = f'"{name}"' if name else f"A policy that hands off at {when:,}" if when else "A policy"
            yield Caveat(
                "fault_prone",
                f"{'One agent' if option.policy == ONE_AGENT else which} gave no outcome in "
                f"{option.faults} runs, far more than the rest, "
                "so it is not advised. If prompts overflowed the window, report that as a failure.",
            )


def _of_runs(known: Assessment, runs: Sequence[AgentRun], choice: int) -> Iterator[Caveat]:
    results, scores = known.results, known.scores
    if any(result.outcome.simulated for result in results):
        yield Caveat(
            "simulated", "The agent says that it is simulated. These figures describe no real model."
        )
    weak = not scores and known.posterior.rate[:, choice].mean() < _TOO_WEAK
    if weak or not shares_of(results, scores).any():
        how = "never scores" if scores else "almost never succeeds"
        yield Caveat("too_weak", f"The agent {how} under any policy, so none can be told from another.")
    if scores and not (scores.is_usual or known.search.score_range):
        yield Caveat(
            "score_range",
            f"Scores are taken to lie from {scores.low:g} to {scores.high:g}, since these runs' did. If they "
            "can go further, the intervals are too narrow: give --score-range.",
        )
    if left := len(results_of(runs)) - len(known.reported):
        yield Caveat("left_out", f"Runs with no {'score' if scores else 'success'} are left out: {left:,}.")
    if overflowed := sum(result.outcome.overflow for result in results):
        as_what = "the lowest score" if scores else "failures"
        message = f"{overflowed:,} of {len(results):,} runs overflowed the window, and count as {as_what}."
        yield Caveat("window", message)
    if failed := sum(result.outcome.failed_notes for result in results):
        made = sum(result.outcome.handoffs for result in results)
        if failed > made / 10:
            yield Caveat(
                "failed_notes", f"{failed:,} notes failed and {made:,} were used, so handoffs came late."
            )
    cases, margin = len({result.case for result in results}), known.search.margin
    if margin and choice != known.baseline and cases * margin < _UNSEEN_POINTS:
        yield Caveat(
            "few_cases",
            f"The claim is shown for these {cases} cases. A loss that only other cases would provoke cannot "
            f"be seen: to rule out {margin:g} points of that takes {_UNSEEN_POINTS / margin:,.0f} cases.",
        )
    elif cases < _FEW_CASES and len(results) > 4 * cases:
        yield Caveat(
            "few_cases", f"The runs repeat only {cases} cases. More cases would tell more than more runs."
        )
