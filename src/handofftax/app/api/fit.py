"""`fit`: what others' tables and traces support."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypedDict, Unpack

from cyclopts import Group, Parameter

from handofftax.app.api.options import Counts, Texts, checked, count, counts, flag
from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput

if TYPE_CHECKING:
    from handofftax.jobs.fit.parts import FitParts
    from handofftax.jobs.fit.results import FitResult

Paths = str | os.PathLike[str] | Sequence[str | os.PathLike[str]]

_COLUMNS = Group("Columns (found by name; `none` switches one off)", sort_key=-1)
_PARTS = (
    *("load", "success", "failure", "count", "problem", "answer", "thinking", "arm", "cost"),
    *("conversation", "step"),
)
_WORKLOAD = ("base_tokens", "step_tokens", "depth")
_MOST_BINS = 200
_MOST_STEPS = 200_000
_MOST_TAX = 50


def _column(words: str) -> Parameter:
    return Parameter(help=words, group=_COLUMNS, metavar="COL")


class FitOptions(TypedDict, total=False):
    load: Annotated[str, _column("Tokens in the prompt.")]
    success: Annotated[str, _column("Whether the trial was right; with --count, how many were.")]
    failure: Annotated[str, _column("Whether it was wrong; with --count, how many were.")]
    count: Annotated[str, _column("The trials that a row stands for.")]
    problem: Annotated[str, _column("What was asked. Rows that share it are repeated samples.")]
    answer: Annotated[str, _column("What the model answered, for plurality votes.")]
    thinking: Annotated[str, _column("The thinking budget or effort that was set.")]
    arm: Annotated[str, _column("The treatment, such as summary or full history.")]
    cost: Annotated[str, _column("Dollars.")]
    conversation: Annotated[str, _column("Rows that share it are the calls of one run.")]
    step: Annotated[str, _column("Their order.")]
    where: Annotated[
        Texts | Mapping[str, object],
        flag("Job", "Keep matching rows; != drops them. May be repeated.", "COL=VALUE", repeated=True),
    ]
    score: Annotated[
        str, flag("Job", "The score that is the outcome, in a log or a file of its own.", "NAME")
    ]
    pass_mark: Annotated[float, flag("Job", "The least score that is a success.", "X")]
    baseline: Annotated[str, flag("Job", "The arm that the others are compared with.", "ARM")]
    bins: Annotated[int, flag("Job", "Points on the curve. By default, what the data can fill.", "N")]
    decimal_mark: Annotated[Literal["point", "comma"], flag("Job", "Where 1.234 could be read either way.")]
    study: Annotated[str | Path, flag("Job", "Save the fit here, beside others, for plan and report.", "DIR")]
    seed: Annotated[int, flag("Job", "Seeds the intervals.", "N")]
    thresholds: Annotated[Counts, flag("Designs", "Replay traces under these, as in 32k,64k.", "T[,T]")]
    note_tokens: Annotated[int | str, flag("Designs", "The length of a note. By default 300.", "TOKENS")]
    tax: Annotated[float, flag("Designs", "Nats lost to a handoff; 0.03 is about 3 points.", "X")]
    prices: Annotated[str, flag("Designs", "Dollars per million tokens, in place of list prices.", "IN,OUT")]
    same_task: Annotated[bool, flag("Designs", "The curve was measured on the task that the runs do.")]
    base_tokens: Annotated[int | str, flag("Designs", "With no traces: the first prompt.", "TOKENS")]
    step_tokens: Annotated[int | str, flag("Designs", "With no traces: growth per step.", "TOKENS")]
    depth: Annotated[int, flag("Designs", "With no traces: steps in a run.", "N")]


def fit(files: Paths = (), /, *more: str | os.PathLike[str], **options: Unpack[FitOptions]) -> "FitResult":
    """Read tables, traces and folders of them, and estimate what they support."""
    from handofftax.app.api.sources import measured_in
    from handofftax.jobs.fit import saved
    from handofftax.jobs.fit.parts import guide, latest
    from handofftax.jobs.study import Study

    given = checked(options, FitOptions.__annotations__)
    paths = [*([files] if isinstance(files, str | os.PathLike) else files), *more]
    stated = _stated(given)
    about = [name for name in ("tax", "note_tokens", "same_task", "depth") if name in given]
    if not paths and not ("study" in given and about):
        raise BadInput(
            "Give a table, a trace or a folder of them. With --study, a --tax or a workload will do."
        )
    result, parts = _analyse(paths, given, stated)

    def add_guidance(study: Study | None = None, name: str = "") -> None:
        whole = latest([*(saved.saved_parts(study, without=name) if study else ()), parts])
        if whole.curve and whole.runs:
            result.guidance, caveats = guide(whole, measured_in(study) if study else None)
            result.warnings += caveats
        elif about and about != ["note_tokens"] and "study" not in given:
            message = "No threshold is chosen: that takes a workload, and one model's curve of single steps."
            result.warnings.append(Caveat("nothing_to_plan", message))

    if "study" not in given:
        add_guidance()
        return result
    name = (
        " ".join([*(os.fspath(path) for path in paths), *map(str, _where(given))])
        or f"stated {', '.join(about)}"
    )
    with Study.open(given["study"], write=True) as study:
        add_guidance(study, name)
        result.study = str(study.folder)
        saved.save(study, name, parts, result)
    return result


def _analyse(paths: Sequence[Any], given: dict[str, Any], stated: "FitParts") -> "tuple[FitResult, FitParts]":
    from handofftax.data.readers.dataset import ReadOptions, read_dataset
    from handofftax.jobs.fit.analysis import analyse

    if "success" in given and "failure" in given and "count" in given:
        raise BadInput("With --count, give --success or --failure, not both.")
    if given.get("decimal_mark", "point") not in ("point", "comma"):
        raise BadInput(f"decimal_mark must be point or comma, not {given['decimal_mark']!r}.")
    request = ReadOptions(
        columns={part: str(given[part]) for part in _PARTS if part in given},
        where=_where(given),
        score=given.get("score"),
        pass_mark=_number(given, "pass_mark", 1e12),
        decimal_mark=None
        if "decimal_mark" not in given
        else ","
        if given["decimal_mark"] == "comma"
        else ".",
    )
    bins = min(count("bins", given["bins"], 1), _MOST_BINS) if "bins" in given else None
    data = read_dataset(paths, request) if paths else None
    return analyse(data, stated, bins=bins, baseline=given.get("baseline"), seed=given.get("seed", 0))


def _where(given: dict[str, Any]) -> list[Any]:
    from handofftax.data.readers.selection import parse_where

    return parse_where(given.get("where", ()))


def _stated(given: dict[str, Any]) -> "FitParts":
    """What the user says, beside what the files show."""
    from handofftax.core import prices
    from handofftax.jobs.fit.parts import FitParts

    parts = FitParts(
        tax=_number(given, "tax", _MOST_TAX),
        note_tokens=_tokens(given, "note_tokens", 0) if "note_tokens" in given else None,
        thresholds=[min(size, 10**12) for size in counts("thresholds", given.get("thresholds"), 1) or ()],
        prices=prices.parse(given["prices"]) if "prices" in given else None,
        same_task=bool(given.get("same_task")),
        seed=given.get("seed", 0),
    )
    if given.keys() & set(_WORKLOAD):
        if not given.keys() >= set(_WORKLOAD) or not 2 <= given["depth"] <= _MOST_STEPS:
            raise BadInput(
                "A stated workload needs --base-tokens, --step-tokens and a --depth from 2 to "
                f"{_MOST_STEPS:,}."
            )
        first, step = _tokens(given, "base_tokens", 1), _tokens(given, "step_tokens", 1)
        parts.runs = [list(range(first, first + step * given["depth"], step))]
    return parts


def _tokens(given: dict[str, Any], name: str, least: int) -> int:
    if (size := count(name, given[name], least)) > 10**8:
        raise BadInput(f"{name} can be at most 100M, not {given[name]}.")
    return size


def _number(given: dict[str, Any], name: str, most: float) -> float | None:
    value = given.get(name)
    if value is not None and (
        isinstance(value, bool) or not isinstance(value, int | float) or not abs(value) <= most
    ):
        raise BadInput(f"{name} must be a number from {-most:g} to {most:g}, not {value!r}.")
    return None if value is None else float(value)
