from typing import Unpack

from handofftax.app.api.fit import FitOptions, fit
from handofftax.app.cli import output
from handofftax.app.cli.next_steps import on_study


def command(*files: str, **options: Unpack[FitOptions]) -> None:
    """Read your evaluation results and traces, and estimate what they support.

    Tables: CSV, TSV, JSON, JSON Lines, Parquet, xlsx. Traces: Inspect AI, OpenTelemetry, OpenInference,
    Langfuse, mini-swe-agent, lm-evaluation-harness, promptfoo, Claude Code, Codex CLI.

    Args:
        files: Tables, traces, or folders of them.
    """

    result = fit(files, **options)
    output.show(result)
    if result.study:
        output.show_commands([("Next", on_study("plan", result.study))])
