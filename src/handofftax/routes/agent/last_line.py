"""The object that an agent prints or returns, and the transcript that it may name, into an outcome."""

from collections.abc import Mapping
from functools import reduce
from itertools import pairwise
from operator import add
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from handofftax.advice.recorded.tariffs import list_price
from handofftax.core.calls import Fault
from handofftax.core.errors import BadInput
from handofftax.core.policy import ONE_AGENT, Policy
from handofftax.core.usage import Usage
from handofftax.core.wire import decode_usage
from handofftax.data.readers.dataset import ReadOptions, read_dataset
from handofftax.data.readers.records import MARK_COMPACTIONS, SHRUNK
from handofftax.data.readers.runs import ExtraPrompts, Runs
from handofftax.integrations.settings import AGENTS
from handofftax.routes.agent.estimate.costs import cost_of
from handofftax.routes.agent.estimate.runs import AgentCall, AgentOutcome

_OURS = ("calls", "list_usd", "agent")
"""These are worked out here, whatever the agent says."""


def read_outcome(value: object, folder: str = "", policy: Policy = ONE_AGENT) -> AgentOutcome:
    """Read what an agent reported.

    A relative `transcript` is in `folder`. Keys that the agent gives itself prevail over it.
    """
    if not isinstance(value, dict):
        raise Fault("its result is not an object with success, loads and handoffs")
    if isinstance(refusal := value.get("policy_refused"), str):
        raise BadInput(f"The agent cannot run a policy that it was given. {refusal}", "policy_ignored")
    if isinstance(success := value.get("success"), float) and 0 < success < 1:
        # As a fault it would leave only the runs that scored 0 or 1.
        raise BadInput(f"The agent reported a success of {success:g}. Report a graded result as `score`.")
    given = {key: each for key, each in value.items() if key not in _OURS and each is not None}
    try:
        read = _from_transcript(given["transcript"], folder) if "transcript" in given else {}
        if isinstance(given.get("loads"), list):
            given["loads"] = [round(load) if isinstance(load, float) else load for load in given["loads"]]
        if isinstance(given.get("usage"), list):
            calls = [AgentCall(_usage(each), str(each.get("model") or "")) for each in given.pop("usage")]
            read = (
                {"loads": [call.usage.prompt_tokens for call in calls], "handoffs": 0} | read | _billed(calls)
            )
        for key in given.keys() & {"usage", "note_usage"}:
            usage = _usage(given[key], key)
            given[key] = msgspec.structs.replace(usage, cached_tokens=usage.cached_tokens or 0)
        if "usage" in given:
            read |= {"calls": (), "list_usd": None}
        outcome = msgspec.convert(_unfolded(read | given), AgentOutcome, strict=False)
    except (ValueError, TypeError, OverflowError, AttributeError, BadInput) as error:
        raise Fault(f"its result cannot be used: {str(error).rstrip('.')}") from None
    if outcome.success is None and outcome.score is None:
        raise Fault("its result has neither success nor score")
    if not any(outcome.loads):
        raise Fault("its result has no loads")
    if policy.hands_off and not (
        "handoffs" in given or outcome.handoffs or outcome.agent in MARK_COMPACTIONS
    ):
        # Neither a list of usage nor a file of messages marks a handoff, but the load falls at each.
        falls = sum(load < SHRUNK * before for before, load in pairwise(outcome.loads))
        return msgspec.structs.replace(outcome, handoffs=falls)
    return outcome


def _unfolded(fields: dict[str, Any]) -> dict[str, Any]:
    """Return the fields as plain values, since only then are a struct's limits checked."""
    return {key: each if key == "score" else msgspec.to_builtins(each) for key, each in fields.items()}


def _usage(given: object, key: str = "usage") -> Usage:
    if not isinstance(given, Mapping):
        raise ValueError(f"its {key} is not an object")
    if not (usage := decode_usage(given)).prompt_tokens and "prompt_tokens" not in given:
        raise ValueError(f"its {key} has no count of prompt tokens")
    return usage


def _billed(calls: list[AgentCall]) -> dict[str, Any]:
    listed = {model: list_price(model) for model in {call.model for call in calls}}
    costs = [cost_of(call, prices) for call in calls if (prices := listed[call.model])]
    return {
        "calls": calls,
        "usage": reduce(add, (call.usage for call in calls), Usage(cached_tokens=0)),
        "list_usd": sum(costs) if len(costs) == len(calls) else None,
    }


def _from_transcript(path: object, folder: str) -> dict[str, Any]:
    """Read an outcome's numbers from a transcript.

    The steps are the main agent's. Sub-agents and summaries count in the bill.
    """
    if not isinstance(path, str) or not path:
        raise ValueError("its transcript is not a path")
    where = path if path.startswith("~") else Path(folder, path)
    if (runs := read_dataset([where], ReadOptions()).runs) is None:
        raise ValueError(f"{path} holds no calls of an agent")
    steps = ~runs.summary & (~runs.side | runs.side.all())
    program = str(runs.program[int(steps.argmax())])
    return {
        "loads": runs.load[steps].round().astype(int).tolist(),
        "handoffs": int(runs.compacted[steps].sum()),
        "agent": program if program in AGENTS else None,
        **_billed([*_calls(runs), *_calls(runs.extra)]),
    }


def _calls(rows: Runs | ExtraPrompts) -> list[AgentCall]:
    columns = (rows.load, rows.output, rows.cached, rows.cache_written, rows.cache_written_1h)
    counts = np.nan_to_num(np.column_stack(columns)).round().astype(int).tolist()
    return [
        AgentCall(Usage(load, output, cached, written or None, None, hourly or None), str(rows.model[row]))
        for row, (load, output, cached, written, hourly) in enumerate(counts)
    ]
