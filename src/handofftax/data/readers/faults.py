"""The trials of a table whose call did not complete. They are commonest at heavy loads, and are no grades."""

import re
from collections.abc import Mapping

import numpy as np

from handofftax.core.errors import BadInput
from handofftax.core.numbers import is_missing, parse_flag, plain, try_number
from handofftax.data.files.table import Cell, Column, Flags, Floats, Table
from handofftax.data.readers import names
from handofftax.data.readers.selection import find_column, label

_FAULT = re.compile(
    r"^(408|413|429|5[02]\d)\b|(http|status|code|error)\W{0,3}(4\d\d|5[02]\d)\b|rate.?limit|throttl|"
    r"time.?out|timed.out|deadline.?exceeded|overloaded|resource.?exhausted|too many requests|quota|"
    r"connection.?(error|reset|refused|aborted)|econn|disconnect|bad gateway|unavailable|"
    r"(api|server|network|internal).?error|context.?(length|window).?exceeded|maximum context length",
    re.IGNORECASE,
)
_MISTAKE = re.compile(
    r"assert|wrong|incorrect|mismatch|\bexpected|syntax|pars(e|ing)|test.*fail", re.IGNORECASE
)
_OPENING = 120
"""The characters at the start of a cell in which a fault is looked for, where its column may be any text."""
_BY_CHANCE = 0.001


def ended_in_error(table: Table, chosen: Mapping[str, str], failed: Flags, graded: Flags) -> Flags:
    """Return the rows that ended in an error.

    A column that has an entry for every failed row gives the reasons for failing. There only the entries
    that name a fault of the service count.
    """
    errors = np.zeros(len(table), np.bool_)
    for name, column in table.columns.items():
        *parents, last = name.split(".")
        if name in chosen.values() and name != chosen.get("answer"):
            continue
        if last in names.STATUS:
            errors |= column.holds(_is_fault)
            errors |= failed & column.holds(lambda cell: plain(label(cell)) in ("error", "errored"))
        elif "count" not in chosen and not {*parents[-1:], last}.isdisjoint(names.ERROR):
            errors |= column.holds(_is_fault)
            if (failed & ~(noted := column.holds(_is_error))).any():
                errors |= failed & noted & ~column.holds(lambda cell: bool(_MISTAKE.search(label(cell))))
        else:
            errors |= _faults_in_text(column, failed, graded)
    return errors


def _faults_in_text(column: Column, failed: Flags, graded: Flags) -> Flags:
    """Return the rows whose text names a fault, if they all failed and chance does not explain that.

    A harness may write its error in place of the reply, or in a column of any name. A question that is only
    about time-outs is sometimes answered rightly, and so is kept.
    """

    def names_a_fault(cell: Cell) -> bool:
        return isinstance(cell, str) and try_number(cell) is None and _is_fault(cell[:_OPENING])

    named = np.zeros_like(failed)
    named[failed] = column.take(failed).holds(names_a_fault)
    is_unlikely = named.any() and failed[graded].mean() ** named.sum() < _BY_CHANCE
    return named & (is_unlikely and not column.take(graded & ~failed).holds(names_a_fault).any())


def counted_errors(table: Table, chosen: Mapping[str, str], failures: Floats) -> Floats:
    """Return how many of each row's `failures` were errors, where a row counts many trials."""
    found = {find_column(table, name) for name in names.ERROR_TALLIES} - {None, *chosen.values()}
    tallies = {name: np.nan_to_num(table.numbers(name)) for name in sorted(filter(None, found))}
    # A column that equals the failures is only another name for them.
    tallies = {name: tally for name, tally in tallies.items() if tally.any() and (tally != failures).any()}
    errors = np.asarray(sum(tallies.values(), np.zeros(len(table))))
    if not errors.any() or (errors < 0).any() or (errors > failures).any():
        return np.zeros(len(table))
    if "success" not in chosen:
        raise BadInput(
            f"{table.name}: {chosen['failure']} may or may not include the calls counted in "
            f"{' and '.join(tallies)}, and the curve depends on which. Add a column of successes and name it "
            f"with --success, or remove those calls and their column.",
            "ambiguous",
        )
    return errors


def _is_fault(cell: Cell) -> bool:
    return bool(_FAULT.search(label(cell)))


def _is_error(cell: Cell) -> bool:
    is_nothing = plain(label(cell)) in ("ok", "success", "no error", "200", "[]", "{}")
    return not (is_missing(cell) or is_nothing or parse_flag(cell) is False) or plain(label(cell)) == "error"
