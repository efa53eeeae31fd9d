from typing import Annotated, Unpack

from handofftax.app.api.options import flag
from handofftax.app.api.tune_options import TuneOptions
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import show_advice


def command(
    *,
    command: Annotated[str, flag("Job", "Runs your agent once, without a shell.", "CMD")],
    cases: Annotated[str, flag("Job", "One case a line.", "FILE")],
    episodes: Annotated[int | None, flag("Job", "The most runs in all.", "N")] = None,
    policies: Annotated[str | None, flag("Designs", "Compare these policies, and no others.", "FILE")] = None,
    baseline: Annotated[
        str | None, flag("Designs", "Today's policy. By default, one agent.", "POLICY")
    ] = None,
    margin: Annotated[
        float | None, flag("Designs", "Seek the cheapest policy within so many points of the baseline.", "X")
    ] = None,
    **options: Unpack[TuneOptions],
) -> None:
    """Find the policy for your own agent, from whole runs under policies assigned at random.

    CMD gets HANDOFFTAX_CASE and HANDOFFTAX_POLICY in its environment. Its last line of output is
    {"success": true, "loads": [prompt tokens of each step], "handoffs": 2}, and may add score, cost_usd
    and usage. The same command again resumes; a larger limit adds to the study.
    """
    from handofftax.app.api.tune import tune
    from handofftax.jobs.results import DryRun

    options["progress"] = True
    result = tune(
        command, cases, episodes=episodes, policies=policies, baseline=baseline, margin=margin, **options
    )
    if isinstance(result, DryRun):
        output.show(result)
    else:
        show_advice(result, {})
