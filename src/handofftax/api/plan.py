"""`plan`: forecast every design and choose one, with no model call."""

from __future__ import annotations

import os
import stat
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, cast, overload

import msgspec

from handofftax.advice import profile_file
from handofftax.advice.evidence import Advice, Source
from handofftax.advice.planning import Goal, make_plan
from handofftax.advice.planning.what_if import what_if
from handofftax.advice.profile import Profile
from handofftax.advice.ranking import PlanRanking, rank
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.options.declaring import public
from handofftax.options.shared import PlanCall, PlanOptions

if TYPE_CHECKING:
    from handofftax.options.shared import PlanSource
    from handofftax.routes.tables.results import TranscriptAdvice
    from handofftax.study.store import Study


DEFAULT_DEPTH = 50
"""For a typed profile, which has no task to take a depth from."""

_ONLY_COSTS = "{} holds only what transcripts cost, so it has no success to compare."


class _Planner(Protocol):
    @overload
    def __call__(self, source: PlanSource, /, **options: Any) -> Advice: ...
    @overload
    def __call__(self, source: PlanSource, /, *more: PlanSource, **options: Any) -> PlanRanking: ...


def plan_with(options: PlanCall) -> Advice | TranscriptAdvice | PlanRanking:
    """One agent or a chain, from a study folder, a profile file, or a profile as a dict or JSON.

    Several sources are set side by side, each planned for the first one's depth and objective.
    """
    shaping = PlanOptions.of(options)
    if not options.more:
        return advice_for(options.source, shaping)
    return ranking_of((options.source, *options.more), shaping)


def ranking_of(sources: Sequence[PlanSource], shaping: PlanOptions) -> PlanRanking:
    for other in sources[1:]:
        _require_comparable(other)
    first = _forecast_of(sources[0], shaping)
    same_job = shaping.changed(
        depth=first.goal.depth, objective=first.goal.objective, target=first.goal.target
    )
    plans = [first, *(_forecast_of(other, same_job) for other in sources[1:])]
    labels = [each.label for each in plans]
    plans = [
        each if each.label and labels.count(each.label) == 1 else replace(each, label=_name(origin, number))
        for number, (each, origin) in enumerate(zip(plans, sources, strict=True), 1)
    ]
    return rank(plans)


plan = cast("_Planner", public(PlanCall, plan_with))


def plan_for(source: Source, options: PlanOptions, *, brief: bool = False) -> Advice:
    """`brief` is as for `make_plan`."""
    goal = goal_for(source.goal, options)
    profile = what_if(
        source.profile,
        tax=options.tax,
        note_tokens=goal.note_tokens,
        base_tokens=options.base_tokens,
        step_tokens=options.step_tokens,
    )
    made = make_plan(profile, goal, source.spent, source.label, brief=brief)
    return Advice(**vars(made), configuration=source.configuration)


def goal_for(goal: Goal, options: PlanOptions) -> Goal:
    """The source's own goal, with what the options change."""
    if (limit := options.job_budget) is not None:
        if limit.seconds is not None:
            raise BadInput("--job-budget takes tokens or money. Time is not forecast.")
        goal = replace(goal, job_tokens=limit.tokens, job_usd=limit.usd)
    return replace(
        goal,
        depth=options.depth or goal.depth,
        objective=options.objective or goal.objective,
        target=options.target or goal.target,
        margin=goal.margin if options.margin is None else options.margin,
        chunks=options.chunk if "chunk" in options.given else goal.chunks,
        note_tokens=options.note_tokens if "note_tokens" in options.given else goal.note_tokens,
        window=options.window or goal.window,
        prices=options.prices or goal.prices,
        cache=goal.cache and not options.no_cache,
    )


def _require_comparable(source: PlanSource) -> None:
    """Before it is asked for the first source's job, which it would refuse in words that name our options."""
    if not (isinstance(source, str | PathLike) and os.path.isdir(os.path.expanduser(source))):  # noqa: PTH111, PTH112
        return
    from handofftax.routes.agent import is_tuned
    from handofftax.routes.transcripts.measure import stored_advice
    from handofftax.study.store import Study

    with Study.open(Path(source).expanduser()) as study:
        if is_tuned(study):
            raise BadInput(
                f"{source} was made by `tune`, so it speaks of its own agent and cases, and cannot be set "
                "beside another study. To compare designs on the same cases, give them to one "
                "`tune --policies`."
            )
        if stored_advice(study, PlanOptions()):
            raise BadInput(_ONLY_COSTS.format(source))


def _forecast_of(source: PlanSource, options: PlanOptions) -> Advice:
    if not isinstance(advice := advice_for(source, options), Advice):
        raise BadInput(_ONLY_COSTS.format(source))
    return advice


def advice_for(source: PlanSource, options: PlanOptions) -> Advice | TranscriptAdvice:
    if isinstance(source, Profile):
        return _plan_saved(profile_file.SavedProfile(source), "The profile", options)
    if isinstance(source, Mapping):
        return _plan_saved(profile_file.parse_profile(dict(source)), "The profile", options)
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return advice_for(files.parse_json(source, "The profile"), options)
    try:
        path = Path(source).expanduser()
        is_study = stat.S_ISDIR(path.stat().st_mode)
    except (OSError, RuntimeError, ValueError) as error:
        why = "" if isinstance(error, FileNotFoundError) else f" that can be read ({error})"
        raise BadInput(f"There is no study or profile file at {source}{why}.", "not_found") from None
    if is_study:
        return _plan_study(path, options)
    return _plan_saved(profile_file.read_profile(path), str(path), options)


def _plan_study(folder: Path, options: PlanOptions) -> Advice | TranscriptAdvice:
    # Planning from a profile loads nothing of studies, and so starts at once.
    from handofftax.routes.agent import is_tuned
    from handofftax.routes.steps.evidence import advice_of, read_source
    from handofftax.routes.transcripts.measure import stored_advice
    from handofftax.study.store import Study

    with Study.open(folder) as study:
        if is_tuned(study):
            return advice_of(study, options)
        if by_the_bill := stored_advice(study, options):
            return by_the_bill
        source = read_source(study, config=options.config, check=options.check, method=options.method)
        return with_other_models(study, replace(plan_for(source, options), study=folder), options)


def with_other_models(study: Study, advice: Advice, options: PlanOptions) -> Advice:
    """Those that `advise` set against it, unless one configuration is asked for."""
    from handofftax.routes.steps.evidence import read_source
    from handofftax.study.configuration import ranking

    others = (read_source(study, config=name) for name in ranking(study)[1:] if not options.config)
    return replace(advice, other_models=tuple(plan_for(each, options) for each in others))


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
    return plan_for(Source(profile=profile, goal=goal, spent=saved.spent, label=saved.label), options)


def _name(source: PlanSource, number: int) -> str:
    is_path = isinstance(source, str | PathLike) and not str(source).lstrip().startswith("{")
    return str(source) if is_path else f"profile {number}"
