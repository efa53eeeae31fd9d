"""`plan`: forecast every design and choose one, with no model call."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Unpack, overload

import msgspec

from handofftax.app.api.options import checked, count, counts
from handofftax.app.api.plan_options import PlanOptions
from handofftax.app.api.plan_results import Advice
from handofftax.core import prices
from handofftax.core.calls import Spent
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.data import files
from handofftax.inference import profile_file
from handofftax.inference.plan import Goal, make_plan
from handofftax.inference.plan.comparison import PlanRanking, rank
from handofftax.inference.plan.what_if import what_if
from handofftax.inference.profile import Profile

if TYPE_CHECKING:
    from handofftax.app.api.sources import Source

PlanSource = str | PathLike[str] | Mapping[str, Any] | Profile
Options = Mapping[str, Any]

DEFAULT_DEPTH = 50
"""For a typed profile, which has no task to take a depth from."""

_SIZES = {"base_tokens": 0, "step_tokens": 1}


@dataclass(frozen=True)
class _Saved:
    """A source that is not a study. Planning from one loads nothing of studies, and so starts at once."""

    profile: Profile
    goal: Goal
    spent: Spent
    label: str
    configuration: None = None


@overload
def plan(source: PlanSource, /, **options: Unpack[PlanOptions]) -> Advice: ...
@overload
def plan(
    source: PlanSource, other: PlanSource, /, *more: PlanSource, **options: Unpack[PlanOptions]
) -> PlanRanking: ...
def plan(source: PlanSource, /, *more: PlanSource, **options: Unpack[PlanOptions]) -> Advice | PlanRanking:
    """One agent or a chain, from a study folder, a profile file, or a profile as a dict or JSON.

    Several sources are set side by side, each planned for the first one's depth and objective.
    """
    given = checked(options, PlanOptions.__annotations__)
    first = _plan(source, given)
    if not more:
        return first
    same_job = {"depth": first.goal.depth, "objective": first.goal.objective, **given}
    plans = [first, *(_plan(other, same_job) for other in more)]
    labels = [each.label for each in plans]
    plans = [
        each if each.label and labels.count(each.label) == 1 else replace(each, label=_name(origin, number))
        for number, (each, origin) in enumerate(zip(plans, (source, *more), strict=True), 1)
    ]
    return rank(plans)


def plan_for(source: Source | _Saved, options: Options, *, brief: bool = False) -> Advice:
    """Of `options`, only the `PlanOptions` count. `brief` is as for `make_plan`."""
    goal = goal_for(source.goal, options)
    sizes = {name: count(name, options[name], least) for name, least in _SIZES.items() if name in options}
    profile = what_if(source.profile, tax=options.get("tax"), note_tokens=goal.note_tokens, **sizes)
    made = make_plan(profile, goal, source.spent, source.label, brief=brief)
    return Advice(**vars(made), configuration=source.configuration)


def goal_for(goal: Goal, options: Options) -> Goal:
    """The source's own goal, with what the options change."""
    changes = {name: options[name] for name in ("depth", "objective", "target", "margin") if name in options}
    if "chunk" in options:
        changes["chunks"] = counts("chunk", options["chunk"], 1)
    if "note_tokens" in options:
        changes["note_tokens"] = counts("note_tokens", options["note_tokens"], 0)
    if "window" in options:
        changes["window"] = count("window", options["window"], 1)
    if "prices" in options:
        changes["prices"] = _prices(options["prices"])
    if "job_budget" in options:
        from handofftax.jobs.budget import parse_budget

        limit = parse_budget(options["job_budget"])
        if limit.seconds is not None:
            raise BadInput("--job-budget takes tokens or money. Time is not forecast.")
        changes |= {"job_tokens": limit.tokens, "job_usd": limit.usd}
    if options.get("no_cache"):
        changes["cache"] = False
    return replace(goal, **changes)


def _prices(given: object) -> prices.Prices:
    """Rates, or the name of a model whose list price to use."""
    if isinstance(given, prices.Prices):
        return given
    text = ",".join(map(str, given)) if isinstance(given, list | tuple) else str(given)
    if "/" not in text or not text[0].isalpha():
        return prices.parse(text)
    if listed := prices.lookup(text):
        return listed
    raise BadInput(f"No list price is known for {text!r}. Give dollars per million tokens, as --prices 3,15.")


def _plan(source: PlanSource, options: Options) -> Advice:
    if isinstance(source, Profile):
        return _plan_saved(profile_file.SavedProfile(source), "The profile", options)
    if isinstance(source, Mapping):
        return _plan_saved(profile_file.parse_profile(dict(source)), "The profile", options)
    if not isinstance(source, str | PathLike):
        raise BadInput(f"A plan needs a study folder, a profile file or a dict, not {type(source).__name__}.")
    if isinstance(source, str) and source.lstrip().startswith("{"):
        return _plan(files.parse_json(source, "The profile"), options)
    try:
        path = Path(source).expanduser()
        is_study = stat.S_ISDIR(path.stat().st_mode)
    except (OSError, RuntimeError, ValueError) as error:
        why = "" if isinstance(error, FileNotFoundError) else f" that can be read ({error})"
        raise BadInput(f"There is no study or profile file at {source}{why}.", "not_found") from None
    if is_study:
        return _plan_study(path, options)
    return _plan_saved(profile_file.read_profile(path), str(path), options)


def _plan_study(folder: Path, options: Options) -> Advice:
    from handofftax.app.api.sources import from_study
    from handofftax.app.api.tune_results import advice_of
    from handofftax.jobs.study import Study
    from handofftax.jobs.tune import is_tuned

    with Study.open(folder) as study:
        if is_tuned(study):
            return advice_of(study, options)
    source = from_study(folder, **{name: options.get(name) for name in ("config", "check", "method")})
    return replace(plan_for(source, options), study=folder)


def _plan_saved(saved: profile_file.SavedProfile, name: str, options: Options) -> Advice:
    profile = saved.profile
    for option, own in (("check", profile.check), ("method", profile.method)):
        if options.get(option, own) != own:
            raise BadInput(f"{name} is fixed at the {option} {own!r}. Only a study can be estimated afresh.")
    if "depth" not in options and "depth" not in saved.job:
        unstated = Caveat("default_depth", f"No --depth was given, so this is for {DEFAULT_DEPTH} steps.")
        profile = replace(profile, caveats=(*profile.caveats, unstated))
    try:
        goal = msgspec.convert({"depth": DEFAULT_DEPTH, **saved.job}, Goal)
    except msgspec.ValidationError as error:
        raise BadInput(f"{name}: job: {error}") from None
    return plan_for(_Saved(profile, goal, saved.spent, saved.label), options)


def _name(source: PlanSource, number: int) -> str:
    is_path = isinstance(source, str | PathLike) and not str(source).lstrip().startswith("{")
    return str(source) if is_path else f"profile {number}"
