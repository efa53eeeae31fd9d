from pathlib import Path
from typing import Annotated, Unpack

from handofftax.app.api.options import flag
from handofftax.app.api.trial_options import TrialChoiceOptions
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import on_study


def command(
    study: Path,
    /,
    *,
    episodes: Annotated[int | None, flag("Job", "By default all that were set aside, or 50.", "N")] = None,
    early: Annotated[
        str | None, flag("Job", "Also judge the same runs at these smaller depths.", "N[,N]")
    ] = None,
    baseline: Annotated[
        str | None, flag("Designs", "A policy to beat. By default, one agent.", "FILE")
    ] = None,
    policy: Annotated[
        list[str] | None,
        flag("Designs", "Try this in place of the choice. May be repeated.", "FILE", repeated=True),
    ] = None,
    prediction: Annotated[
        int | None, flag("Job", "Test this prediction of the paper's, from 1 to 6.", "N")
    ] = None,
    against: Annotated[
        str | None, flag("Job", "The other model's configuration, for prediction 2.", "NAME")
    ] = None,
    **options: Unpack[TrialChoiceOptions],
) -> None:
    """Store the forecast, then run the choice against a baseline on episodes that calibration never saw.

    Args:
        study: The study's folder.
    """
    from handofftax.app.api.trial import trial
    from handofftax.jobs.results import TrialResult

    options["progress"] = True
    result = trial(
        study,
        baseline=baseline,
        policies=policy or (),
        episodes=episodes,
        early=early,
        prediction=prediction,
        against=against,
        **options,
    )
    output.show(result)
    if isinstance(result, TrialResult):
        output.show_commands([("Next", on_study("report", study, options.get("config")))])
