"""The sections of the page for a study that ran the paper's protocol, or tested its predictions."""

from collections.abc import Iterator

import msgspec

from handofftax.core.errors import CannotFinish
from handofftax.reporting.display import blocks_of
from handofftax.reporting.page.parts import Section
from handofftax.reproduction.predictions.results import PredictionResult
from handofftax.study.configuration import Configuration, load_configuration
from handofftax.study.store import Study


def paper_sections(study: Study, config: str) -> Iterator[Section]:
    tested = study.all(f"{config}/prediction").values()
    for each in msgspec.convert(list(tested), list[PredictionResult]):
        yield Section.of(f"prediction-{each.prediction}", f"Prediction {each.prediction}", each.blocks())
    if section := _protocol(study, load_configuration(study, config)):
        yield section


def _protocol(study: Study, configuration: Configuration) -> Section | None:
    """Return the section for the analysis that `measure --preset` ends with."""
    if configuration.aim is None or configuration.aim.preset is None:
        return None
    from handofftax.reproduction.presets import preset

    try:
        analysis = preset(configuration.settings.task, configuration.recipe.options).analyse(
            study, configuration.name
        )
    except CannotFinish:
        return None
    return Section(
        name="protocol",
        title="The paper's protocol",
        finding="This study ran the paper's own design. These are its tables, on this model.",
        blocks=blocks_of(analysis),
    )
