"""The options of `fit`."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from handofftax.options import kinds
from handofftax.options.declaring import COLUMNS, DESIGNS, JOB, Flag
from handofftax.options.shared import PriceOptions, RecordedOptions, SavingOptions

_as_name = kinds.instance_of(str | int, "a name")


def _column(help: str) -> Flag:
    return Flag(lambda name, value: str(_as_name(name, value)), COLUMNS, help, "COL")


def _as_conditions(name: str, value: object) -> tuple[Any, ...]:
    from handofftax.data.readers.selection import parse_where

    return tuple(parse_where(value if isinstance(value, Mapping) else kinds.as_texts(name, value)))


class FitOptions(RecordedOptions, SavingOptions, PriceOptions):
    main = ("load", "success", "where", "tax", "study")
    files: Annotated[
        tuple[str, ...], Flag(kinds.as_paths, JOB, "A table, a trace or a folder.", positional=True)
    ] = ()
    more: Annotated[
        tuple[str, ...], Flag(kinds.as_paths, JOB, "Others, to read with it.", positional=True)
    ] = ()
    load: Annotated[str | None, _column("The column of tokens in the prompt.")] = None
    success: Annotated[
        str | None, _column("The column of whether the trial was right; with --count, how many were.")
    ] = None
    failure: Annotated[str | None, _column("Whether it was wrong; with --count, how many were.")] = None
    count: Annotated[str | None, _column("The trials that a row stands for.")] = None
    problem: Annotated[str | None, _column("What was asked. Rows that share it are repeated samples.")] = None
    answer: Annotated[str | None, _column("What the model answered, for plurality votes.")] = None
    thinking: Annotated[str | None, _column("The thinking budget or effort that was set.")] = None
    arm: Annotated[str | None, _column("The treatment, such as summary or full history.")] = None
    cost: Annotated[str | None, _column("Dollars.")] = None
    conversation: Annotated[str | None, _column("Rows that share it are the calls of one run.")] = None
    step: Annotated[str | None, _column("Their order.")] = None
    where: Annotated[
        tuple[Any, ...],
        Flag(
            _as_conditions, JOB, "Keep matching rows; != drops them. May be repeated.", "COL=VALUE", list[str]
        ),
    ] = ()
    score: Annotated[
        str | None, kinds.text(JOB, "The score that is the outcome, in a log or a file of its own.", "NAME")
    ] = None
    pass_mark: Annotated[
        float | None,
        kinds.number(
            JOB, "The least score that is a success.", "from -1e12 to 1e12", lambda mark: abs(mark) <= 1e12
        ),
    ] = None
    baseline: Annotated[
        str | None, replace(_column("The arm that the others are compared with."), group=JOB, metavar="ARM")
    ] = None
    bins: Annotated[
        int | None, kinds.size(JOB, "Points on the curve. By default, what the data can fill.", "N")
    ] = None
    decimal_mark: Annotated[
        str | None, kinds.choice(JOB, "Where 1.234 could be read either way.", "point", "comma")
    ] = None
    study: Annotated[
        Path | None, kinds.place(JOB, "Save the fit here, beside others, for plan and report.", "DIR")
    ] = None
    note_tokens: Annotated[
        int | None,
        kinds.size(DESIGNS, "The length of a note. By default as recorded, or 300.", least=0, most=10**8),
    ] = None
    tax: Annotated[
        float | None,
        kinds.number(
            DESIGNS,
            "What a handoff costs; 0.03 loses about 3% of the success.",
            "from -50 to 50",
            lambda tax: abs(tax) <= 50,
        ),
    ] = None
    same_task: Annotated[
        bool, kinds.switch(DESIGNS, "The curve was measured on the task that the runs do.")
    ] = False
    base_tokens: Annotated[
        int | None, kinds.size(DESIGNS, "With no traces: the first prompt.", most=10**8)
    ] = None
    step_tokens: Annotated[
        int | None, kinds.size(DESIGNS, "With no traces: growth per step.", most=10**8)
    ] = None
    depth: Annotated[int | None, kinds.whole(DESIGNS, "With no traces: steps in a run.")] = None
