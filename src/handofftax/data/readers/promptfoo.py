"""promptfoo's JSON and JSON Lines output."""

from __future__ import annotations

import json
from collections.abc import Iterable

from handofftax.core.caveats import Caveat
from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import objects
from handofftax.data.readers.fields import Object, as_object, as_text, at
from handofftax.data.readers.records import Call, Reading

FORMAT = "promptfoo"
_PROVIDER_ERROR = 2


def matches(value: Object) -> bool:
    return any(
        "success" in r and "provider" in r and ("vars" in r or "testIdx" in r) for r in _results(value)[:1]
    )


def read(values: Iterable[Object], into: Reading) -> None:
    unchecked = 0
    for number, result in enumerate((result for value in values for result in _results(value)), 1):
        if result.get("failureReason") == _PROVIDER_ERROR or at(result, "response", "error"):
            into.left_out["calls that ended in an error"] += 1
            continue
        unchecked += at(result, "gradingResult", "reason") == "No assertions"
        usage = decode_usage(as_object(at(result, "response", "tokenUsage")))
        model = as_text(at(result, "provider", "label") or at(result, "provider", "id"))
        variables = as_object(result.get("vars"))
        row = {
            "success": result.get("success"),
            # With --repeat, each repeat of a test has an index of its own.
            "problem": json.dumps(variables, sort_keys=True, default=str)
            if variables
            else result.get("testIdx"),
            "model": model,
            "arm": at(result, "prompt", "label"),
            "load": usage.prompt_tokens or None,
            "answer": as_text(at(result, "response", "output")),
            "cost": result.get("cost"),
            "scores": {"score": result.get("score")} | as_object(result.get("namedScores")),
            "metadata": variables,
        }
        into.outcomes.append((number, row))
        if usage.prompt_tokens:
            into.calls.append(Call(conversation=f"{into.name}#{number}", model=model, usage=usage))
    if unchecked:
        message = (
            f"{unchecked} of promptfoo's results had no assertions, so they passed whatever the model said."
        )
        into.warnings.append(Caveat("vacuous", message))


def _results(value: Object) -> list[Object]:
    return objects(at(value, "results", "results")) or objects(value.get("results")) or [value]
