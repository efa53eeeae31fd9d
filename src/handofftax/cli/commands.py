"""The commands. Each imports its function only when it runs, so that help comes at once."""

import inspect
import sys
from collections.abc import Callable
from importlib.util import find_spec
from typing import Annotated, Any

from cyclopts import Group, Parameter

from handofftax.cli import output
from handofftax.core.errors import BadInput, CannotFinish
from handofftax.measuring.next_steps import on_study, show_advice
from handofftax.options import shared as declared
from handofftax.options.declaring import Arg, Parsed, parameter, switch
from handofftax.options.shared import ChoiceOptions, PlanOptions

GATE_FAILED = 3
Status = int | None
"""The exit status. None is 0."""

_MAIN = "Main options"
_GROUPS = {name: Group(name, sort_key=n) for n, name in enumerate(("Input", _MAIN, *declared.GROUPS))}


def _flag(option: Arg[Any, Any], is_main: bool) -> inspect.Parameter:
    by_place = option.positional and not option.flag
    group = _GROUPS["Input" if by_place else _MAIN if is_main else option.group]
    made = parameter(option, by_place)
    hints: Any = (
        option.hint if made.default is made.empty else option.hint | None,
        Parameter(name=option.flag, help=option.help, group=group, metavar=option.metavar),
    )
    return made.replace(
        annotation=Annotated[hints],
        default=made.empty if made.default is made.empty else None,
        kind=made.POSITIONAL_ONLY if made.kind == made.POSITIONAL_OR_KEYWORD else made.kind,
    )


def _command(kind: type[Parsed]) -> Callable[[Callable[[Parsed], Status]], Callable[..., Status]]:
    """Give a function of parsed options the signature from which cyclopts makes its flags."""

    def decorate(function: Callable[[Parsed], Status]) -> Callable[..., Status]:
        def command(*arguments: object, **keywords: object) -> Status:
            shown = {"progress": True} if "progress" in kind.declared else {}
            return function(kind(*arguments, **keywords, **shown))

        placed = [name for name, option in kind.declared.items() if option.positional]
        ordered = [kind.declared[name] for name in dict.fromkeys([*placed, *kind.main, *kind.declared])]
        parameters = [_flag(option, option.name in kind.main) for option in ordered if option.flag != ""]
        command.__annotations__ = {each.name: each.annotation for each in parameters}
        command.__doc__ = function.__doc__
        vars(command)["__signature__"] = inspect.Signature(parameters)
        return command

    return decorate


@_command(declared.AdviseOptions)
def advise(options: declared.AdviseOptions) -> None:
    """Measure, plan and report. With no arguments, the quick task on the embedded model.

    Given a coding agent's transcripts, it finds the threshold with the lowest bill, and needs no model.
    With a --model it also replays them, to see what a handoff changes. Given a task, it says whether to hand
    off, and when. Given a file of records and a --target, it finds the cheapest way to reach that.
    """
    from handofftax.api.advise import advise_with

    # The study remembers the other options, so the next commands need not repeat them.
    show_advice(advise_with(options), PlanOptions.of(options, ChoiceOptions.declared))


@_command(declared.MeasureOptions)
def measure(options: declared.MeasureOptions) -> None:
    """Calibrate a model on a task. The same command again resumes; a larger --budget adds to the study."""
    from handofftax.measuring.results import DryRun
    from handofftax.routes.steps.measure import measure_with

    output.show(result := measure_with(options))
    if not isinstance(result, DryRun):
        then = "report" if options.preset else "plan"
        output.show_commands([("Next", on_study(then, result.study, result.config))])


@_command(declared.PlanCall)
def plan(options: declared.PlanCall) -> None:
    """Forecast every design and choose one, with no model call."""
    from handofftax.api.plan import plan_with

    show_advice(plan_with(options), PlanOptions.of(options))


@_command(declared.TrialOptions)
def trial(options: declared.TrialOptions) -> int:
    """Store the forecast, then run the choice against a baseline on episodes that calibration never saw."""
    from handofftax.api.trial import trial_with
    from handofftax.measuring.results import TrialResult

    output.show(result := trial_with(options))
    if isinstance(result, TrialResult):
        output.show_commands([("Next", on_study("report", options.study, options.config))])
        if result.gate and not result.gate.passed:
            return GATE_FAILED if result.gate.conclusive else CannotFinish.exit_status
    return 0


@_command(declared.RunOptions)
def run(options: declared.RunOptions) -> None:
    """Run a task, or answer a file of records, under a policy. The same command again resumes.

    With the --study that measured their like, records are asked of its model, under its instructions.
    """
    from handofftax.api.run import run_with

    output.show(run_with(options))


@_command(declared.FitOptions)
def fit(options: declared.FitOptions) -> None:
    """Read your evaluation results and traces, and estimate what they support.

    Tables: CSV, TSV, JSON, JSON Lines, Parquet, xlsx. Traces: Inspect AI, OpenTelemetry, OpenInference,
    Langfuse, mini-swe-agent, lm-evaluation-harness, promptfoo, Claude Code, Codex CLI.
    """
    from handofftax.api.fit import fit_with

    output.show(result := fit_with(options))
    if result.study and result.curve and not result.guidance:
        output.show_commands(
            [("To plan, add runs", on_study("fit", "TRACES", None, "--study", result.study))]
        )
    elif result.study:
        output.show_commands([("Next", on_study("plan", result.study))])


@_command(declared.TuneOptions)
def tune(options: declared.TuneOptions) -> None:
    """Find the policy for your own agent, from whole runs under policies assigned at random.

    CMD gets HANDOFFTAX_CASE and HANDOFFTAX_POLICY in its environment. Its last line of output is
    {"success": true, "loads": [prompt tokens of each step], "handoffs": 2}, and may add score, cost_usd
    and usage; or {"success": true, "transcript": PATH}. The same command again resumes; a larger limit adds
    to the study.
    """
    from handofftax.routes.agent.measure import tune_with

    show_advice(tune_with(options), PlanOptions())


@_command(declared.ReportOptions)
def report(options: declared.ReportOptions) -> None:
    """Write a study's report, as one HTML file that opens offline. Several share one page."""
    from handofftax.api.report import report_with

    output.show(report_with(options))


@_command(declared.ExportOptions)
def export(options: declared.ExportOptions) -> None:
    """Write a study's policy, profile or calls, code for a framework, or a coding agent's setting."""
    from handofftax.api.export import export_with
    from handofftax.report.blocks import cautions
    from handofftax.report.console import console, to_rich

    exported = export_with(options)
    console(stderr=True).print(to_rich(cautions(exported.warnings)))
    if output.wants_json():
        output.show_json(exported.to_dict())
    elif exported.out is None:
        sys.stdout.write(exported.text)
    else:
        output.show_line(f"Wrote {exported.out}")


class _PaperFlags(declared.PaperOptions):
    main = ("out", "no_figures")
    no_figures = switch(declared.JOB, "Only the numbers.")


@_command(_PaperFlags)
def paper(options: _PaperFlags) -> None:
    """Recompute the paper's numbers beside the printed ones, and redraw Figures 2 to 6."""
    from handofftax.api.paper import paper_with

    if options.no_figures and options.out:
        raise BadInput("Give --out or --no-figures, not both.")
    by_default = not (options.no_figures or options.out)
    can_draw = find_spec("matplotlib") is not None
    output.show(paper_with(options.changed(out="paper-figures") if by_default and can_draw else options))
    if by_default and not can_draw:
        output.show_commands([("For the figures, in a clone of handofftax", "pip install '.[figures]'")])
