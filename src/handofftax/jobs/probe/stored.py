"""Probes as documents in a study."""

import msgspec

from handofftax.core.errors import BadInput
from handofftax.inference.probes import PROBE_VERSION, Probe, Setting
from handofftax.jobs.study import Study


def probe_key(name: str, ensemble: tuple[str, ...]) -> str:
    """An ensemble's probe stands beside that of its first model alone."""
    return " ".join((name, *ensemble))


def store_probe(study: Study, config: str, probe: Probe) -> None:
    study.put(f"{config}/probe", probe_key(probe.name, probe.ensemble), probe)


def stored_probes(study: Study, config: str) -> tuple[Probe, ...]:
    bodies = study.all(f"{config}/probe").values()
    if any(body["version"] > PROBE_VERSION for body in bodies):
        raise BadInput(f"The probes in {study.folder} need a newer handofftax.", "newer_format")
    return tuple(msgspec.convert(body, Probe) for body in bodies)


def store_setting(study: Study, config: str, setting: Setting) -> None:
    """Kept before the first call, so that a probe resumes, and the next one compares, on the same steps."""
    study.put(f"{config}/probing", "setting", setting)


def stored_setting(study: Study, config: str) -> Setting | None:
    body = study.get(f"{config}/probing", "setting")
    return None if body is None else msgspec.convert(body, Setting)
