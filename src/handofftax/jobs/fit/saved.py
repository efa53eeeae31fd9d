"""Fits kept in a study, and the `Profile` that they add up to."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import msgspec
import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.policy import DEFAULT_NOTE_TOKENS
from handofftax.core.prices import Prices
from handofftax.inference.estimate.observed_curve import curve_draws
from handofftax.inference.plan.thresholds_choice import averaged_over_steps
from handofftax.inference.profile import CurveDraws, Handoff, Profile
from handofftax.jobs.fit.parts import (
    DRAWS,
    FIT_VERSION,
    Parts,
    borrowed,
    guidance_for,
    histories_of,
    in_words,
    latest,
)
from handofftax.jobs.fit.results import FitResult
from handofftax.jobs.study import Study

_KIND = "fit"
_UNKNOWN_TAX = (0.003, 0.3)
"""In nats: a tenth to ten times what the paper measured."""


class _Saved(msgspec.Struct):
    version: int
    order: int
    parts: Parts
    summary: dict[str, Any]


@dataclass(frozen=True)
class Combined:
    profile: Profile
    depth: int | None
    """The runs' median, where the fits hold a workload."""
    prices: Prices | None


def save(study: Study, name: str, parts: Parts, fit: FitResult) -> None:
    """A fit of the same name is replaced, and becomes the latest."""
    order = max((saved.order for saved in _all(study).values()), default=0) + 1
    study.put(_KIND, name, _Saved(FIT_VERSION, order, parts, fit.to_dict()))


def saved_parts(study: Study, without: str | None = None) -> list[Parts]:
    return [saved.parts for name, saved in _all(study).items() if name != without]


def summaries(study: Study) -> dict[str, dict[str, Any]]:
    """Each fit's JSON output by name, the latest last."""
    return {name: saved.summary for name, saved in _all(study).items()}


def _all(study: Study) -> dict[str, _Saved]:
    documents = study.all(_KIND)
    if any(document.get("version", 0) > FIT_VERSION for document in documents.values()):
        raise BadInput(f"A fit in {study.folder} was saved by a newer handofftax.")
    fits = msgspec.convert(documents, dict[str, _Saved])
    return dict(sorted(fits.items(), key=lambda named: named[1].order))


def from_fits(study: Study, measured: Profile | None = None, seed: int = 0) -> Combined | None:
    """The study's fits as a profile, with whatever they lack taken from `measured`.

    None if there is no fit, or if the fits add nothing to `measured`.
    """
    fits = _all(study)
    parts = latest([saved.parts for saved in fits.values()])
    if not fits or (measured and not (parts.curve or parts.runs or parts.tax is not None)):
        return None
    rng = np.random.default_rng(seed)
    profile = measured or _bare_profile(parts, str(study.folder))
    if parts.curve:
        profile = _with_curve(profile, parts, rng)
    if parts.tax is not None or not profile.handoffs:
        profile = _with_tax(profile, parts, rng)
    depth = None
    if parts.curve or parts.runs:
        profile = replace(profile, caveats=(*profile.caveats, *borrowed(parts)))
    if parts.runs:
        profile = _with_workload(profile, parts, rng)
        depth = int(np.ceil(np.median(histories_of(parts).depths)))
    return Combined(profile, depth, parts.prices)


def _bare_profile(parts: Parts, folder: str) -> Profile:
    if not parts.curve:
        raise BadInput(
            f"{folder} has no curve to plan on. Add a table of one model's outcomes, one step each, at "
            f"several loads: handofftax fit TABLE --study {folder}",
            "no_curve",
        )
    if not parts.runs:
        raise BadInput(
            f"{folder} has a curve but no workload. Add traces, or state one: "
            f"handofftax fit --study {folder} --base-tokens 2000 --step-tokens 500 --depth 40",
            "no_workload",
        )
    return Profile(
        curve=np.zeros_like, base_tokens=0, step_tokens=0, handoffs=(), difficulty_variance=np.zeros(DRAWS)
    )


def _with_curve(profile: Profile, parts: Parts, rng: np.random.Generator) -> Profile:
    """Of what was measured, only the handoffs and the workload still hold under another curve."""
    return Profile(
        curve=curve_draws(parts.curve, profile.draws, rng),
        base_tokens=profile.base_tokens,
        step_tokens=profile.step_tokens,
        output_tokens=profile.output_tokens,
        handoffs=profile.handoffs,
        difficulty_variance=np.zeros(profile.draws),
        window=profile.window,
        measured_loads=(parts.curve[0].load, parts.curve[-1].load),
        check="the table's outcome",
        method="fit",
        caveats=(*(caveat for caveat in profile.caveats if caveat.code == "simulated"), *parts.caveats),
    )


def _with_tax(profile: Profile, parts: Parts, rng: np.random.Generator) -> Profile:
    note = DEFAULT_NOTE_TOKENS if parts.note_tokens is None else parts.note_tokens
    if parts.tax is None:
        tax = np.exp(rng.uniform(np.log(_UNKNOWN_TAX[0]), np.log(_UNKNOWN_TAX[1]), profile.draws))
        caveat = Caveat(
            "no_tax",
            f"No handoff was measured, so the forecasts allow any tax from {_UNKNOWN_TAX[0]} to "
            f"{_UNKNOWN_TAX[1]} nats. State one with fit --tax, or measure one into this study.",
        )
    else:
        tax = np.full(profile.draws, parts.tax)
        caveat = Caveat("stated_tax", f"The tax of {parts.tax:g} nats was stated, and is taken as exact.")
    handoffs = (Handoff(note_tokens=note, note_tokens_produced=note, added_tokens=note, tax=tax),)
    before_errors = profile.before_errors and replace(profile.before_errors, handoffs=handoffs)
    return replace(
        profile, handoffs=handoffs, before_errors=before_errors, caveats=(*profile.caveats, caveat)
    )


def _with_workload(profile: Profile, parts: Parts, rng: np.random.Generator) -> Profile:
    histories = histories_of(parts)
    first = float(np.median(histories.loads[histories.firsts]))
    step = float(histories.growth.mean())
    curve, caveats = profile.curve, profile.caveats
    if isinstance(curve, CurveDraws):
        caveats = (*caveats, _by_threshold(profile, curve, parts))
        curve = averaged_over_steps(curve, first, histories.growth, rng)
    return replace(
        profile,
        curve=curve,
        base_tokens=max(first - step, 0.0),
        step_tokens=step,
        output_tokens=parts.output_tokens,
        caveats=caveats,
        before_errors=profile.before_errors and _with_workload(profile.before_errors, parts, rng),
    )


def _by_threshold(profile: Profile, curve: CurveDraws, parts: Parts) -> Caveat:
    """The plan counts steps in a job of one depth. This replays each run at its own length and sizes."""
    handoff = min(profile.handoffs, key=lambda handoff: float(handoff.tax.mean()))
    unknown = any(caveat.code == "no_tax" for caveat in profile.caveats)
    guidance = guidance_for(
        parts, curve, round(handoff.added_tokens), None if unknown else float(handoff.tax.mean())
    )
    best = ""
    if guidance.policy:
        size = guidance.policy.compact_at_tokens
        best = f" At this tax: {f'{size:,} tokens' if size else 'not at all'}."
    return Caveat(
        "thresholds", f"The runs were also replayed at their own step sizes. {in_words(guidance.rules)}{best}"
    )
