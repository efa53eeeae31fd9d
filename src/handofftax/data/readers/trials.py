"""A table's rows as graded trials. A row that cannot be used is counted, never guessed at."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from handofftax.core.caveats import Caveat
from handofftax.core.errors import BadInput
from handofftax.core.numbers import is_missing, parse_flag, plain, try_number
from handofftax.core.usage import MOST_TOKENS
from handofftax.data.files.table import Cell, Column, Flags, Floats, Table
from handofftax.data.readers import names
from handofftax.data.readers.columns import is_yes_or_no
from handofftax.data.readers.faults import counted_errors, ended_in_error
from handofftax.data.readers.selection import find_column, label

MOST_TRIALS = 10**9 - 1
NUMBERS = ("load", "output", "cost", "note_cost", "handoffs", "turns")
LABELS = ("file", "problem", "sample", "step", "answer", "model", "arm", "thinking", "setting")
_TOTAL = re.compile(r"(grand |sub)?(totals?|sum|summe|average|mean|overall):?")
_SUM = re.compile(r"(^|[._])(total|sum)(_|$)")
_SERVER_COUNT = re.compile(r"(prompt|input)_token")


@dataclass(frozen=True)
class Trials:
    failures: Floats
    count: Floats
    """The trials that each row stands for."""
    numbers: dict[str, Floats]
    """The values for one trial of each part in `NUMBERS`, with NaN where they are unknown."""
    labels: dict[str, Column]
    """The values of each part in `LABELS`, with empty text where they are unknown."""

    def __len__(self) -> int:
        return len(self.count)

    def has(self, part: str) -> bool:
        if part in self.numbers:
            return not np.isnan(self.numbers[part]).all()
        return any(self.labels[part].values)

    def take(self, rows: Flags) -> Trials:
        if rows.all():
            return self
        numbers = {part: values[rows] for part, values in self.numbers.items()}
        labels = {part: column.take(rows) for part, column in self.labels.items()}
        return Trials(self.failures[rows], self.count[rows], numbers, labels)

    @classmethod
    def joined(cls, parts: Sequence[Trials]) -> Trials:
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.failures for part in parts]),
            np.concatenate([part.count for part in parts]),
            {name: np.concatenate([part.numbers[name] for part in parts]) for name in NUMBERS},
            {name: Column.joined([part.labels[name] for part in parts]) for name in LABELS},
        )


def without_totals(table: Table, left_out: Counter[str]) -> Table:
    """Return the table without the last rows that sum the others, as a spreadsheet's often do."""
    columns = list(table.columns.values())[:2]
    end = len(table)
    while end > max(len(table) - 3, 1) and any(_is_total(column, end - 1) for column in columns):
        end -= 1
    if end == len(table):
        return table
    left_out["rows of totals"] += len(table) - end
    return table.take(np.arange(end))


def _is_total(column: Column, row: int) -> bool:
    return bool(
        _TOTAL.fullmatch(plain(label(column[row]))) and (column.codes == column.codes[row]).sum() == 1
    )


def read_trials(
    table: Table,
    chosen: Mapping[str, str],
    pass_mark: float | None,
    left_out: Counter[str],
    warnings: list[Caveat],
) -> Trials:
    outcome = chosen.get("success") or chosen["failure"]
    failures, count = _outcomes(table, chosen, pass_mark)
    usable = ~np.isnan(failures)
    if "attempted" in table.columns:
        skipped = table.columns["attempted"].floats(parse_flag) == 0
        left_out["rows that were not attempted"] += int((skipped & usable).sum())
        usable &= ~skipped
    if (unread := np.isnan(failures)).any():
        _report_unread(table, outcome, unread, "left out", warnings)
        left_out[f"rows with no readable {outcome}"] += int(unread.sum())
    if "count" in chosen and (counted := counted_errors(table, chosen, failures)).any():
        failures, count = failures - counted, count - counted
        left_out["trials that ended in an error"] += int(counted[usable].sum())
    errors = usable & ended_in_error(table, chosen, usable & (failures > 0) & (failures == count), usable)
    left_out["rows that ended in an error"] += int(errors.sum())
    usable &= ~errors
    left_out["rows of no trials"] += int((usable & (count == 0)).sum())
    unknown, unnamed = np.broadcast_to(np.nan, len(table)), Column.constant("", len(table))
    numbers = {
        part: table.numbers(chosen[part], whole="cost" not in part) if part in chosen else unknown
        for part in NUMBERS
        if part != "load"
    }
    numbers = {
        part: np.where(np.abs(v) > MOST_TOKENS, np.nan, v) if part in chosen else v
        for part, v in numbers.items()
    }
    for part in numbers.keys() & chosen.keys():
        if _SUM.search(chosen[part]) and part != "handoffs":
            numbers[part] = numbers[part] / np.maximum(count, 1)
    numbers["load"] = read_loads(table, chosen["load"]) if "load" in chosen else unknown
    for part in filter(chosen.__contains__, NUMBERS):
        fate = "kept off the curve" if part == "load" else "read without it"
        _report_unread(table, chosen[part], np.isnan(numbers[part]) & usable, fate, warnings)
    labels = {part: _labels(table, chosen[part], part) if part in chosen else unnamed for part in LABELS}
    if settings := [name for known in names.SETTINGS if (name := find_column(table, known))]:
        labels["setting"] = Column.of(
            ", ".join(f"{name}={label(table.columns[name][row])}" for name in settings)
            for row in range(len(table))
        )
    labels["file"] = Column.constant(table.name, len(table))
    return Trials(failures, count, numbers, labels).take(usable & (count > 0))


