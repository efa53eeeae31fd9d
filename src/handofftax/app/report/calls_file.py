"""A study's calls as JSON Lines or CSV."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Mapping

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "＝", "＋", "－", "＠")


def json_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    return (json.dumps(call) + "\n" for call in calls)


def csv_lines(calls: Iterable[Mapping[str, object]]) -> Iterator[str]:
    """Text that a spreadsheet would run as a formula gets an apostrophe before it."""
    buffer = io.StringIO()
    writer = csv.writer(buffer, quoting=csv.QUOTE_NONNUMERIC)
    for number, call in enumerate(calls):
        if number == 0:
            yield "\ufeff"  # Without it, Excel reads UTF-8 as something else.
            writer.writerow(call)
        writer.writerow(map(_inert, call.values()))
        yield buffer.getvalue()
        buffer.seek(0)
        buffer.truncate()


def _inert(value: object) -> object:
    if isinstance(value, Mapping | list | tuple):
        return json.dumps(value)
    risky = isinstance(value, str) and (
        value.startswith(_FORMULA_STARTS) or value.lstrip().startswith(_FORMULA_STARTS)
    )
    return f"'{value}" if risky else value
