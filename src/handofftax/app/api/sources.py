"""What a study knows, ready for planning."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.inference import estimate as estimation
from handofftax.inference.observations import Observations
from handofftax.inference.plan import Goal
from handofftax.inference.plan.joint import profile_of_probes
from handofftax.inference.probes import Probe
from handofftax.inference.profile import Profile
from handofftax.jobs.calibrate.rounds import observe
from handofftax.jobs.configuration import Configuration, load_configuration, stored_configurations
from handofftax.jobs.fit import saved
from handofftax.jobs.fit.parts import combined, latest
from handofftax.jobs.notices import calibration_notices
from handofftax.jobs.probe import stored_probes
from handofftax.jobs.study import DEFAULT_CONFIG, Study


@dataclass(frozen=True, kw_only=True)
class Source:
    profile: Profile
    goal: Goal
    """What the study was last measured for."""
    spent: Spent
    label: str
    configuration: Configuration | None = None
    observations: Observations | None = None


def from_study(
    folder: str | Path, *, config: str | None = None, check: str | None = None, method: str | None = None
) -> Source:
    with Study.open(folder) as study:
        return read_source(study, config=config, check=check, method=method)


def read_source(
    study: Study, *, config: str | None = None, check: str | None = None, method: str | None = None
) -> Source:
    """The study's measurements, with whatever curve, workload or tax its fits put in their place.

    Naming a `config` asks for its measurements alone.
    """
    fits = [] if config else saved.saved_parts(study)
    measured = _measured(study, config, check, method) if not fits or stored_configurations(study) else None
    parts, folder = latest(fits), study.folder
    if measured and not (parts.curve or parts.runs or parts.tax is not None):
        return measured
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
        source = _measured(study, None, None, None) if stored_configurations(study) else None
    except (BadInput, CannotFinish):
        return None
    return (source.profile, source.goal) if source else None


def _measured(study: Study, config: str | None, check: str | None, method: str | None) -> Source:
    configuration = load_configuration(study, config)
    aim, settings = configuration.aim, configuration.settings
    named = "" if configuration.name == DEFAULT_CONFIG else f" ({configuration.name})"
    label = f"{settings.model.name} on {settings.task}{named}"
    if aim is None:
        probed, goal = _from_probes_alone(study, configuration, check)
        return Source(profile=probed, goal=goal, spent=Spent(), label=label, configuration=configuration)
    observations = observe(study, configuration, check or aim.check)
    profile = estimation.estimate(
        observations, method=cast("estimation.Method", method or aim.method), seed=configuration.recipe.seed
    )
    notices = calibration_notices(study, configuration, observations)
    host = configuration.base_urls[:1]
    return Source(
        profile=_with_probes(replace(profile, caveats=(*notices, *profile.caveats)), study, configuration),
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


def _with_probes(profile: Profile, study: Study, configuration: Configuration) -> Profile:
    probes, caveats = _under(profile.check, stored_probes(study, configuration.name))
    return replace(profile, probes=probes, caveats=(*profile.caveats, *caveats))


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
