"""Reading a study's probes and its stored goal, which the routes for tasks and for records both do."""

from dataclasses import replace

from handofftax.advice.evidence import CurveEvidence, goal_for
from handofftax.advice.goal import Goal
from handofftax.advice.planning.joint import profile_of_probes
from handofftax.advice.probes import COMBINATIONS, Probe
from handofftax.advice.profile import Profile
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.measuring.probe.probing import stored_probes
from handofftax.options.declaring import Options
from handofftax.options.shared import ChoiceOptions, PlanOptions
from handofftax.study.configuration import Configuration
from handofftax.study.store import DEFAULT_CONFIG, Study

_KEPT = ("target", "margin", "job_tokens", "job_usd", "cache", "note_tokens")


def keep_goal(study: Study, config: str, options: Options) -> None:
    """Store what `advise` was asked to choose by. Later commands do too, unless they are told otherwise."""
    kind = f"{config}/advice"
    if isinstance(options, ChoiceOptions):
        goal = goal_for(Goal(depth=1), PlanOptions.of(options))
        study.put(kind, "goal", {name: getattr(goal, name) for name in _KEPT})
    elif kept := study.get(kind, "goal"):
        study.put(
            kind, "goal", kept | {"note_tokens": None}
        )  # What has just been measured is considered too.


def stored_curve(
    study: Study, configuration: Configuration, profile: Profile, goal: Goal, spent: Spent
) -> CurveEvidence:
    """Return the curve of one of the study's configurations, for the goal that the study keeps."""
    kept = study.get(f"{configuration.name}/advice", "goal") or {}
    # The budget may not have reached every length of note that was asked for.
    lengths = tuple(
        each.note_tokens for each in profile.handoffs if each.note_tokens in (kept.get("note_tokens") or ())
    )
    goal = replace(goal, **kept | {"note_tokens": lengths or None})
    if not configuration.simulated and study.never_cached(configuration.name):
        goal = replace(goal, cache=False)
    settings = configuration.settings
    named = "" if configuration.name == DEFAULT_CONFIG else f" ({configuration.name})"
    return CurveEvidence(
        profile=profile,
        goal=goal,
        spent=spent,
        label=f"{settings.model.name} on {settings.task}{named}",
        config=configuration.name,
        model=settings.model.name,
    )


def curve_of_probes(study: Study, configuration: Configuration, check: str | None) -> CurveEvidence:
    """Return the curve of a configuration that has no calibration.

    Its job is the one that the latest probe was for.
    """
    stored = stored_probes(study, configuration.name)
    if not stored:
        raise BadInput(f"The study in {study.folder} has no calibration yet. Run `measure` first.", "no_data")
    probes, caveats = probes_under(check or stored[-1].check, stored)
    if not probes:
        raise BadInput(caveats[0].message, "no_data")
    windows = (configuration.settings.model.window, configuration.info.window if configuration.info else None)
    profile = profile_of_probes(probes, min(filter(None, windows), default=None))
    simulated = {each for probe in probes for each in probe.warnings if each.code == "simulated"}
    last = probes[-1]
    goal = Goal(
        depth=last.depth, objective=last.objective, prices=configuration.prices, independent=last.independent
    )
    spent = next((probe.spent for probe in probes if probe.name == COMBINATIONS), Spent())
    return stored_curve(study, configuration, replace(profile, caveats=(*simulated, *caveats)), goal, spent)


def probes_under(check: str, probes: tuple[Probe, ...]) -> tuple[tuple[Probe, ...], list[Caveat]]:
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
