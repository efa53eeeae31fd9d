"""A user's cases and policies, read."""

import json
import os
import re
from collections.abc import Iterable, Mapping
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

MOST_CASE_BYTES = 120_000
"""Linux refuses an environment variable of more than 128 KiB."""

_TABLES = (".csv", ".tsv", ".xlsx", ".parquet")

FilePath = str | os.PathLike[str]


def read_cases(source: FilePath | Iterable[Any]) -> list[Any]:
    """A file's lines as they are; the rows of a table or a JSON array as JSON; or Python values."""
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
        cases = [case_text(row) for _, row in files.read_rows(Path(source))]
    else:
        cases = _lines(files.read_text(Path(source)), Path(source))
    if not cases:
        raise BadInput("There are no cases: give one a line.")
    return cases


def doubtful_rows(source: FilePath | Iterable[Any]) -> list[str]:
    """Return a sentence for each row of a table that looks like its totals or its units, and not a case."""
    if not isinstance(source, str | os.PathLike) or Path(source).suffix.lower() not in _TABLES:
        return []
    rows = files.read_rows(Path(source))
    records, found = list(rows), []
    if len(records) < 3:
        return []
    (first_line, first), (last_line, last) = records[0], records[-1]
    figures = [
        name for name in first if all(try_number(str(row.get(name))) is not None for _, row in records[1:])
    ]
    if any(first[name] and try_number(str(first[name])) is None for name in figures):
        found.append(f"{rows.place(first_line)} looks like a row of units.")
    if any(map(is_total, last.values())):
        found.append(f"{rows.place(last_line)} looks like a row of totals.")
    return [f"{each} It is run as a case, so delete it if it is not one." for each in found]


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
    """A command gets its case in an environment variable."""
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
    """Every spelling of one agent is one policy."""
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
    """From JSON Lines, a JSON array or a table; or from Python values."""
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
