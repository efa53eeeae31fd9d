"""What a reader of either analysis must be told about the study behind it."""

from __future__ import annotations

from handofftax.experiments.configuration import Configuration
from handofftax.records import Caveat
from handofftax.study import Study


def study_caveats(study: Study, configuration: Configuration) -> list[Caveat]:
    caveats = []
    if configuration.simulated:
        name = configuration.settings.model.name
        caveats.append(
            Caveat("simulated", f"These results are simulated ({name}), and describe no real model.")
        )
    if overflows := study.oddities(configuration.name).get("window"):
        message = f"{overflows:,} calls did not fit the model's window. They are not part of any curve."
        caveats.append(Caveat("window", message))
    return caveats
