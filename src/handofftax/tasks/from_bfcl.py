"""Rows in the layout of the Berkeley Function Calling Leaderboard, as episodes of one tool call."""

from collections.abc import Mapping
from typing import Any

from handofftax.core.calls import Checks
from handofftax.core.errors import BadInput
from handofftax.core.wire.content import encode_arguments, objects
from handofftax.tasks.grading import matches

ACCEPTED = "accepted_arguments"
"""The key of a step that lists the values that each argument may take. An empty text makes it optional."""

_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}


def is_bfcl(row: Mapping[str, Any]) -> bool:
    return all(isinstance(row.get(key), list) and row[key] for key in ("question", "function"))


def as_episode(row: Mapping[str, Any]) -> dict[str, Any]:
    turns, truths = row["question"], objects(row.get("ground_truth"))
    turns = turns[0] if len(turns) == 1 and isinstance(turns[0], list) else turns
    if len(truths) != 1 or len(truths[0]) != 1 or len(objects(turns)) != len(turns):
        raise BadInput(
            f'The function-calling record {row.get("id", "")} needs one turn, and one call in "ground_truth".'
        )
    ((name, accepted),) = truths[0].items()
    if not isinstance(accepted, dict) or not all(isinstance(each, list) for each in accepted.values()):
        raise BadInput(f'"ground_truth" of {row.get("id", name)} must list the values of each argument.')
    call = {"name": _tool_name(name), "arguments": _example(accepted)}
    tools = [
        each | {"name": _tool_name(each.get("name")), "parameters": _schema(each.get("parameters", {}))}
        for each in objects(row["function"])
    ]
    system = "\n\n".join(str(each.get("content")) for each in turns if each.get("role") == "system")
    step = {"input": turns, "call": call, ACCEPTED: accepted}
    return {"id": row.get("id"), "system": system, "tools": tools, "steps": [step]}


def _tool_name(name: object) -> str:
    """Return a tool's name without dots, which providers refuse."""
    return str(name).replace(".", "_")


def _schema(value: Any) -> Any:
    """Return the schema with JSON Schema's names for Python's types."""
    if not isinstance(value, dict):
        return value
    return {
        key: _TYPES.get(each, each) if key == "type" and isinstance(each, str) else _schema(each)
        for key, each in value.items()
    }


def _example(value: Any) -> Any:
    """Return the first accepted value. An object lists the values of its fields in turn."""
    if isinstance(value, list):
        return list(map(_example, value))
    if not isinstance(value, dict):
        return value
    listed = {key: each if isinstance(each, list) else [each] for key, each in value.items()}
    return {key: _example(each[0]) for key, each in listed.items() if each and each[0] != ""}


def _fits(given: Any, wanted: Any) -> bool:
    if isinstance(wanted, list):
        return isinstance(given, list) and len(given) == len(wanted) and all(map(_fits, given, wanted))
    if not isinstance(wanted, dict):
        return matches(given, wanted)
    listed = {key: each if isinstance(each, list) else [each] for key, each in wanted.items()}
    return isinstance(given, dict) and all(
        any(_fits(given.get(key, ""), each) for each in values) for key, values in listed.items()
    )


def call_checks(name: str, accepted: Mapping[str, Any], reply: str) -> Checks:
    """Grade a reply's calls as any step with a right call does, but with several values accepted."""
    calls = getattr(reply, "tool_calls", ())
    made = any(call.name == name and _fits(encode_arguments(call), accepted) for call in calls)
    return {"answer": made, "format": bool(calls), "strict": made and len(calls) == 1}
