"""How `trial --prediction` ends in the terminal."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Group

from handofftax.app.report.console import spending, table, text, warning_lines
from handofftax.app.report.page.parts import Section
from handofftax.app.report.page.trials import retold
from handofftax.app.report.plan_words import points

if TYPE_CHECKING:
    from handofftax.app.paper.predictions import PredictionResult


def render(result: PredictionResult) -> Group:
    head = [
        text(f"Prediction {result.prediction}: {result.verdict}.", "bold"),
        text(result.statement),
        text(result.reason),
    ]
    if not result.claims:
        return Group(*head, *warning_lines(result.warnings))
    rows = [
        [
            claim.words + ("" if claim.binding else " (not a sure forecast)"),
            points(claim.gain),
            f"{claim.episodes:,}",
            claim.verdict,
        ]
        for claim in result.claims
    ]
    method = (
        "A lead is in failures per hundred steps, on paired episodes that no measurement saw, with its 95% "
        f"interval. Spent: {spending(result.spent)}."
    )
    claims = table(["Claim", "Lead", "Episodes", "Outcome"], rows)
    return Group(*head, text(""), claims, text(""), text(method, "dim"), *warning_lines(result.warnings))


def prediction_sections(predictions: Sequence[PredictionResult]) -> list[Section]:
    return [
        retold(f"prediction-{each.prediction}", f"Prediction {each.prediction}", render(each))
        for each in predictions
    ]