def read_loads(table: Table, name: str) -> Floats:
    loads = table.numbers(name)
    if name.rpartition(".")[2] == "input_tokens":
        # Anthropic's names, under which cached tokens are counted beside the input.
        for cached in ("cache_read_input_tokens", "cache_creation_input_tokens"):
            if (column := name.removesuffix("input_tokens") + cached) in table.columns:
                loads = loads + np.nan_to_num(table.numbers(column))
    # A level of added context can be 0. A server's count of a prompt cannot: there 0 means unknown.
    least = 1 if _SERVER_COUNT.search(name) else 0
    return np.where((loads >= least) & (loads <= MOST_TOKENS), loads, np.nan)


def _labels(table: Table, name: str, part: str) -> Column:
    column = table.columns[name]
    if part == "thinking":
        numbers = np.full(len(column.values), np.nan)
        numbers[column.codes] = table.numbers(name)
        budgets = dict(zip(column.values, numbers.tolist(), strict=True))
        return column.recoded(lambda cell: label(budgets[cell]) if budgets[cell] >= 0 else plain(label(cell)))
    if part in ("model", "arm", "answer"):
        spellings: dict[str, str] = {}
        return column.recoded(
            lambda cell: spellings.setdefault(plain(label(cell)).removesuffix("."), label(cell))
        )
    return column.recoded(label)


def _outcomes(table: Table, chosen: Mapping[str, str], pass_mark: float | None) -> tuple[Floats, Floats]:
    """Return the failures and trials of each row, with NaN failures where the row cannot be read."""
    name = chosen.get("success") or chosen["failure"]
    column = table.columns[name]
    flags = column.floats(parse_flag)
    counted = "count" in chosen
    trials = chosen.get("count") or chosen.get("tally")
    count = table.numbers(trials) if trials else np.ones(len(table))
    if pass_mark is not None:
        scores = table.numbers(name, whole=False)
        hits = np.where(np.isnan(scores), flags, scores >= pass_mark) * count
    elif is_yes_or_no(column) and not (counted and _are_counts(column)):
        hits = flags * count
    elif counted:
        hits = _counts(table, name, count)
    elif "success" in chosen and "failure" in chosen:
        hits = table.numbers(name)
        count = hits + table.numbers(chosen["failure"])
    else:
        row = int(np.argmax(column.holds(lambda c: parse_flag(c) is None and try_number(str(c)) is not None)))
        raise BadInput(
            f"{table.place(row)}: {name} is {label(column[row])[:40]}, neither a pass nor a fail. If it is "
            "a score, give the least that passes with --pass-mark. If it is a count or a rate, name the "
            "trials with --count.",
            "ambiguous",
        )
    impossible = (
        (hits < 0)
        | (hits > count)
        | (count > MOST_TRIALS)
        | (hits != hits.round())
        | (count != count.round())
    )
    if (impossible := impossible & ~np.isnan(hits + count)).any():
        row = int(np.argmax(impossible))
        raise BadInput(
            f"{table.place(row)}: {name} gives {hits[row]:g} of {count[row]:g} trials, which cannot be."
        )
    return (count - hits if "success" in chosen else hits + 0 * count), count


def _are_counts(column: Column) -> bool:
    """Return whether the outcomes are counts.

    Beside a count, 0 and 1 are counts too. Only words say that all of a row's trials went one way.
    """
    return not any(_is_word(cell) for cell in column.values)


def _is_word(cell: Cell) -> bool:
    return parse_flag(cell) is not None and (isinstance(cell, bool) or try_number(str(cell)) is None)


def _counts(table: Table, name: str, count: Floats) -> Floats:
    is_rate = re.search(r"rate|acc|score|share|mean|%|pct|percent", name) is not None
    values = table.numbers(name, whole=not is_rate)
    known = values[~np.isnan(values)]
    in_percent = any("%" in str(cell) for cell in table.columns[name].values)
    if re.search(r"%|pct|percent", name) and not in_percent:
        return (values / 100 * count).round()
    if not is_rate and not in_percent and ((known == known.round()).all() or (known > 1).any()):
        return values
    if (known > 1).any() and not in_percent:
        raise BadInput(
            f"{table.name}: {name} goes above 1, and may be a percentage or a count. Write percentages like "
            "85%, or call a column of counts `successes`.",
            "ambiguous",
        )
    return (values * count).round()


def _report_unread(table: Table, name: str, rows: Flags, fate: str, warnings: list[Caveat]) -> None:
    """Name the first cell that holds something, since it is likelier a slip than a gap."""
    if rows.any() and (odd := rows & ~table.columns[name].holds(is_missing)).any():
        row = int(np.argmax(odd))
        cell = label(table.columns[name][row])[:40]
        more = f", and so were {odd.sum() - 1:,} more like it" if odd.sum() > 1 else ""
        warnings.append(
            Caveat("unreadable", f"{table.place(row)}: {name} is {cell!r}. The row was {fate}{more}.")
        )
