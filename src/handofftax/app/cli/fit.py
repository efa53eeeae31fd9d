from typing import Unpack

from handofftax.app.api.fit import FitOptions, fit
from handofftax.app.cli import output


def command(*files: str, **options: Unpack[FitOptions]) -> None:
    """Read your evaluation results and traces, and estimate what they support.

    Tables: CSV, TSV, JSON, JSON Lines, Parquet, xlsx. Traces: Inspect AI, OpenTelemetry, OpenInference,
    Langfuse, mini-swe-agent, lm-evaluation-harness, promptfoo, Claude Code, Codex CLI.

    Args:
        files: Tables, traces, or folders of them.
    """
    from pathlib import Path

    from handofftax.app.cli.next_steps import on_study
    from handofftax.app.report.fit_text import render

    result = fit(files, **options)
    output.show(result, render)
    if result.study:
        output.show_commands([("Next", on_study("plan", Path(result.study), None))])
