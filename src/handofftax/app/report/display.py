"""A result into its blocks, and those into what a terminal, `print` or a notebook takes."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from handofftax.app.report.blocks import Block, spaced
from handofftax.app.report.console import to_rich, to_text
from handofftax.app.report.notebook import to_html
from handofftax.app.report.words import fit, jobs, plan, tuned
from handofftax.core.display import Displayable, Medium

# By the name of the class, so that showing one result imports no other job.
_WORDS: dict[str, Callable[[Any], Iterable[Block]]] = {
    "Plan": plan.blocks,
    "PlanRanking": plan.ranking_blocks,
    "TunedPlan": tuned.blocks,
    "FitResult": fit.blocks,
    "TrialResult": jobs.trial_blocks,
    "RunResult": jobs.run_blocks,
    "DryRun": jobs.dry_run_blocks,
    "Measurement": lambda result: spaced(
        blocks_of(result.analysis) if result.analysis else (), jobs.measurement_blocks(result)
    ),
}
_RENDERERS = {"terminal": to_rich, "text": to_text, "html": to_html}


def blocks_of(result: Any) -> list[Block]:
    """The lower rooms' results have their words here. One that `app` defines has its own `blocks`."""
    known = (_WORDS[kind.__name__] for kind in type(result).__mro__ if kind.__name__ in _WORDS)
    return list(words(result) if (words := next(known, None)) else result.blocks())


def render(result: Displayable, medium: Medium) -> object:
    return _RENDERERS[medium](blocks_of(result))
