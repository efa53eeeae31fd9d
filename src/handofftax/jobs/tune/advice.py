"""A tuned study's runs into a plan."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.estimates import Estimate
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.inference.estimate.outcomes.costs import MeanCosts, extra_steps, mean_costs, spent_on
from handofftax.inference.estimate.outcomes.posterior import Posterior, fit
from handofftax.inference.estimate.outcomes.runs import AgentRun, results_of
from handofftax.inference.estimate.outcomes.typical import TypicalRun
from handofftax.inference.plan import Goal, Option, Plan
from handofftax.inference.plan.choice import tokens_to_settle
from handofftax.inference.plan.crossover import crossover
from handofftax.inference.plan.results import Alternative, CurvePoint, estimates
from handofftax.inference.profile import CurveDraws, HandoffCost, Profile
from handofftax.jobs.dry_run import STANDARD_ERRORS_TO_DETECT
from handofftax.jobs.study import Study
from handofftax.jobs.tune.search import candidates_of, choose, fault_prone, policies_to_try
from handofftax.jobs.tune.store import Log, TuningSetup, load_setup

USUAL_MARGIN = 5.0
_PROFILE_DRAWS = 400
_TOO_WEAK = 0.05
_FEW_CASES = 20


class TunedOption(Option, frozen=True, kw_only=True):
    """`step_accuracy` is implied: the rate a step that would give `success` at the typical depth."""

    episodes: int
    """Runs under this policy that gave an outcome."""
    succeeded: int
    reached: int
    """Those of them that handed off at least once."""
    faults: int
    steps: float
    score: float | None = None


@dataclass(frozen=True, kw_only=True, eq=False)
class TunedPlan(Plan):
    """`cheaper` is set against the baseline. docs/reference.md defines the added fields."""

    choice: TunedOption
    single: TunedOption
    options: tuple[TunedOption, ...] = field(repr=False)
    baseline: TunedOption
    against_baseline: Alternative
    margin: float | None
    extra_steps: Estimate | None
    detectable: float
    episodes: int
    cases: int

    def to_dict(self) -> dict[str, Any]:
        return {
            **super().to_dict(),
            "baseline": self.baseline.to_dict(),
            "against_baseline": self.against_baseline.to_dict(),
            "extra_steps": msgspec.to_builtins(self.extra_steps),
            **{name: getattr(self, name) for name in ("margin", "detectable", "episodes", "cases")},
        }


def tuned_plan(study: Study, *, objective: str | None = None, margin: float | None = None) -> TunedPlan:
    """From the runs in a study, for what it was last tuned for unless told otherwise."""
    setup = load_setup(study)
    if objective == "step-accuracy":
        raise BadInput("An agent's steps are not graded: the objective is success or cost-per-success.")
    if objective is not None:
        setup = replace(setup, search=replace(setup.search, objective=objective, margin=None))
    if margin is not None:
        setup = replace(setup, search=replace(setup.search, margin=margin))
    return advise(setup, Log(study, setup).runs, str(study.folder))


def advise(setup: TuningSetup, runs: Sequence[AgentRun], folder: str) -> TunedPlan:
    search, results = setup.search, results_of(runs)
    if not results:
        raise BadInput(f"No run in {folder} has an outcome yet. Run `tune` again.", "no_data")
    wanted = policies_to_try(search, TypicalRun.of(results), runs)
    posterior = fit(results, wanted, setup.seed)
    policies, means = posterior.policies, mean_costs(results, posterior, setup.tariff)
    options = [_option(place, posterior, means, runs) for place in range(len(policies))]
    baseline, prone = policies.index(search.baseline), fault_prone(runs)
    options = [option.saving_on(options[baseline].cost) for option in options]
    # Only what has run is ever advised.
    tried = np.array([option.episodes > 0 for option in options])
    allowed = tried & [policy in wanted and policy not in prone for policy in policies]
    allowed = allowed if allowed.any() else tried

    def against_baseline(place: int) -> Alternative:
        gain = estimates(posterior.success[:, [place]] - posterior.success[:, [baseline]])[0]
        return Alternative(
            option=options[place], gain=gain, saving=float(1 - means.cost[place] / means.cost[baseline])
        )

    candidates = candidates_of(search, posterior, means.cost)
    choice = choose(search, candidates, baseline, allowed)
    margin = USUAL_MARGIN if search.margin is None else search.margin
    cheaper = candidates.cheapest_within(
        margin, baseline, allowed & (means.cost < means.cost[baseline]), choice
    )
    chains = allowed & [policy.hands_off for policy in policies]
    chain = candidates.best(chains) if chains.any() else None
    lead = None if chain is None else candidates.lead(chain, 0)
    verdict = lead.verdict() if lead and tried[0] and ONE_AGENT not in prone else "undecided"

    value = candidates.worth(baseline)
    rival = choice if choice != baseline else chain
    spread = 1.0 if rival in (None, baseline) else float((value[:, rival] - value[:, baseline]).std())
    spent = spent_on(runs, setup.tariff)
    profile = _profile(
        posterior, np.flatnonzero(chains).tolist(), max(max(result.outcome.loads) for result in results)
    )
    goal = Goal(
        depth=posterior.workload.depth, objective=search.objective, margin=margin, window=search.window
    )
    unsettled = verdict == "undecided" and tried[0]
    shown = [options[n] for n, policy in enumerate(policies) if tried[n] or n == baseline or policy in prone]
    shown.sort(key=lambda option: (not option.policy.hands_off, option.chunk, str(option.policy.to_dict())))
    return TunedPlan(
        verdict=verdict,
        basis="outcomes",
        choice=options[choice],
        regret=candidates.regret(choice, allowed),
        single=options[0],
        best_chain=None if chain is None else options[chain],
        options=tuple(shown),
        gain=estimates(lead.gain[:, None])[0] if lead else None,
        chain_probability=lead.probability if lead else None,
        crossover=None if chain is None else crossover(profile, goal, options[chain].chunk),
        tax=None if chain is None else estimates(posterior.tax[:, [chain]], median=True)[0],
        curve=_curve(posterior, profile),
        tokens_to_settle=tokens_to_settle(lead.gain, spent.tokens) if lead and unsettled else None,
        cheaper=None if cheaper is None else against_baseline(cheaper),
        spent=spent,
        warnings=(
            *_caveats(runs, options, options[choice], prone, len(wanted)),
            *(prices.cache_caveats if (prices := setup.tariff.prices) and _used_cache(runs) else ()),
        ),
        label=setup.agent,
        profile=profile,
        goal=goal,
        baseline=options[baseline],
        against_baseline=against_baseline(choice),
        margin=search.margin,
        extra_steps=extra_steps(results, posterior),
        detectable=min(1.0, STANDARD_ERRORS_TO_DETECT * spread),
        episodes=len(results),
        cases=len({result.case for result in results}),
    )


def _option(place: int, posterior: Posterior, means: MeanCosts, runs: Sequence[AgentRun]) -> TunedOption:
    policy, workload, success = posterior.policies[place], posterior.workload, posterior.success[:, [place]]
    own = [run.outcome for run in runs if run.slot.policy == policy and not run.void]
    outcomes = [outcome for outcome in own if outcome is not None]
    scores = [outcome.score for outcome in outcomes if outcome.score is not None]
    return TunedOption(
        chunk=workload.chunk(policy),
        policy=policy,
        note_tokens_produced=float(policy.note_tokens if policy.handoff == "note" else 0),
        success=estimates(success)[0],
        step_accuracy=estimates(success ** (1 / workload.depth))[0],
        prompt_tokens=round(means.prompt_tokens[place]),
        output_tokens=round(means.output_tokens[place]),
        handoffs=round(posterior.exposures[place].handoffs),
        peak_load=round(posterior.exposures[place].peak_load),
        usd=None if means.usd is None else float(means.usd[place]),
        approximate=None
        if outcomes
        else "This policy was never run: its forecast rests on the fitted curve.",
        episodes=len(outcomes),
        succeeded=sum(outcome.success for outcome in outcomes),
        reached=sum(outcome.handoffs > 0 for outcome in outcomes),
        faults=len(own) - len(outcomes),
        steps=float(means.steps[place]),
        score=float(np.mean(sorted(scores))) if scores else None,
    )


def _profile(posterior: Posterior, chains: Sequence[int], largest_load: int) -> Profile:
    """The worlds that fit, without each policy's departure from them: only close to the plan."""
    workload = posterior.workload
    handoffs: dict[int, HandoffCost] = {}
    for place in sorted(chains, key=lambda place: -posterior.success[:, place].mean()):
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
        check="success",
        method="outcomes",
    )


