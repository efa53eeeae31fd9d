"""Fits kept in a study."""

from typing import Any

import msgspec

from handofftax.core.errors import BadInput
from handofftax.routes.tables.parts import FitParts
from handofftax.routes.tables.results import FitResult, TranscriptAdvice
from handofftax.routes.tables.workload import advise_on_loads
from handofftax.study.store import Study

FIT_VERSION = 1
_KIND = "fit"
_AGENT_OF_FORMAT = {"Claude Code": "claude-code", "Codex CLI": "codex"}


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


def advice_of_first_release(study: Study) -> TranscriptAdvice | None:
    """It saved a sample of the runs' loads, with their compactions joined up, and no advice."""
    traced = [saved for saved in _all(study).values() if saved.parts.runs and saved.summary.get("workload")]
    if not traced:
        return None
    parts, fit = traced[-1].parts, msgspec.convert(traced[-1].summary, FitResult, str_keys=True)
    assert fit.workload is not None
    agent = _AGENT_OF_FORMAT.get(fit.files[0]["format"], "")
    return advise_on_loads(parts, fit.workload, agent)


def _all(study: Study) -> dict[str, _SavedFit]:
    documents = study.all(_KIND)
    if any(document.get("version", 0) > FIT_VERSION for document in documents.values()):
        raise BadInput(f"A fit in {study.folder} was saved by a newer handofftax.")
    fits = msgspec.convert(documents, dict[str, _SavedFit])
    return dict(sorted(fits.items(), key=lambda named: named[1].order))
