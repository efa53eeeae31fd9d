"""A tuned study's runs into a forecast."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from msgspec import structs

from handofftax.advice.candidates import tokens_to_settle
from handofftax.advice.choose import Forecast
from handofftax.advice.evidence import Evidence
from handofftax.advice.goal import Goal
from handofftax.advice.planning.crossover import crossover
from handofftax.advice.profile import CurveDraws, Flags, HandoffCost, Profile
from handofftax.advice.results import Advice, CurvePoint, Observed, estimates
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate, Objective
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.options.shared import PlanOptions
from handofftax.routes.agent.assessment import Assessment
from handofftax.routes.agent.caveats import cache_caveats, fault_caveats, policy_caveats, run_caveats
from handofftax.routes.agent.details import USUAL_MARGIN, Challenger, TunedDetails, TunedOption, terms_of
from handofftax.routes.agent.estimate.costs import extra_steps, savings, spent_on
from handofftax.routes.agent.estimate.posterior import Posterior, fit
from handofftax.routes.agent.estimate.runs import AgentRun, results_of
from handofftax.routes.agent.estimate.scores import graded
from handofftax.routes.agent.search import fault_prone, policies_to_try, tariff_for
from handofftax.routes.agent.store import Log, TuningSetup, load_setup
from handofftax.study.dry_run import STANDARD_ERRORS_TO_DETECT
from handofftax.study.store import Study

_MOST_ROWS = 16
_PROFILE_DRAWS = 400


def add_outcomes(study: Study, options: PlanOptions, earlier: Evidence) -> Evidence:
    """Add the forecast from tuning.

    It is for what the study was last tuned for, unless the options say otherwise.
    """
    setup = load_setup(study)
    if options.objective == "step-accuracy":
        raise BadInput(
            "An agent's steps are not graded: the objective is success, score or cost-per-success."
        )
    if options.objective is not None:
        setup = structs.replace(
            setup, search=structs.replace(setup.search, objective=options.objective, margin=None)
        )
    if options.margin is not None:
        setup = structs.replace(setup, search=structs.replace(setup.search, margin=options.margin))
    if options.prices is not None:
        setup = structs.replace(setup, tariff=tariff_for(setup.search, options.prices))
    runs = Log(study, setup).runs
    if not results_of(runs):
        lacking = BadInput(f"No run in {study.folder} has an outcome yet. Run `tune` again.", "no_data")
        return earlier if earlier.bills else replace(earlier, lacking=lacking)
    return replace(earlier, outcomes=forecast_of(setup, runs, options.window))


def forecast_of(setup: TuningSetup, runs: Sequence[AgentRun], window: int | None = None) -> Forecast:
    search = setup.search
    if all(result.crashed for result in search.evidence(runs)):
        raise BadInput("No run reported a score. Have the agent give one, or drop --objective.")
    wanted, prone = policies_to_try(search, runs), fault_prone(runs)
    known = Assessment.of(search, runs, wanted, setup.tariff, setup.seed)
    policies, options = known.posterior.policies, _options(known, setup, runs)
    # Only what has run is ever advised.
    tried = np.array([option.episodes > 0 for option in options])
    allowed = tried & [policy in wanted and policy not in prone for policy in policies]
    allowed = allowed if allowed.any() else tried.copy()
    allowed[known.baseline] |= search.margin is not None
    if window and not (allowed := allowed & [option.peak_load <= window for option in options]).any():
        raise BadInput(f"No policy that was run fits a window of {window:,} tokens.", "window")
    single = _one_agent(known, tried)
    listed = [
        options[n] for n, policy in enumerate(policies) if tried[n] or n == known.baseline or policy in prone
    ]
    listed.sort(key=lambda option: (not option.policy.hands_off, option.chunk, str(option.policy.to_dict())))

    def explain(advice: Advice, choice: int) -> Advice:
        warnings = (
            *policy_caveats(known, listed, options[single], prone, len(wanted)),
            *run_caveats(known, runs, choice, advice.goal.margin),
            *fault_caveats(runs, setup.tariff),
            *cache_caveats(runs, setup.tariff),
        )
        advice = replace(advice, options=tuple(listed), single=options[single], warnings=warnings)
        is_judged = bool(tried[single]) and policies[single] not in prone
        advice = _with_verdict(advice, known, options, allowed, single, is_judged=is_judged)
        return _with_challengers(advice, known, options, allowed, choice)

    objective: Objective = "cost-per-success" if known.candidates.per_cost else "success"
    return Forecast(
        basis="outcomes",
        goal=Goal(
            depth=known.posterior.workload.depth,
            objective=objective,
            margin=search.margin,
            window=search.window,
        ),
        candidates=known.candidates,
        option=options.__getitem__,
        allowed=allowed,
        baseline=known.baseline,
        proven=known.shown_within,
        terms=terms_of(
            [each.policy for each in (*listed, options[single])],
            search.baseline,
            search.agent_of(known.results),
            known.scores,
        ),
        spent=spent_on(runs, setup.tariff),
        label=setup.agent,
        explain=explain,
    )


def _in_units(share: Estimate, known: Assessment) -> Estimate:
    return known.scores.difference(share) if known.scores else share


def _with_verdict(
    advice: Advice,
    known: Assessment,
    options: Sequence[TunedOption],
    allowed: Flags,
    single: int,
    *,
    is_judged: bool,
) -> Advice:
    """Set one agent against the best other design.

    A design of the user's own may split the work in any way.
    """
    posterior, candidates = known.posterior, known.candidates
    chains = allowed & [policy.hands_off for policy in posterior.policies]
    rivals = chains | (allowed & [policy.is_own_design for policy in posterior.policies] & chains.any())
    rivals[single] = False
    profile = _profile(known, np.flatnonzero(chains).tolist())
    advice = replace(advice, fitted=profile, curve=_curve(posterior, profile))
    if not rivals.any():
        return advice
    best = candidates.best(rivals)
    lead = candidates.lead(best, single)
    verdict = lead.verdict() if is_judged else "undecided"
    is_open = verdict == "undecided" and options[single].episodes
    return replace(
        advice,
        verdict=verdict,
        best_chain=options[best],
        gain=_in_units(estimates(lead.gain[:, None])[0], known),
        chain_probability=lead.probability,
        crossover=crossover(profile, advice.goal, options[best].chunk) if chains[best] else None,
        tax=estimates(posterior.tax[:, [best]], median=True)[0] if chains[best] else None,
        tokens_to_settle=tokens_to_settle(lead.gain, advice.spent.tokens) if is_open else None,
    )


def _with_challengers(
    advice: Advice, known: Assessment, options: Sequence[TunedOption], allowed: Flags, choice: int
) -> Advice:
    """Add the cheapest policy that is shown to be within the margin, or else the one most worth proving."""
    scores, results, asked = known.scores, known.results, advice.goal.margin

    def challenger(place: int) -> Challenger:
        return Challenger(
            option=options[place],
            gain=_in_units(estimates(known.gain[:, [place]])[0], known),
            saving=float(known.saving[place]),
            most_lost=max(known.most_lost(place), 0.0) * (scores.width if scores else 1),
            pairs=int(known.pairs[place]),
        )

    margin = USUAL_MARGIN if asked is None else asked
    cheaper = known.candidates.cheapest_within(
        margin, known.baseline, allowed & known.shown_within(margin), choice
    )
    is_unproven = cheaper is None and (asked is not None or choice == known.baseline)
    contender = known.contender(margin, allowed) if is_unproven else None
    # A design of the user's own may take more steps for reasons that have nothing to do with handoffs.
    plain = [each for each in known.reported if not each.policy.is_own_design]
    details = TunedDetails(
        margin=asked,
        contender=None if contender is None else challenger(contender),
        runs_needed=None if contender is None else known.runs_needed(margin, contender),
        score_range=scores,
        extra_steps=extra_steps(plain, known.posterior) if plain else None,
        detectable=_detectable(known, allowed, choice),
        episodes=len(results),
        cases=len({result.case for result in results}),
        agent=known.search.agent_of(results),
        by_score=bool(scores) and advice.goal.objective == "success",
    )
    best = sorted(advice.options, key=lambda option: -advice.rate(option).value)[:_MOST_ROWS]
    named = [options[place] for place in (choice, known.baseline, cheaper, contender) if place is not None]
    return replace(
        advice,
        regret=advice.regret and _in_units(advice.regret, known),
        against_baseline=challenger(choice),
        cheaper=None if cheaper is None else challenger(cheaper),
        shown=tuple(option for option in advice.options if option in (*best, *named)),
        details=details,
    )


def _one_agent(known: Assessment, tried: Flags) -> int:
    """Return the index of one agent.

    Among designs of the user's own, that is the baseline, if it never hands off.
    """
    named = known.search.baseline.is_own_design and not known.search.baseline.hands_off
    return known.baseline if named and not tried[0] else known.posterior.policies.index(ONE_AGENT)


def _detectable(known: Assessment, allowed: Flags, choice: int) -> float:
    """Return the difference that these runs would detect.

    Runs that all end alike have a narrow fit, but can hide what strikes three times in as many.
    """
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
        succeeded = sum(bool(outcome.success) for outcome in outcomes)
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
            observed=Observed(len(outcomes), succeeded) if outcomes and success is not None else None,
            calls=float(means.steps[place]),
            episodes=len(outcomes),
            succeeded=succeeded,
            reached=sum(outcome.handoffs > 0 for outcome in outcomes),
            faults=sum(run.slot.policy == policy for run in runs if run.fault and not run.void),
            steps=float(means.steps[place]),
            score=float(np.mean(sorted(given))) if given else None,
            expected_score=scores.score(rates[place]) if scores else None,
            score_share=rates[place] if scores else None,
        )

    return [option(*each) for each in enumerate(posterior.policies)]


def _profile(known: Assessment, chains: Sequence[int]) -> Profile:
    """Return a profile of the worlds that fit.

    It lacks each policy's departure from them, so it is only close to the plan.
    """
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
