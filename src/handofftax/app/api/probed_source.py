"""A study's probes, added to what its calibration knows, or in place of it."""

from __future__ import annotations

from dataclasses import replace

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.inference.plan import Goal
from handofftax.inference.plan.joint import profile_of_probes
from handofftax.inference.probes import Probe
from handofftax.inference.profile import Profile
from handofftax.jobs.configuration import Configuration
from handofftax.jobs.probe.stored import stored_probes
from handofftax.jobs.study import Study


def with_probes(profile: Profile, study: Study, configuration: Configuration) -> Profile:
    probes, caveats = _under(profile.check, stored_probes(study, configuration.name))
    return replace(profile, probes=probes, caveats=(*profile.caveats, *caveats))


def from_probes_alone(study: Study, configuration: Configuration, check: str | None) -> tuple[Profile, Goal]:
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
