"""A user's cases and policies, read."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from handofftax.core.errors import BadInput
from handofftax.core.numbers import try_number
from handofftax.core.policy import Policy
from handofftax.core.secrets import hide_json
from handofftax.data import files
from handofftax.data.files.cells import is_total
from handofftax.integrations.policies import PolicySource, load_policy
from handofftax.tasks.columns import USUAL_COLUMNS

MOST_CASE_BYTES = 120_000
"""Linux refuses an environment variable of more than 128 KiB."""

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")
_FEWEST_FIGURES = 2
_IN_PLACE_OF_A_NUMBER = re.compile(r"\d|^#|^\W*(?:n/?a|nan|null|none|inf|infinity)$", re.IGNORECASE)

FilePath = str | os.PathLike[str]


def read_cases(source: FilePath | Iterable[Any], tell: Callable[[str], object] = str) -> list[Any]:
    """Return a file's lines as they are, the rows of a table or a JSON array as JSON, or Python values.

    `tell` gets a sentence for each row of a table that is left out.
    """
    if isinstance(source, Mapping):
        raise BadInput("The cases are a dict, of which only the keys would be used. Give a list.")
    if not isinstance(source, str | os.PathLike):
        if files.is_rows(source) and not isinstance(source, list | tuple):
            rows = files.rows_from(source, "the cases")
            source = [{rows.header[key]: cell for key, cell in row.items()} for _, row in rows]
        try:
            cases = list(json.loads(json.dumps(list(source))))
        except (TypeError, ValueError) as error:
            raise BadInput(f"Cases are kept in the study, so each must be a JSON value: {error}.") from None
    elif Path(source).suffix.lower() in _TABLES:
        cases = [case_text(row) for row in _table_of_cases(Path(source), tell)]
    else:
        cases = _lines(files.read_text(Path(source)), Path(source))
    if not cases:
        raise BadInput("There are no cases: give one a line.")
    return cases


def _table_of_cases(path: Path, tell: Callable[[str], object]) -> list[dict[str, Any]]:
    """Read a table as a task file is read, without unnamed empty columns and rows of units or totals."""
    rows = files.read_rows(path, USUAL_COLUMNS)
    records = list(rows)
    names = [name for name in rows.header if rows.header[name] or any(row[name] for _, row in records)]
    while len(records) > 1 and _is_totals(records[-1][1], [row for _, row in records[:-1]]):
        tell(f"{rows.place(records.pop()[0])} is a row of totals, so it is left out.")
    if len(records) > _FEWEST_FIGURES:
        (line, first), others = records[0], [row for _, row in records[1:]]
        figures = {name for name in names if all(_is_number(row[name]) for row in others)}
        filled = {name for name in names if first[name] not in ("", None)}
        if filled & figures and not any(_IN_PLACE_OF_A_NUMBER.search(str(first[name])) for name in filled):
            if not filled <= figures or filled == set(names):
                raise BadInput(
                    f"{rows.place(line)} has words where all later rows have numbers, like a second header "
                    "or a row of units. Delete it, or if it is a case, move it further down."
                )
            tell(f"{rows.place(records.pop(0)[0])} is a row of units, so it is left out.")
    return [{name: row[name] for name in names} for _, row in records]


def _is_number(cell: object) -> bool:
    return try_number(str(cell)) is not None


def _is_totals(row: Mapping[str, Any], others: list[dict[str, Any]]) -> bool:
    """Return whether the row holds only numbers and a label such as "Total", which no other row has."""
    words = [name for name, cell in row.items() if cell not in ("", None) and not _is_number(cell)]
    if len(words) != 1 or len(row) == 1 or not is_total(label := row[words[0]]):
        return False
    return all(other[words[0]] != label for other in others)


def _lines(text: str, path: Path) -> list[str]:
    numbered = enumerate(re.split(r"\r\n?|\n", text), 1)
    lines = {number: line for number, line in numbered if line.strip()}
    opens = next(iter(lines.values()), "").strip()
    if opens in ("[", "[{") or (opens.startswith("[") and path.suffix.lower() == ".json"):
        items = files.parse_json(text, str(path))
        return [case_text(item) for item in items]
    if opens == "{":
        raise BadInput(f"{path} has JSON spread over several lines. Write each case on one line.")
    if path.suffix.lower() in (".jsonl", ".ndjson"):
        for number, line in lines.items():
            try:
                json.loads(line)
            except (ValueError, RecursionError):
                raise BadInput(
                    f"{path}, line {number} is not JSON. For plain lines, name the file .txt."
                ) from None
    return list(lines.values())


def case_text(case: Any) -> str:
    return case if isinstance(case, str) else json.dumps(case, ensure_ascii=False, default=str)


def require_passable(cases: Iterable[Any]) -> None:
    """Refuse any case that cannot be passed to a command in an environment variable."""
    for number, text in enumerate(map(case_text, cases), 1):
        try:
            fits = len(os.fsencode(text)) <= MOST_CASE_BYTES and "\0" not in text
        except UnicodeError:
            fits = False
        if not fits:
            raise BadInput(
                f"Case {number} cannot go in an environment variable, which holds text of at most "
                f"{MOST_CASE_BYTES:,} bytes. List an id or a file name instead."
            )


def read_policy(source: PolicySource) -> Policy:
    """Read a policy, so that every way of writing one agent gives the same policy."""
    policy = load_policy(source)
    if hide_json(options := policy.to_dict().get("options")) != options:
        raise BadInput(
            "A policy's options hold a key, and policies are stored and exported as they are. "
            "Pass the key to the agent through the environment."
        )
    if policy.hands_off:
        return policy
    return replace(policy, note_tokens=0, strategy=None, note_prompt=None, note_model=None, keep_recent=0)


def read_policies(source: FilePath | Iterable[PolicySource]) -> tuple[Policy, ...]:
    """Read policies from JSON Lines, a JSON array, a table or Python values."""
    if isinstance(source, str | os.PathLike):
        source = [_from_row(row, f"{source}, line {line}") for line, row in files.read_records(Path(source))]
    policies = tuple(dict.fromkeys(map(read_policy, source)))
    if not policies:
        raise BadInput("The list of policies is empty.")
    return policies


def _from_row(row: dict[str, Any], place: str) -> Policy:
    for name, value in row.items():
        if isinstance(value, str) and re.fullmatch(r"\s*\d{1,3}\.000\s*", value):
            raise BadInput(
                f"{place}: {name}: {value!r} may be thousands or a decimal. Write it without the point."
            )
    given = {name: value for name, value in row.items() if value != ""}
    for name, value in given.items():
        if files.field_name(name) == "options" and isinstance(value, str):  # As a table's cell holds it.
            given[name] = files.parse_json(value, f"{place}: options")
    return files.to_struct(given, Policy, place)
