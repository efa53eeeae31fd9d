"""A list or an object that a table holds as text."""

import ast
import json
import re
import warnings
from typing import Any

_QUOTED = r"""'(?:[^'\\]|\\.)*+'?|"(?:[^"\\]|\\.)*+"?"""
_ARRAY = re.compile(rf"""({_QUOTED})(\s+(?=['"]))?|\barray\(|,\s*dtype=[\w'<]+(?=\))""", re.DOTALL)
_LONGEST_IN_PYTHON = 100_000


def parse_cell(text: str) -> list[Any] | dict[str, Any] | None:
    """Read a cell as JSON, or as pandas writes lists and arrays. Return None if the text is neither."""
    text = text.strip()
    if text[:1] + text[-1:] not in ("[]", "{}"):
        return None
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = _in_python(text) if len(text) < _LONGEST_IN_PYTHON else None
    return value if isinstance(value, list | dict) else None


def _without_numpy(part: re.Match[str]) -> str:
    """Return a match of `_ARRAY` as plain Python: a quoted item, the start of an array, or its dtype."""
    quoted, space_before_next = part.groups()
    if quoted:
        # numpy puts no commas between its items, and Python would join them into one.
        return f"{quoted}," if space_before_next else quoted
    return "(" if part[0] == "array(" else ""


def _in_python(text: str) -> object:
    spelled = _ARRAY.sub(_without_numpy, text)
    try:
        with warnings.catch_warnings(action="ignore"):
            return json.loads(json.dumps(ast.literal_eval(spelled)))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None


def is_total(cell: object) -> bool:
    """Return whether the cell is the label of a spreadsheet's row of totals."""
    label = cell.strip(" :").casefold() if isinstance(cell, str) else ""
    return label in ("total", "totals", "grand total", "sum", "summe", "gesamt")
