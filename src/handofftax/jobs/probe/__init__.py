"""Probes: steps of the task asked again, in ways that calibration does not try."""

from handofftax.jobs.probe.probe import Design, dry_run, run_probe
from handofftax.jobs.probe.setting import own_policy, usual_setting
from handofftax.jobs.probe.stored import stored_probes, stored_setting

__all__ = [
    "Design",
    "dry_run",
    "own_policy",
    "run_probe",
    "stored_probes",
    "stored_setting",
    "usual_setting",
]
