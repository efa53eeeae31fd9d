"""What a study knows, ready for planning."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import cast

from handofftax.app.api.probed_source import from_probes_alone, with_probes
from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.inference import estimate as estimation
from handofftax.inference.observations import Observations
from handofftax.inference.plan import Goal
from handofftax.inference.profile import Profile
from handofftax.jobs.calibrate.rounds import observe
from handofftax.jobs.configuration import Configuration, load_configuration, stored_configurations
from handofftax.jobs.fit import saved
from handofftax.jobs.notices import calibration_notices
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
    if config or not saved.summaries(study):
        return _measured(study, config, check, method)
    measured = _measured(study, None, check, method) if stored_configurations(study) else None
    combined = saved.from_fits(study, measured.profile if measured else None)
    if combined is None:
        assert measured is not None
        return measured
    goal = measured.goal if measured else Goal(depth=1)
    if combined.depth:
        goal = Goal(depth=combined.depth, prices=combined.prices or goal.prices, template=goal.template)
    # With no configuration there is no trial: the forecast is no longer of the task that was measured.
    label = f"your data, with {measured.label}" if measured else "your data"
    return Source(
        profile=combined.profile, goal=goal, spent=measured.spent if measured else Spent(), label=label
    )


def _measured(study: Study, config: str | None, check: str | None, method: str | None) -> Source:
    configuration = load_configuration(study, config)
    aim, settings = configuration.aim, configuration.settings
    named = "" if configuration.name == DEFAULT_CONFIG else f" ({configuration.name})"
    label = f"{settings.model.name} on {settings.task}{named}"
    if aim is None:
        probed, goal = from_probes_alone(study, configuration, check)
        return Source(profile=probed, goal=goal, spent=Spent(), label=label, configuration=configuration)
    observations = observe(study, configuration, check or aim.check)
    profile = estimation.estimate(
        observations, method=cast("estimation.Method", method or aim.method), seed=configuration.recipe.seed
    )
    notices = calibration_notices(study, configuration, observations)
    host = configuration.base_urls[:1]
    return Source(
        profile=with_probes(replace(profile, caveats=(*notices, *profile.caveats)), study, configuration),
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