def _curve(posterior: Posterior, profile: Profile) -> tuple[CurvePoint, ...]:
    assert profile.measured_loads is not None
    loads = np.unique(np.linspace(*profile.measured_loads, 12).round())
    failures = estimates(-np.expm1(-CurveDraws(posterior.workload.knots, posterior.curve)(loads)))
    return tuple(CurvePoint(int(load), failure) for load, failure in zip(loads, failures, strict=True))


def _used_cache(runs: Sequence[AgentRun]) -> bool:
    return any(run.outcome and run.outcome.usage and run.outcome.usage.cached_tokens for run in runs)


def _caveats(
    runs: Sequence[AgentRun],
    options: Sequence[TunedOption],
    choice: TunedOption,
    prone: set[Policy],
    wanted: int,
) -> Iterator[Caveat]:
    """`options` begins with one agent, and `wanted` counts the candidates."""
    results = results_of(runs)
    if any(result.outcome.simulated for result in results):
        yield Caveat(
            "simulated", "The agent says that it is simulated. These figures describe no real model."
        )
    if not any(result.outcome.success for result in results) or choice.success.value < _TOO_WEAK:
        yield Caveat(
            "too_weak", "The agent almost never succeeds under any policy, so none can be told from another."
        )
    if wanted == 1:
        yield Caveat("too_short", "Runs are too short for a handoff to have room, so no threshold was tried.")
    elif not any(option.reached for option in options):
        yield Caveat("never_reached", "No run handed off, so nothing was learnt about handoffs.")
    if not options[0].episodes:
        yield Caveat(
            "extrapolated", "One agent was never run. Its figures are extrapolated, and give no verdict."
        )
    if faults := [run for run in runs if run.fault and not run.void]:
        yield Caveat(
            "faults",
            f"{len(faults):,} of {len(faults) + len(results):,} runs gave no outcome, and count as neither "
            f"success nor failure. The last time, {faults[-1].fault}.",
        )
    for option in options:
        if option.policy in prone:
            when = option.policy.compact_at_tokens or option.policy.chunk
            yield Caveat(
                "fault_prone",
                f"{f'The policy that hands off at {when:,}' if when else 'One agent'} gave no outcome in "
                f"{option.faults} of {option.faults + option.episodes} runs, far more than the rest, "
                "so it is not advised. If prompts overflowed the window, report that as a failure.",
            )
    if failed := sum(result.outcome.failed_notes for result in results):
        made = sum(result.outcome.handoffs for result in results)
        if failed > made / 10:
            yield Caveat(
                "failed_notes", f"{failed:,} notes failed and {made:,} were used, so handoffs came late."
            )
    if (cases := len({result.case for result in results})) < _FEW_CASES and len(results) > 4 * cases:
        yield Caveat(
            "few_cases", f"The runs repeat only {cases} cases. More cases would tell more than more runs."
        )
