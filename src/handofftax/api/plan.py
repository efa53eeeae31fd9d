"""`plan`: forecast every design and choose one, with no model call."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from copy import deepcopy
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

import msgspec

from handofftax.advice import profile_file
from handofftax.advice.evidence import CurveEvidence, Evidence, advice_from
from handofftax.advice.goal import Goal
from handofftax.advice.profile import Profile
from handofftax.advice.ranking import PlanRanking, rank
from handofftax.advice.results import Advice
from handofftax.api.options import PlanCall
from handofftax.api.public import public
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.options.shared import PlanOptions
from handofftax.routes import every_route, evidence_in
from handofftax.study.upgrades.profiles import upgraded_profile

if TYPE_CHECKING:
    from handofftax.study.store import Study

PlanSource = str | PathLike[str] | Mapping[str, Any] | Profile
Source = TypeVar("Source", bound=PlanSource)

DEFAULT_DEPTH = 50
"""The depth for a typed profile, which has no task to take one from."""


class _Planner(Protocol):
    @overload
    def __call__(self, source: PlanSource, /, **options: Any) -> Advice: ...
    @overload
    def __call__(self, source: PlanSource, /, *more: PlanSource, **options: Any) -> PlanRanking: ...


def plan_with(options: PlanCall) -> Advice | PlanRanking:
    """Plan one agent or a chain from a study folder, a profile file, or a profile as a dict or JSON.

    Several sources are set side by side, each planned for the first one's depth and objective. Write one as
    `NAME=FOLDER` to choose its name in the comparison.
    """
    shaping = PlanOptions.of(options)
    if not options.more:
        return advice_for(options.source, shaping)
    return ranking_of((options.source, *options.more), shaping)


def ranking_of(sources: Sequence[PlanSource], shaping: PlanOptions) -> PlanRanking:
    names, sources = zip(*map(named_source, sources), strict=True)
    first = _comparable(sources[0], shaping)
    rule = {"target": first.goal.target, "margin": first.goal.margin}
    same_job = shaping.changed(depth=first.goal.depth, objective=first.goal.objective, **rule)
    plans = [first, *(_comparable(other, same_job) for other in sources[1:])]
    labels = [name or each.label for name, each in zip(names, plans, strict=True)]
    plans = [
        replace(each, label=label if label and labels.count(label) == 1 else _name(origin, number))
        for number, (each, label, origin) in enumerate(zip(plans, labels, sources, strict=True), 1)
    ]
    return rank(plans)


def named_source(source: Source) -> tuple[str, Source | Path]:
    """Split `NAME=FOLDER` into the name for a comparison and the source. Any other source has no name."""
    if isinstance(source, str | Path) and not _is_json(source) and not os.path.exists(source):  # noqa: PTH110
        name, _, path = str(source).rpartition("=")
        if name and os.path.exists(os.path.expanduser(path)):  # noqa: PTH110, PTH111 (Path's own may raise)
            return name, Path(path)
    return "", source


plan = cast("_Planner", public("plan", plan_with))


def _comparable(source: PlanSource, options: PlanOptions) -> Advice:
    """Return the plan of a source that can forecast any job, and so can be set beside another."""
    if (folder := _study_folder(source)) is None:
        return advice_for(source, options)
    with _opened(folder) as study:
        evidence = evidence_in(study, PlanOptions.of(options, ("config", "check", "method")))
    if evidence.outcomes is not None:
        raise BadInput(
            f"{source} was made by `tune`, so it speaks of its own agent and cases, and cannot be set beside "
            "another study. To compare designs on the same cases, give them to one `tune --policies`."
        )
    if evidence.curve is None and evidence.bills is not None:
        raise BadInput(f"{source} holds only what transcripts cost, so it has no success to compare.")
    if evidence.recorded and (curve := evidence.curve_for_the_job()):
        # A ranking is of one job, and the bill of recorded runs is of them all.
        evidence = Evidence(curve=curve)
    return replace(advice_from(evidence, options), study=folder)


def advice_in(study: Study, options: PlanOptions) -> tuple[Evidence, Advice]:
    """Return what a study knows, and the advice that every command gives on it."""
    evidence = evidence_in(study, options)
    advice = replace(advice_from(evidence, options), study=study.folder)
    steps = every_route()[evidence.route].next_steps(study, evidence, advice, options)
    return evidence, replace(advice, next_steps=tuple(steps))


def advice_for(source: PlanSource, options: PlanOptions) -> Advice:
    if (folder := _study_folder(source)) is not None:
        with _opened(folder) as study:
            return advice_in(study, options)[1]
    if isinstance(source, Profile):
        return _plan_saved(profile_file.SavedProfile(source), "The profile", options)
    if isinstance(source, Mapping):
        name, content = "The profile", deepcopy(dict(source))
    elif _is_json(source):
        name, content = "The profile", files.parse_json(str(source), "The profile")
    else:
        name = str(path := Path(source).expanduser())
        content = files.read_json(path)
    return _plan_saved(profile_file.parse_profile(upgraded_profile(content), name), name, options)


def require_a_goal(advice: Advice, options: PlanOptions) -> None:
    """Refuse to put a choice to work if it turns on a depth or a goal that nobody gave."""
    if advice.warns("default_depth"):
        raise BadInput(
            "The choice depends on the length of the job, which this profile does not say. Give --depth.",
            "no_goal",
        )
    if advice.turns_on_a_goal and options.objective is None:
        raise BadInput(
            "The choice depends on what a better result is worth to you. Give the --target, --margin or "
            "--job-budget that you planned with. For the best design at any cost, give --objective "
            f"{advice.goal.objective}.",
            "no_goal",
        )


def _opened(folder: Path) -> AbstractContextManager[Study]:
    """Open a study. The import is late, so that planning from a profile starts at once."""
    from handofftax.study.store import Study

    return Study.open(folder)


def _is_json(source: object) -> bool:
    return isinstance(source, str) and source.lstrip().startswith("{")


def _study_folder(source: PlanSource) -> Path | None:
    """Return the study that the source names, or None if it is a profile."""
    if isinstance(source, Profile | Mapping) or _is_json(source):
        return None
    try:
        path = Path(source).expanduser()
        return path if stat.S_ISDIR(path.stat().st_mode) else None
    except (OSError, RuntimeError, ValueError) as error:
        from handofftax.models.address import PROVIDERS

        why = "" if isinstance(error, FileNotFoundError) else f" that can be read ({error})"
        message = f"There is no study or profile file at {source}{why}."
        if "/" in str(source) and str(source).partition("/")[0] in PROVIDERS:
            message += (
                f" A model must be measured on your work first: handofftax advise TASK --model {source}"
            )
        raise BadInput(message, "not_found") from None


def _plan_saved(saved: profile_file.SavedProfile, name: str, options: PlanOptions) -> Advice:
    profile = saved.profile
    for option, own in (("check", profile.check), ("method", profile.method)):
        if options.given.get(option, own) != own:
            raise BadInput(f"{name} is fixed at the {option} {own!r}. Only a study can be estimated afresh.")
    if options.depth is None and "depth" not in saved.job:
        unstated = Caveat("default_depth", f"No --depth was given, so this is for {DEFAULT_DEPTH} steps.")
        profile = replace(profile, caveats=(*profile.caveats, unstated))
    try:
        goal = msgspec.convert({"depth": DEFAULT_DEPTH, **saved.job}, Goal)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: job: {error}") from None
    return advice_from(
        Evidence(curve=CurveEvidence(profile=profile, goal=goal, spent=saved.spent, label=saved.label)),
        options,
    )


def _name(source: PlanSource, number: int) -> str:
    is_path = isinstance(source, str | PathLike) and not _is_json(source)
    return str(source) if is_path else f"profile {number}"
