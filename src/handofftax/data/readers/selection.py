"""What the user says about the data: which column plays which part, and which rows to keep."""

import difflib
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from handofftax.core.errors import BadInput
from handofftax.core.numbers import is_missing, parse_flag, plain, try_number
from handofftax.data.files import field_name
from handofftax.data.files.table import Cell, Flags, Table

NO_COLUMN = "none"
_UNIT = re.compile(r"_?[(\[](tokens|usd|\$|%|[01]/[01]|y/n)[)\]]$")
Where = str | Sequence[str] | Mapping[str, object]


@dataclass(frozen=True)
class Condition:
    """A column equals one of these values, or with `negated`, none of them."""

    column: str
    values: tuple[str, ...]
    negated: bool = False

    def accepts(self, cell: Cell) -> bool:
        return any(_same(cell, value) for value in self.values) != self.negated

    def __str__(self) -> str:
        return f"{self.column}{'!=' if self.negated else '='}{' or '.join(self.values)}"


def parse_where(where: Where) -> list[Condition]:
    """Parse conditions such as `COL=VALUE` and `COL!=VALUE`. Values given for one column are alternatives."""
    if isinstance(where, Mapping):
        lists = {key: value if isinstance(value, list | tuple) else [value] for key, value in where.items()}
        where = [f"{key}={value}" for key, values in lists.items() for value in values]
    grouped = defaultdict(list)
    for text in [where] if isinstance(where, str) else where:
        column, equals, value = text.partition("=")
        if not equals or not field_name(column.removesuffix("!")):
            raise BadInput(f"--where takes COL=VALUE or COL!=VALUE, not {text!r}.")
        grouped[field_name(column.removesuffix("!")), column.endswith("!")].append(
            value.removeprefix("=").strip()
        )
    return [Condition(column, tuple(values), negated) for (column, negated), values in grouped.items()]


def rows_where(table: Table, conditions: Iterable[Condition]) -> Flags:
    kept = np.ones(len(table), np.bool_)
    for condition in conditions:
        kept &= table.columns[named_column(table, condition.column, "--where")].holds(condition.accepts)
    return kept


def find_column(table: Table, name: str) -> str | None:
    """Return a column of this name, or else the only one that has it under a prefix or before a unit."""
    if name in table.columns:
        return name
    alike = [column for column in table.columns if _UNIT.sub("", column).rpartition(".")[2] == name]
    return alike[0] if len(alike) == 1 else None


def named_column(table: Table, given: str, option: str) -> str:
    if found := find_column(table, ".".join(map(field_name, given.split(".")))):
        return found
    close = difflib.get_close_matches(field_name(given), table.columns, 1)
    hint = f"Did you mean {close[0]}?" if close else f"Its columns are {listed(table.columns)}."
    raise BadInput(f"{option}: {table.name} has no column {given!r}. {hint}")


def label(cell: Cell) -> str:
    """Return a cell as a name, so that `3`, `3.0` and ` 3` are one."""
    if isinstance(cell, str):
        text = cell.strip()
        return text[:-2] if text.endswith(".0") and text[:-2].isdigit() else text
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else str(cell)


def listed(names: Collection[object], most: int = 15) -> str:
    shown = ", ".join(str(name)[:300] for name in list(names)[:most])
    return shown + (f" and {len(names) - most} more" if len(names) > most else "")


def _same(cell: Cell, wanted: str) -> bool:
    text = label(cell)
    if plain(text) == plain(wanted):
        return True
    if (number := try_number(wanted)) is not None and number == try_number(text):
        return True
    if len(wanted) > 1 and (flag := parse_flag(wanted)) is not None:
        return flag == parse_flag(cell)
    return not wanted and is_missing(cell)
