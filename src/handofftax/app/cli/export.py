import sys
from pathlib import Path
from typing import Annotated, Unpack

from handofftax.app.api.options import flag
from handofftax.app.api.plan_options import PlanOptions
from handofftax.app.cli import output

_TARGETS = (
    "policy (the default), profile, calls; or code for python, langchain, langgraph, deepagents, "
    "openai-agents, pydantic-ai, inspect or anthropic."
)


def command(
    study: str,
    /,
    *,
    to: Annotated[str, flag("Job", _TARGETS, "WHAT")] = "policy",
    out: Annotated[Path | None, flag("Job", "Write here, not to standard output.")] = None,
    **options: Unpack[PlanOptions],
) -> None:
    """Write a study's policy, profile or calls, or code for a framework.

    Args:
        study: A study folder, or a profile file.
    """
    from handofftax.app.api.export import export
    from handofftax.app.report.blocks import cautions
    from handofftax.app.report.console import console, to_rich

    exported = export(study, to=to, out=out, **options)
    console(stderr=True).print(to_rich(cautions(exported.warnings)))
    if output.wants_json():
        output.show_json(exported.to_dict())
    elif exported.out is None:
        sys.stdout.write(exported.text)
    else:
        output.show_lines([f"Wrote {exported.out}"])
