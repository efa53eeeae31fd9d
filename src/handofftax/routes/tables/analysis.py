"""A dataset into a `FitResult`, and into the parts that it can lend to a plan."""

from msgspec import structs

from handofftax.advice.workload import Workload
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.policy import DEFAULT_NOTE_TOKENS
from handofftax.data.readers.dataset import Dataset
from handofftax.routes.tables.arms import add_arms, with_files_as_arms
from handofftax.routes.tables.outcomes import add_outcomes
from handofftax.routes.tables.results import FitResult
from handofftax.routes.tables.saved import FitParts
from handofftax.routes.tables.workload import add_workload

_ABOUT_THE_CURVE = ("observational", "not_monotone", "no_curve", "pooled")


def analyse(
    data: Dataset | None,
    stated: FitParts,
    workload: Workload | None,
    *,
    bins: int | None = None,
    baseline: str | None = None,
) -> tuple[FitResult, FitParts]:
    fit = FitResult(note_tokens=DEFAULT_NOTE_TOKENS if stated.note_tokens is None else stated.note_tokens)
    parts = structs.replace(stated)
    if data is None:
        return fit, parts
    fit.files = [
        {"name": name, "format": kind, "columns": data.columns.get(name, {})}
        for name, kind in data.formats.items()
    ]
    for columns in data.columns.values():
        fit.columns = columns | fit.columns
    fit.left_out, fit.warnings = dict(data.left_out), list(data.warnings)
    if trials := data.trials:
        if data.may_compare_files:
            trials = with_files_as_arms(trials, fit.warnings)
        of_steps = add_outcomes(fit, trials, bins, stated.seed)
        add_arms(fit, trials, baseline)
        one_model = len(trials.labels["model"].values) == 1
        if one_model and of_steps and data.guessed_load:
            raise BadInput(
                f"The column {data.guessed_load} may hold the size of the prompt or that of the reply, and "
                f"the curve depends on which. If it is the prompt's, give --load {data.guessed_load}. If it "
                "is not, give --load none.",
                "ambiguous",
            )
        if one_model and of_steps:
            parts.curve = fit.curve
            parts.caveats = [warning for warning in fit.warnings if warning.code in _ABOUT_THE_CURVE]
    else:
        message = (
            "These traces hold no outcomes, so they show cost and not success. Add outcomes with --score."
        )
        fit.warnings.append(Caveat("no_outcomes", message))
    if workload:
        if stated.runs:
            raise BadInput(
                "The traces give the workload: leave out --base-tokens, --step-tokens and --depth."
            )
        add_workload(fit, workload)
        parts.traced = True
        parts.same_task |= bool(parts.curve) and data.outcomes_of_runs
    fit.warnings = list(dict.fromkeys([*fit.warnings, *data.warnings_of_reading()]))
    return fit, parts
