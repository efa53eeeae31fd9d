"""Fits kept in a study."""

from typing import Any

import msgspec

from handofftax.core.errors import BadInput
from handofftax.jobs.fit.parts import FitParts
from handofftax.jobs.fit.results import FitResult
from handofftax.jobs.study import Study

FIT_VERSION = 1
_KIND = "fit"


class _SavedFit(msgspec.Struct):
    version: int
    order: int
    parts: FitParts
    summary: dict[str, Any]


def save(study: Study, name: str, parts: FitParts, fit: FitResult) -> None:
    """A fit of the same name is replaced, and becomes the latest."""
    order = max((saved.order for saved in _all(study).values()), default=0) + 1
    study.put(_KIND, name, _SavedFit(FIT_VERSION, order, parts, fit.to_dict()))


def saved_parts(study: Study, without: str | None = None) -> list[FitParts]:
    return [saved.parts for name, saved in _all(study).items() if name != without]


def summaries(study: Study) -> dict[str, dict[str, Any]]:
    """Each fit's JSON output by name, the latest last."""
    return {name: saved.summary for name, saved in _all(study).items()}


def _all(study: Study) -> dict[str, _SavedFit]:
    documents = study.all(_KIND)
    if any(document.get("version", 0) > FIT_VERSION for document in documents.values()):
        raise BadInput(f"A fit in {study.folder} was saved by a newer handofftax.")
    fits = msgspec.convert(documents, dict[str, _SavedFit])
    return dict(sorted(fits.items(), key=lambda named: named[1].order))
