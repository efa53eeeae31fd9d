"""The options of the commands that work alike on every route, and the way to any command's options."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

from handofftax.core.errors import require
from handofftax.core.policy import Policy
from handofftax.measuring.run.options import RunOptions
from handofftax.options import kinds
from handofftax.options.declaring import JOB, MODEL, Flag, Options
from handofftax.options.shared import PlanOptions
from handofftax.routes import options_of


def _as_source(name: str, value: object) -> Any:
    from handofftax.advice.profile import Profile

    return kinds.instance_of(kinds.FILE | Mapping | Profile, "a study folder, a profile file or a dict")(
        name, value
    )


def _as_source_or_policy(name: str, value: object) -> Any:
    return value if isinstance(value, Policy) else _as_source(name, value)


def _as_folders(name: str, value: object) -> tuple[Path, ...]:
    folders: tuple[Path, ...] = kinds.each(kinds.as_path)(name, value)
    require(bool(folders), name, "a study's folder, or several", value)
    return folders


def _as_export_target(name: str, value: object) -> str:
    from handofftax.integrations.settings import AGENTS
    from handofftax.integrations.snippets import FRAMEWORKS

    targets, to = ("policy", "profile", "calls", *FRAMEWORKS, *AGENTS), str(value).lower().replace("_", "-")
    require(to in targets, name, f"one of {', '.join(targets)}", value)
    return to


class PlanCall(PlanOptions):
    main = ("depth", "objective", "target", "prices")
    source: Annotated[Any, Flag(_as_source, JOB, "A study, or a profile.", positional=True)]
    more: Annotated[
        tuple[Any, ...],
        Flag(
            kinds.each(_as_source),
            JOB,
            "Others, to set side by side. NAME=FOLDER gives one a name.",
            positional=True,
        ),
    ] = ()


class ReportOptions(PlanOptions):
    main = ("out", "figures", "depth")
    study: Annotated[tuple[Path, ...], Flag(_as_folders, JOB, "The study's folder.", positional=True)]
    more: Annotated[
        tuple[Path, ...],
        Flag(
            kinds.each(kinds.as_path),
            JOB,
            "Others, for one page. NAME=FOLDER gives one a name.",
            positional=True,
        ),
    ] = ()
    out: Annotated[Path | None, kinds.place(JOB, "The file to write. By default, in the study.", "FILE")] = (
        None
    )
    figures: Annotated[
        Path | None, kinds.place(JOB, "Also write each chart here, as SVG and PNG.", "DIR")
    ] = None
    examples: Annotated[
        int | None, kinds.size(JOB, "Failed steps and notes to quote; by default 3 of each.", "N", least=0)
    ] = None


class ExportOptions(PlanOptions):
    main = ("to", "out")
    study: Annotated[Any, Flag(_as_source_or_policy, JOB, "A study, a profile or a policy.", positional=True)]
    to: Annotated[
        str,
        Flag(
            _as_export_target,
            JOB,
            "policy (the default), profile, calls; or code for python, langchain, langgraph, deepagents, "
            "openai-agents, pydantic-ai, inspect or anthropic; or the setting of claude-code, codex, "
            "opencode, gemini-cli, goose, pi, openhands or openai.",
            "WHAT",
        ),
    ] = "policy"
    out: Annotated[Path | None, kinds.place(JOB, "Write here, not to standard output.", "FILE")] = None
    model: Annotated[
        str | None, kinds.text(MODEL, "The agent's model, for its window and for opencode's limits.", "MODEL")
    ] = None


class PaperOptions(Options):
    main = ("out", "no_figures")
    out: Annotated[
        Path | None,
        kinds.place(JOB, "The folder for the figures. The command's default is ./paper-figures.", "DIR"),
    ] = None
    no_figures: Annotated[bool, kinds.switch(JOB, "Only the numbers.")] = False


_OWN: dict[str, type[Options]] = {
    "plan": PlanCall,
    "report": ReportOptions,
    "export": ExportOptions,
    "run": RunOptions,
    "paper": PaperOptions,
}


def options_for(command: str) -> type[Options]:
    """Return a command's own options, or else those of the routes that serve it."""
    return _OWN.get(command) or options_of(command)
