"""`measure --preset paper`: a calibration on the paper's own design."""

from handofftax.measuring.results import Measurement
from handofftax.measuring.setup import task_options
from handofftax.options.declaring import Options
from handofftax.reproduction import presets
from handofftax.routes.steps.measure import calibrate_task
from handofftax.routes.steps.options import MeasureOptions
from handofftax.study.dry_run import DryRun


def measure_preset(given: Options) -> Measurement | DryRun:
    options = given.narrowed(MeasureOptions, "the paper's protocol")
    options.refuse(("probe", "problems", "samples", "levels"), "{} does not apply to the paper's protocol.")
    task = options.task or "ledger"
    protocol = presets.preset(str(task), task_options(options), options.episodes)
    defaults = {"method": "paper", "depth": protocol.depth, "note_tokens": protocol.note_tokens}
    unstated = {
        name: value for name, value in (defaults | protocol.options).items() if name not in options.given
    }
    return calibrate_task(
        options.changed(**unstated, task=task, set=protocol.task_options), "paper", protocol
    )
