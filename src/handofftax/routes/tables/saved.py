"""What a fit lends to a plan, and how a study keeps it."""

from collections.abc import Sequence
from typing import Any

import msgspec
from msgspec import Struct

from handofftax.advice.rates.observed import Point
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.prices import Prices
from handofftax.routes.tables.results import FitResult
from handofftax.study.store import Study

FIT_VERSION = 1
_KIND = "fit"


class FitParts(Struct, kw_only=True, omit_defaults=True):
    """The parts of one fit that a plan can use."""

    curve: list[Point] = []
    caveats: list[Caveat] = []
    """The warnings about the curve."""
    traced: bool = False
    """Whether it read recorded runs. Those are the study's workload, and are not kept here."""
    runs: list[list[int]] = []
    """The loads of the one run that the user described, where none were recorded."""
    thresholds: list[int] = []
    prices: Prices | None = None
    tax: float | None = None
    note_tokens: int | None = None
    same_task: bool = False
    """The curve is known, or was said, to be of the task that the runs did."""
    seed: int = 0


def latest(fits: Sequence[FitParts]) -> FitParts:
    """Return each part from the last fit that has it."""
    parts = FitParts()
    for fit in fits:
        if fit.curve:
            parts.curve, parts.caveats = fit.curve, fit.caveats
        if fit.runs and not fit.traced:
            parts.runs, parts.prices, parts.thresholds = fit.runs, fit.prices, fit.thresholds
        parts.seed = fit.seed
        parts.tax = parts.tax if fit.tax is None else fit.tax
        parts.note_tokens = parts.note_tokens if fit.note_tokens is None else fit.note_tokens
        # A word that two parts go together does not cover a part that came later.
        parts.same_task = fit.same_task or (parts.same_task and not (fit.curve or fit.runs or fit.traced))
    return parts


class _SavedFit(Struct):
    version: int
    order: int
    parts: FitParts
    summary: dict[str, Any]


def save(study: Study, name: str, parts: FitParts, fit: FitResult) -> None:
    """Save a fit as the latest, replacing any of the same name."""
    order = max((saved.order for saved in _all(study).values()), default=0) + 1
    study.put(_KIND, name, _SavedFit(FIT_VERSION, order, parts, fit.to_dict()))


def saved_parts(study: Study) -> list[FitParts]:
    return [saved.parts for saved in _all(study).values()]


def summaries(study: Study) -> dict[str, dict[str, Any]]:
    """Return each fit's JSON output by name, with the latest last."""
    return {name: saved.summary for name, saved in _all(study).items()}


def _all(study: Study) -> dict[str, _SavedFit]:
    documents = study.all(_KIND)
    if any(document.get("version", 0) > FIT_VERSION for document in documents.values()):
        raise BadInput(f"A fit in {study.folder} was saved by a newer handofftax.")
    fits = msgspec.convert(documents, dict[str, _SavedFit])
    return dict(sorted(fits.items(), key=lambda named: named[1].order))
