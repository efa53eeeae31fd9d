"""Which column of a table plays which part."""

from collections.abc import Mapping

import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.numbers import is_missing, parse_flag, try_number
from handofftax.data.files.table import Cell, Column, Table
from handofftax.data.readers import names
from handofftax.data.readers.selection import NO_COLUMN, find_column, listed, named_column

_BY_NAME = {
    "problem": names.PROBLEM,
    "sample": names.SAMPLE,
    "answer": names.ANSWER,
    "model": names.MODEL,
    "arm": names.ARM,
    "thinking": names.THINKING,
    "output": names.OUTPUT,
    "cached": names.CACHED,
    "cost": names.COST,
    "note_cost": names.NOTE_COST,
    "handoffs": names.HANDOFFS,
    "turns": names.TURNS,
    "conversation": names.CONVERSATION,
    "step": names.STEP,
    "agent": names.AGENT,
}


def choose(table: Table, given: Mapping[str, str], warnings: list[Caveat]) -> dict[str, str]:
    """Choose the column for each part.

    `given` holds those that the user named, and `none` switches a part off.
    """
    off = {part for part, name in given.items() if name.lower() == NO_COLUMN}
    chosen = {part: named_column(table, name, f"--{part}") for part, name in given.items() if part not in off}
    for part, known in _BY_NAME.items():
        found = [
            name for name in _present(table, known) if name not in chosen.values() or part == "conversation"
        ]
        if found and part not in given:
            chosen[part] = found[0]
    if "success" not in chosen and "failure" not in chosen:
        chosen |= _outcome(table, chosen)
    if "count" not in given:
        chosen |= _count(table, chosen, warnings)
    if "load" not in given:
        chosen |= _load(table, chosen, warnings)
    return chosen


def _present(table: Table, known: tuple[str, ...]) -> list[str]:
    """Return those of these columns that the table has and that are not empty."""
    found = (find_column(table, name) for name in known)
    return [name for name in found if name and not all(map(is_missing, table.columns[name].values))]


def _mostly(column: Column, readable: Mapping[Cell, bool]) -> bool:
    present = column.holds(lambda cell: not is_missing(cell))
    return bool(column.holds(readable.__getitem__).sum() > present.sum() / 2)


def _is_outcome(column: Column) -> bool:
    readable = {c: parse_flag(c) is not None or try_number(str(c)) is not None for c in column.values}
    return _mostly(column, readable)


def _outcome(table: Table, chosen: Mapping[str, str]) -> dict[str, str]:
    def candidates(known: tuple[str, ...]) -> list[str]:
        found = [name for name in _present(table, known) if name not in chosen.values()]
        found = [name for name in found if "." not in name] or found
        return [name for name in found if _is_outcome(table.columns[name])]

    successes, failures = candidates(names.SUCCESS), candidates(names.FAILURE)
    for other in successes[1:]:
        first, second = (table.columns[name].floats(parse_flag) for name in (successes[0], other))
        if (first == 1 - second).any():
            raise BadInput(
                f"{table.name}: {successes[0]} and {other} could each be the outcome, and they disagree. "
                "Name one with --success.",
                "ambiguous",
            )
    if successes or failures:
        return {part: found[0] for part, found in (("success", successes), ("failure", failures)) if found}
    for part, known in (("success", names.MAYBE_SUCCESS), ("failure", names.MAYBE_FAILURE)):
        if found := candidates(known):
            return {part: found[0]}
    return {}


def _count(table: Table, chosen: Mapping[str, str], warnings: list[Caveat]) -> dict[str, str]:
    """Choose a `count` column where the outcome is a number of trials, or a `tally` of how they all went."""
    outcome = chosen.get("success") or chosen.get("failure")
    found = [name for name in _present(table, names.COUNT) if "." not in name and name not in chosen.values()]
    if not outcome or not found:
        return {}
    if not is_yes_or_no(table.columns[outcome]) or outcome in names.TALLIES:
        return {"count": found[0]}
    if found[0] == "count":
        message = (
            f"Each row was taken for `count` trials with the same {outcome}. If it is one, give --count none."
        )
        warnings.append(Caveat("column_assumed", message))
        return {"tally": "count"}
    message = (
        f"Each row was taken for one trial. If {outcome} counts trials out of {found[0]}, give --count "
        f"{found[0]}."
    )
    warnings.append(Caveat("column_assumed", message))
    return {}


def is_yes_or_no(column: Column) -> bool:
    """Return whether no cell is a number other than 0 and 1."""
    return all(parse_flag(cell) is not None or try_number(str(cell)) is None for cell in column.values)


def _load(table: Table, chosen: dict[str, str], warnings: list[Caveat]) -> dict[str, str]:
    def candidates(known: tuple[str, ...]) -> list[str]:
        found = [
            name for name in _present(table, known) if name not in chosen.values() and not _of_the_reply(name)
        ]
        columns = (table.columns[name] for name in found)
        return [
            name
            for name, column in zip(found, columns, strict=True)
            if any(try_number(str(cell)) is not None for cell in column.values[:1000])
        ]

    named = candidates(names.LOAD)
    varying = [name for name in named if len(table.columns[name].values) > 1]
    for name in named if varying else ():
        if name not in varying:
            value = table.columns[name].values[0]
            message = (
                f"{name} is {value} in every row of {table.name}, so {varying[0]} was taken as the load."
            )
            warnings.append(Caveat("no_curve", message))
    if len(varying) > 1:
        message = f"{varying[0]} was taken as the load. To use {listed(varying[1:])} instead, give --load."
        warnings.append(Caveat("column_assumed", message))
    if named:
        return {"load": (varying or named)[0]}
    for name in candidates(names.MAYBE_LOAD):
        if _varies_among_samples(table, name, chosen):
            chosen.setdefault("output", name)
            continue
        message = f"{name} was taken as the load: the tokens in the prompt. If it is not, give --load none."
        warnings.append(Caveat("column_assumed", message))
        return {"load": name}
    return {}


def _of_the_reply(name: str) -> bool:
    *parents, last = name.split(".")
    return last in (*names.MAYBE_LOAD, "token_count") and not set(parents[-1:]).isdisjoint(names.OF_THE_REPLY)


def _varies_among_samples(table: Table, name: str, chosen: Mapping[str, str]) -> bool:
    """Return whether a length differs between samples of one problem, and so cannot be their prompt's.

    A few lengths for each problem are a sweep of loads.
    """
    if "problem" not in chosen:
        return False
    problems, column = table.columns[chosen["problem"]], table.columns[name]
    pairs = len(np.unique(problems.codes.astype(np.int64) * len(column.values) + column.codes))
    return pairs > 1.5 * len(problems.values) and len(column.values) > pairs / len(problems.values) * 1.5
