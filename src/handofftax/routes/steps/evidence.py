"""What a study knows: a source to plan from, or for a tuned study the plan itself."""

from dataclasses import dataclass, replace
from typing import cast

from handofftax.advice.evidence import Advice, Source
from handofftax.advice.planning import Goal
from handofftax.advice.planning.joint import profile_of_probes
from handofftax.advice.probes import COMBINATIONS, Probe
from handofftax.advice.profile import Profile
from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.measuring.notices import calibration_notices
from handofftax.measuring.probe.probing import stored_probes
from handofftax.options.shared import PlanOptions
from handofftax.routes.agent import TunedPlan, tuned_plan
from handofftax.routes.steps import estimate as estimation
from handofftax.routes.steps.calibrate.rounds import observe
from handofftax.routes.tables import saved
from handofftax.routes.tables.parts import combined, latest
from handofftax.study.configuration import Configuration, has_measured_task, load_configuration
from handofftax.study.store import DEFAULT_CONFIG, Study

_KEPT = ("target", "margin", "job_tokens", "job_usd", "cache")


def read_source(
    study: Study, *, config: str | None = None, check: str | None = None, method: str | None = None
) -> Source:
    """The study's measurements, with whatever curve, workload or tax its fits put in their place.

    Naming a `config` asks for its measurements alone.
    """
    fits = [] if config else saved.saved_parts(study)
    measured = _measured(study, config, check, method) if not fits or has_measured_task(study) else None
    parts, folder = latest(fits), study.folder
    if measured and not (parts.curve or parts.runs or parts.tax is not None):
        return measured
    if not (measured or parts.curve) and parts.advice:
        raise BadInput(
            f"{folder} holds transcripts, which give no curve and no task to try. To measure success, run "
            f"your agent: handofftax tune --study {folder} --command CMD --cases FILE",
            "no_curve",
        )
    if not (measured or parts.curve):
        raise BadInput(
            f"{folder} has no curve to plan on. Add a table of one model's outcomes, one step each, at "
            f"several loads: handofftax fit TABLE --study {folder}",
            "no_curve",
        )
    if not (measured or parts.runs):
        raise BadInput(
            f"{folder} has a curve but no workload. Add traces, or state one: "
            f"handofftax fit --study {folder} --base-tokens 2000 --step-tokens 500 --depth 40",
            "no_workload",
        )
    profile, goal = combined(parts, (measured.profile, measured.goal) if measured else None)
    # With no configuration there is no trial: the forecast is no longer of the task that was measured.
    label = f"your data, with {measured.label}" if measured else "your data"
    return Source(profile=profile, goal=goal, spent=measured.spent if measured else Spent(), label=label)


def measured_in(study: Study) -> tuple[Profile, Goal] | None:
    """What a fit's parts are combined with. None where nothing has been measured that a plan could use."""
    try:
        source = _measured(study, None, None, None) if has_measured_task(study) else None
    except (BadInput, CannotFinish):
        return None
    return (source.profile, source.goal) if source else None


def keep_goal(study: Study, config: str, goal: Goal) -> None:
    """What `advise` was asked to choose by. Later commands do too, unless they are told otherwise."""
    study.put(f"{config}/advice", "goal", {name: getattr(goal, name) for name in _KEPT})


def _measured(study: Study, config: str | None, check: str | None, method: str | None) -> Source:
    configuration = load_configuration(study, config)
    source = _estimated(study, configuration, check, method)
    kept = study.get(f"{configuration.name}/advice", "goal") or {}
    return replace(source, goal=replace(source.goal, **kept))


