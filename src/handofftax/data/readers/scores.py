"""Outcomes that were exported apart from their traces, joined to them by id."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import PurePath

from handofftax.core.errors import BadInput
from handofftax.data.files import field_name
from handofftax.data.files.rows import Record
from handofftax.data.files.table import Column, Table
from handofftax.data.readers import names
from handofftax.data.readers.records import Call, Score
from handofftax.data.readers.selection import find_column, label, listed


def ids_in(table: Table) -> list[str]:
    """Return the id of what each row describes, or an empty list if no column says."""
    ids = [table.columns[column] for column in (*names.SCORED, *names.PROBLEM) if column in table.columns]
    return [
        next(filter(None, (label(column[row]) for column in ids)), "")
        for row in range(len(table) if ids else 0)
    ]


def with_id_from_path(table: Table, runs: Collection[str]) -> Table:
    """Give one run's report its id, where only its folder or its file name says which run it is of."""
    if len(table) != 1 or any(ids_in(table)):
        return table
    path = PurePath(table.name)
    if run := next((part for part in (path.stem, *reversed(path.parent.parts)) if part in runs), None):
        return replace(table, columns=table.columns | {"instance_id": Column.constant(run, 1)})
    return table


def ids_of_one_run(calls: Iterable[Call]) -> set[str]:
    named = Counter(
        id for id, _ in {(id, c.conversation) for c in calls for id in (*c.scored_as, c.conversation)}
    )
    return {id for id, runs in named.items() if id and runs == 1}


def from_table(table: Table, name: str) -> list[Score]:
    """Read scores from one row a score (`name`, `value`) or one column a score.

    Any other table gives none.
    """
    scored = ids_in(table)
    rows = range(len(scored))
    if own := find_column(table, field_name(name)):
        return [Score(scored[row], name, table.columns[own][row]) for row in rows]
    values = [
        table.columns[column] for column in ("string_value", "value", "score") if column in table.columns
    ]
    if "name" not in table.columns or not values:
        return []
    return [
        Score(
            scored[row],
            label(table.columns["name"][row]),
            next((v[row] for v in values if label(v[row])), None),
        )
        for row in rows
    ]


def joined(
    scores: Sequence[Score], name: str, calls: Iterable[Call], left_out: Counter[str]
) -> Iterator[Record]:
    """Yield one row for each run that a score names. Its load is the largest of the calls that it covers."""
    latest = {score.of: score.value for score in scores if field_name(score.name) == field_name(name)}
    if not latest:
        known = sorted({score.name for score in scores})
        found = (
            f"There are: {listed(known)}." if known else "Add the file that holds it, with a column of ids."
        )
        raise BadInput(f"--score: no score is named {name!r}. {found}")
    covered = defaultdict(list)
    for call in calls:
        if scored := next((id for id in (*call.scored_as, call.conversation) if id and id in latest), None):
            covered[scored, call.conversation].append(call)
        else:
            left_out[f"calls with no {name} score (outcomes only)"] += 1
    if not covered:
        raise BadInput(
            f"--score: no {name} score names a trace, conversation or instance that was read. "
            f"The scores are of {listed(latest, 3)}."
        )
    left_out["scores of no trace that was read"] += len(latest) - len({scored for scored, _ in covered})
    for number, ((scored, _), its_calls) in enumerate(covered.items(), 1):
        peak = max(its_calls, key=lambda call: call.usage.prompt_tokens)
        row = {"problem": scored, "sample": number, "load": peak.usage.prompt_tokens, "turns": len(its_calls)}
        yield number, row | {field_name(name): latest[scored], "model": peak.model}
