"""The commands. Each imports its function only when it runs, so that help comes at once."""

import inspect
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any

from cyclopts import Group, Parameter

from handofftax.api.options import ExportOptions, PaperOptions, PlanCall, ReportOptions, options_for
from handofftax.api.public import parameter
from handofftax.cli import output
from handofftax.core.errors import CannotFinish
from handofftax.measuring.run.options import RunOptions
from handofftax.options.declaring import GROUPS, Flag, Options
from handofftax.options.shared import TaskTrialOptions
from handofftax.routes import routes_of

GATE_FAILED = 3
Status = int | None
"""The exit status. None is 0."""

_INPUT, _MAIN = "Input", "Main options"


def _group_name(command: str, kind: type[Options], name: str, flag: Flag) -> str:
    """Return a flag's heading in the help.

    One that only some routes take is listed under what the user must have.
    """
    routes = routes_of(command)
    takers = [route.subject for route in routes if name in route.options[command].model_fields]
    if flag.positional and not flag.name:
        return _INPUT
    if name in kind.main:
        return _MAIN
    return f"For {' or '.join(takers)}" if len(takers) < len(routes) else flag.group


def _parameter(kind: type[Options], name: str, flag: Flag, group: Group) -> inspect.Parameter:
    made = parameter(kind, name, by_place=flag.positional and not flag.name)
    hints: Any = (
        flag.hint if made.default is made.empty else flag.hint | None,
        Parameter(name=flag.name, help=flag.help, group=group, metavar=flag.metavar),
    )
    return made.replace(
        annotation=Annotated[hints],
        default=made.empty if made.default is made.empty else None,
        kind=made.POSITIONAL_ONLY if made.kind == made.POSITIONAL_OR_KEYWORD else made.kind,
    )


def _command(function: Callable[[Any], Status]) -> Callable[..., Status]:
    """Give a function of parsed options the signature from which cyclopts makes its flags."""
    kind = options_for(command_name := function.__name__)
    flags = kind.flags()

    def command(*arguments: object, **keywords: object) -> Status:
        shown = {"progress": True} if "progress" in flags else {}
        return function(kind.parse(*arguments, **keywords, **shown))

    placed = [name for name, flag in flags.items() if flag.positional]
    names = [
        name
        for name in dict.fromkeys([*placed, *kind.main, *flags])
        if name in flags and flags[name].name != ""
    ]
    titles = {name: _group_name(command_name, kind, name, flags[name]) for name in names}
    order = dict.fromkeys([_INPUT, _MAIN, *sorted(set(titles.values()) - {_INPUT, _MAIN, *GROUPS}), *GROUPS])
    groups = {title: Group(title, sort_key=number) for number, title in enumerate(order)}
    parameters = [_parameter(kind, name, flags[name], groups[titles[name]]) for name in names]
    command.__annotations__ = {each.name: each.annotation for each in parameters}
    command.__doc__ = function.__doc__
    vars(command)["__signature__"] = inspect.Signature(parameters)
    return command


@_command
def advise(options: Options) -> None:
    """Measure, plan and report. With no arguments, the quick task on the embedded model.

    Given a coding agent's transcripts, it finds the threshold with the lowest bill, and needs no model.
    With a --model it also replays them, to see what a handoff changes. Given a task, it says whether to hand
    off, and when. Given a file of records and a --target, it finds the cheapest way to reach that.
    """
    from handofftax.api.advise import advise_with

    output.show(result := advise_with(options))
    if page := getattr(result, "report", None):
        output.show_line(f"The report: {page}")


@_command
def measure(options: Options) -> None:
    """Calibrate a model on a task. The same command again resumes; a larger --budget adds to the study."""
    from handofftax.api.advise import measure_with
    from handofftax.measuring.next_steps import on_study
    from handofftax.study.dry_run import DryRun

    output.show(result := measure_with(options))
    if not isinstance(result, DryRun):
        then = "report" if "preset" in options.given else "plan"
        output.show_commands([("Next", on_study(then, result.study, result.config))])


@_command
def plan(options: PlanCall) -> None:
    """Forecast every design and choose one, with no model call."""
    from handofftax.api.plan import plan_with

    output.show(plan_with(options))


@_command
def trial(options: Options) -> int:
    """Store the forecast, then run the choice against a baseline on episodes that calibration never saw."""
    from handofftax.advice.trial_results import TrialResult
    from handofftax.api.trial import trial_with
    from handofftax.measuring.next_steps import on_study

    output.show(result := trial_with(options))
    if isinstance(result, TrialResult):
        own = TaskTrialOptions.of(options)
        output.show_commands([("Next", on_study("report", own.study, own.config))])
        if result.gate and not result.gate.passed:
            return GATE_FAILED if result.gate.conclusive else CannotFinish.exit_status
    return 0


@_command
def run(options: RunOptions) -> None:
    """Run a task, or answer a file of records, under a policy. The same command again resumes.

    With the --study that measured their like, records are asked of its model, under its instructions.
    """
    from handofftax.api.run import run_with

    output.show(run_with(options))


@_command
def fit(options: Options) -> None:
    """Read your evaluation results and traces, and estimate what they support.

    Tables: CSV, TSV, JSON, JSON Lines, Parquet, xlsx. Traces: Inspect AI, OpenTelemetry, OpenInference,
    Langfuse, mini-swe-agent, lm-evaluation-harness, promptfoo, Claude Code, Codex CLI.
    """
    from handofftax.api.fit import fit_with

    output.show(fit_with(options))


@_command
def tune(options: Options) -> None:
    """Find the policy for your own agent, from whole runs under policies assigned at random.

    CMD gets HANDOFFTAX_CASE and HANDOFFTAX_POLICY in its environment. Its last line of output is
    {"success": true, "loads": [prompt tokens of each step], "handoffs": 2}, and may add score, cost_usd
    and usage; or {"success": true, "transcript": PATH}. The same command again resumes; a larger limit adds
    to the study.
    """
    from handofftax.api.advise import tune_with

    output.show(tune_with(options))


@_command
def report(options: ReportOptions) -> None:
    """Write a study's report, as one HTML file that opens offline. Several share one page."""
    from handofftax.api.report import report_with

    output.show(report_with(options))


@_command
def export(options: ExportOptions) -> None:
    """Write a study's policy, profile or calls, code for a framework, or a coding agent's setting."""
    from handofftax.api.export import export_with
    from handofftax.core.blocks import Aside, cautions
    from handofftax.reporting.console import console, to_rich

    exported = export_with(options)
    said = [Aside(exported.purpose)] if exported.purpose else []
    console(stderr=True).print(to_rich([*said, *cautions(exported.warnings)]))
    if output.wants_json():
        output.show_json(exported.to_dict())
    elif exported.out is None:
        sys.stdout.write(exported.text)
    else:
        output.show_line(f"Wrote {exported.out}")


@_command
def paper(options: PaperOptions) -> None:
    """Recompute the paper's numbers beside the printed ones, and redraw Figures 2 to 6."""
    from handofftax.api.paper import paper_with

    by_default = not (options.no_figures or options.out)
    can_draw = find_spec("matplotlib") is not None
    output.show(paper_with(options.changed(out="paper-figures") if by_default and can_draw else options))
    if by_default and not can_draw:
        output.show_commands([("For the figures, in a clone of handofftax", "pip install '.[figures]'")])
