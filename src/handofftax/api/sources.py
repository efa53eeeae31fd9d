"""What a study knows, ready for planning."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path

from handofftax import estimation, prices
from handofftax.errors import BadInput
from handofftax.experiments.calibration import observe
from handofftax.experiments.configuration import Configuration, load_configuration
from handofftax.experiments.notices import calibration_notices
from handofftax.observations import Observations
from handofftax.planning import Goal
from handofftax.profile import Profile
from handofftax.records import Spent
from handofftax.study import DEFAULT_CONFIG, Study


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
    configuration = load_configuration(study, config)
    aim, settings = configuration.aim, configuration.settings
    if aim is None:
        raise BadInput(f"The study in {study.folder} has no calibration yet. Run `measure` first.", "no_data")
    observations = observe(study, configuration, check or aim.check)
    profile = estimation.estimate(observations, method=method or aim.method, seed=configuration.recipe.seed)
    notices = calibration_notices(study, configuration, observations)
    host = configuration.base_urls[:1]
    named = "" if configuration.name == DEFAULT_CONFIG else f" ({configuration.name})"
    return Source(
        profile=replace(profile, caveats=(*notices, *profile.caveats)),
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
        label=f"{settings.model.name} on {settings.task}{named}",
        configuration=configuration,
        observations=observations,
    )
