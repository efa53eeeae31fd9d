"""Recordings made fit to send: valid on every protocol, with the tools and instructions that they omit."""

import heapq
import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import blake2b
from itertools import accumulate
from typing import Any

from msgspec.structs import replace

from handofftax.core.calls import Model, Reply, Request
from handofftax.core.errors import BadInput
from handofftax.core.handoff.cut import opening_length
from handofftax.core.handoff.turns import OWN_MESSAGES
from handofftax.core.messages import Message, Tool, ToolCall, tools_text
from handofftax.core.secrets import Secrets
from handofftax.core.wire.content import encode_arguments
from handofftax.data.recordings import Recording, call_without
from handofftax.tasks.base import Episode, Step, Task

MOST_RECORDINGS = 200
FEWEST_ACTIONS = 4

_STAND_IN_SYSTEM = "You are an agent at work on the user's task. Carry on with it, using your tools."
_JSON_TYPES = {str: "string", bool: "boolean", int: "number", float: "number", list: "array", dict: "object"}


@dataclass(frozen=True)
class Script:
    run: str
    messages: tuple[Message, ...]
    tools: tuple[Tool, ...]
    keep_first: int | None
    """The worked examples that every run opens with, which a handoff keeps. None where there are none."""

    @cached_property
    def opening(self) -> int:
        return opening_length([OWN_MESSAGES.read(message) for message in self.messages], self.keep_first)

    @cached_property
    def actions(self) -> list[int]:
        """The places of the agent's turns."""
        places = range(self.opening, len(self.messages))
        return [place for place in places if self.messages[place].role == "assistant"]

    @cached_property
    def loads(self) -> list[int]:
        """An estimate of the prompt that ends before each place."""
        sizes = (OWN_MESSAGES.read(message).tokens for message in self.messages)
        return list(accumulate(sizes, initial=len(tools_text(self.tools)) // 4))


@dataclass(frozen=True)
class Scripts:
    """The runs to replay, in order, with those known to have succeeded first."""

    each: list[Script]
    rebuilt_tools: int
    stand_in_systems: int
    """How many of them had tools worked out from their calls, and how many got instructions of ours."""
    secrets: Secrets
    """The secrets in the recordings. The scripts hold placeholders for them."""

    def guard(self, model: Model) -> Model:
        """Hide the same secrets in replies, since a model that was trained on these runs may know them."""

        async def guarded(request: Request) -> Reply:
            reply = await model(request)
            calls = tuple(call_without(call, self.secrets) for call in reply.tool_calls)
            return replace(reply, text=self.secrets.hide(reply.text), tool_calls=calls)

        return guarded

    def task(self, name: str) -> Task:
        """Return a task whose content is the study's identity, so that other transcripts are never pooled
        with these.
        """
        content = blake2b(digest_size=8)
        for script in self.each:
            content.update(b"".join(message.digest for message in script.messages))
            content.update(tools_text(script.tools).encode())
        return Task(
            name=name,
            episode=lambda index, _: _episode(self.each[index % len(self.each)]),
            depth=max(len(script.actions) for script in self.each),
            settings={"digest of transcripts": content.hexdigest()},
            size=len(self.each),
            lengths=tuple(len(script.actions) for script in self.each),
            max_output_tokens=2048,
            labelled=False,
        )


def _episode(script: Script) -> Episode:
    steps = [Step(script.messages[place - 1].content) for place in script.actions]
    return Episode("", steps, tools=script.tools, examples=script.messages[: script.opening])


def scripts_of(
    recordings: Iterable[Recording], *, system: str | None = None, tools: Sequence[Tool] = (), seed: int = 0
) -> Scripts:
    """Turn recordings into scripts, which hold no secret.

    `system` and `tools` serve the recordings that have none of their own.
    """
    secrets = Secrets()

    def long_ones() -> Iterator[Recording]:
        for recording in recordings:
            # A run that is not replayed may be the only one that shows a value to be a password.
            recording.teach(secrets)
            if sum(message.role == "assistant" for message in recording.messages) >= FEWEST_ACTIONS:
                yield recording

    def rank(recording: Recording) -> tuple[int, bytes]:
        lot = blake2b(
            b"%d" % seed + b"".join(message.digest for message in recording.messages), digest_size=8
        )
        return {True: 0, None: 1, False: 2}[recording.succeeded], lot.digest()

    kept = heapq.nsmallest(MOST_RECORDINGS, long_ones(), key=rank)
    if not kept:
        raise BadInput(
            f"No run can be replayed: that takes the text of {FEWEST_ACTIONS} steps or more, and these files "
            "hold only shorter runs, or only token counts."
        )
    given = Recording(run="", messages=(Message("system", system or ""),), tools=tuple(tools))
    given.teach(secrets)
    given, *kept = (recording.without(secrets) for recording in (given, *kept))
    system, tools = given.messages[0].content, given.tools
    histories = [_valid(recording.messages) for recording in kept]
    called = _tools_called(histories)
    keep_first = _worked_examples(histories)
    scripts, rebuilt, stand_ins = [], 0, 0
    for recording, history in zip(kept, histories, strict=True):
        known = {_name(tool.name): tool for tool in recording.tools or tools}
        used = {call.name for message in history for call in message.tool_calls}
        # Without definitions, the agent is offered all that it was ever seen to call.
        missing = sorted(used - known.keys() if known else called.keys() if used else ())
        offered = [Tool(name, tool.description, tool.parameters) for name, tool in known.items()]
        rebuilt += bool(missing)
        if history[0].role != "system" and (system or used):
            stand_ins += not system
            history = (Message("system", system or _STAND_IN_SYSTEM), *history)
        scripts.append(
            Script(recording.run, history, (*offered, *map(called.__getitem__, missing)), keep_first)
        )
    return Scripts(scripts, rebuilt, stand_ins, secrets)


def renumbered(messages: Iterable[Message], stem: str) -> Iterator[Message]:
    """Give tool calls fresh ids, since providers limit an id's length and letters and refuse repeats."""
    ids: dict[str, str] = {}
    made = 0
    for message in messages:
        calls = []
        for call in message.tool_calls:
            made += 1
            ids[call.id] = f"{stem}{made:08d}"
            calls.append(ToolCall(ids[call.id], call.name, call.arguments))
        answered = ids.get(message.tool_call_id, "")
        yield Message(message.role, message.content, tuple(calls), answered, message.is_error)


def _valid(messages: Sequence[Message]) -> tuple[Message, ...]:
    """Mend a history so that each call is followed at once by one result, the user speaks first, and no turn
    is empty.
    """
    valid: list[Message] = []
    results = {place: message for place, message in enumerate(messages) if message.role == "tool"}
    for place, message in enumerate(messages):
        if message.role == "tool" or not (message.content.strip() or message.tool_calls):
            continue
        if message.role != "assistant":
            # Chat templates take instructions only at the start.
            late = message.role == "system" and valid and valid[-1].role != "system"
            valid.append(Message("user" if late else message.role, message.content))
            continue
        if not valid or valid[-1].role in ("system", "assistant"):
            valid.append(Message("user", "Carry on."))
        calls = [
            ToolCall(
                f"{place}.{number}", _name(call.name), json.dumps(encode_arguments(call), ensure_ascii=False)
            )
            for number, call in enumerate(message.tool_calls)
        ]
        valid.append(Message("assistant", message.content.strip(), tuple(calls)))
        for ours, theirs in zip(calls, message.tool_calls, strict=True):
            # Some servers give one id to all the calls of a turn, so a result is taken only once.
            later = (at for at, each in results.items() if at > place and each.tool_call_id == theirs.id)
            result = results.pop(next(later, -1), None)
            words = (result and result.content) or "(no result)"
            valid.append(
                Message("tool", words, tool_call_id=ours.id, is_error=bool(result and result.is_error))
            )
    return tuple(renumbered(valid, "c"))


def _name(tool: str) -> str:
    return re.sub(r"[^a-zA-Z0-9_-]", "_", tool)[:64] or "tool"


def _tools_called(histories: Iterable[Sequence[Message]]) -> dict[str, Tool]:
    """Return each tool's schema as far as its calls show it.

    An argument is required if every call gave it.
    """
    seen: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for history in histories:
        for call in (call for message in history for call in message.tool_calls):
            seen[call.name].append(encode_arguments(call))
    return {name: Tool(name, "", _schema(calls)) for name, calls in seen.items()}


def _schema(values: Sequence[Any]) -> dict[str, Any]:
    kinds = {_JSON_TYPES[type(value)] for value in values if value is not None}
    if len(kinds) != 1:
        return {}
    given = [value for value in values if value is not None]
    if (kind := kinds.pop()) == "array":
        return {"type": kind, "items": _schema([item for value in given for item in value])}
    if kind != "object":
        return {"type": kind}
    keys = dict.fromkeys(key for value in given for key in value)
    return {
        "type": kind,
        "properties": {key: _schema([value[key] for value in given if key in value]) for key in keys},
        "required": [key for key in keys if all(key in value for value in given)],
    }


def _worked_examples(histories: Sequence[Sequence[Message]]) -> int | None:
    """Count the turns that all runs share, replies included, before their users ask for different things."""
    spoken = [[message for message in history if message.role != "system"] for history in histories]
    for place, turns in enumerate(zip(*spoken, strict=False)):
        if len(set(turns)) > 1:
            parted_by_users = len(turns) >= 3 and all(turn.role == "user" for turn in turns)
            return place if parted_by_users and place > 1 else None
    return None