def _estimated(study: Study, configuration: Configuration, check: str | None, method: str | None) -> Source:
    aim, settings = configuration.aim, configuration.settings
    named = "" if configuration.name == DEFAULT_CONFIG else f" ({configuration.name})"
    label = f"{settings.model.name} on {settings.task}{named}"
    if aim is None:
        probed, goal = _from_probes_alone(study, configuration, check)
        spent = next((probe.spent for probe in probed.probes if probe.name == COMBINATIONS), Spent())
        return Source(profile=probed, goal=goal, spent=spent, label=label, configuration=configuration)
    observations = observe(study, configuration, check or aim.check)
    profile = estimation.estimate(
        observations, method=cast("estimation.Method", method or aim.method), seed=configuration.recipe.seed
    )
    notices = calibration_notices(study, configuration, observations)
    probes, left_out = _under(profile.check, stored_probes(study, configuration.name))
    host = configuration.base_urls[:1]
    return Source(
        profile=replace(profile, probes=probes, caveats=(*notices, *profile.caveats, *left_out)),
        goal=Goal(
            depth=aim.depth,
            objective=aim.objective,
            chunks=aim.chunks,
            window=None if profile.window else prices.listed_window(settings.model.name, *host),
            prices=configuration.prices,
            note_prices=prices.lookup(aim.template.note_model, *host) if aim.template.note_model else None,
            template=aim.template,
            independent=aim.independent,
        ),
        spent=study.spent(configuration.name),
        label=label,
        configuration=configuration,
        observations=observations,
    )


def _from_probes_alone(study: Study, configuration: Configuration, check: str | None) -> tuple[Profile, Goal]:
    """The job is the one that the latest probe was for."""
    stored = stored_probes(study, configuration.name)
    if not stored:
        raise BadInput(f"The study in {study.folder} has no calibration yet. Run `measure` first.", "no_data")
    probes, caveats = _under(check or stored[-1].check, stored)
    if not probes:
        raise BadInput(caveats[0].message, "no_data")
    windows = (configuration.settings.model.window, configuration.info.window if configuration.info else None)
    profile = profile_of_probes(probes, min(filter(None, windows), default=None))
    simulated = {each for probe in probes for each in probe.warnings if each.code == "simulated"}
    last = probes[-1]
    goal = Goal(
        depth=last.depth, objective=last.objective, prices=configuration.prices, independent=last.independent
    )
    return replace(profile, caveats=(*simulated, *caveats)), goal


def _under(check: str, probes: tuple[Probe, ...]) -> tuple[tuple[Probe, ...], list[Caveat]]:
    caveats = [
        Caveat(
            "probe_check",
            f"The {probe.name} probe was graded under the check '{probe.check}', so it is left out. Run it "
            f"again with --check {check}: its stored replies are regraded, and none is bought twice.",
        )
        for probe in probes
        if probe.check != check
    ]
    return tuple(probe for probe in probes if probe.check == check), caveats


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TunedAdvice(TunedPlan, Advice):
    """The `Advice` for a user's own agent, from `tune`, or from `plan` on its study.

    Attributes:
        baseline: The option for today's policy. `cheaper` is set against it.
        against_baseline: The choice's `gain` over it, its `saving`, and the `most_lost` that their `pairs` of
            runs allow with 95% probability.
        margin: The points that the choice was allowed to lose, if it was sought by cost.
        contender: In the same keys, a cheaper policy that is not yet shown to be within the margin.
        runs_needed: The runs in all that would show it four times in five, if it is as good.
        score_range: Its `low` and `high`, where the choice goes by score. Gains are then in score, each
            option has an `expected_score`, and its `success` is null unless the agent reports that too.
        agent: The coding agent that was run, if it was named or its transcripts tell.
        extra_steps: The steps that one handoff adds to a run.
        detectable: The difference from the baseline that these runs would detect four times in five.
        episodes: The runs that it rests on.
        cases: The different cases among them.
    """

    __repr__ = Advice.__repr__


def advice_of(study: Study, options: PlanOptions) -> TunedAdvice:
    """`options` are those of `plan`, of which few apply."""
    options.refuse(
        [name for name in options.given if name not in ("objective", "margin")],
        "A study made by `tune` is of one agent's own job, so it takes no {}. "
        "For a what-if, export it --to profile and plan from that.",
    )
    return TunedAdvice(
        **vars(tuned_plan(study, objective=options.objective, margin=options.margin)), study=study.folder
    )
