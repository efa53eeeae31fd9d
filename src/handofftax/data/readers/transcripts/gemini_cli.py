"""Gemini CLI's `chats/session-*` files: one document, or a log of changes to one."""

from collections.abc import Iterable

from handofftax.core.usage import Usage
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "Gemini CLI"


def matches(value: Json) -> bool:
    return "sessionId" in value and "projectHash" in value


def read(values: Iterable[Json], into: Reading) -> None:
    session: Json = {}
    # A message is logged again as its counts and results arrive. One that was rewound was still billed.
    messages: dict[object, Json] = {}
    for number, value in enumerate(values):
        if matches(value):
            if value["sessionId"] != session.get("sessionId"):
                _read_session(session, messages.values(), into)
                messages = {}
            session = value
        history = objects(at(value, "$set", "messages"))
        messages |= _rewritten([m for m in history if as_text(m.get("id")) not in messages])
        listed = objects(value.get("messages")) or [m for m in history if m.get("tokens")]
        for place, message in enumerate(listed or [value]):
            key = as_text(message.get("id")) or (number, place)
            messages[key] = messages.get(key, {}) | {k: v for k, v in message.items() if v is not None}
    _read_session(session, messages.values(), into)


def _rewritten(new: list[Json]) -> dict[object, Json]:
    """Return what a history that is logged whole adds. After a compaction, all that it keeps has new ids."""
    asked = [m for m in new if m.get("type") == "user" and any(_said(m.get("content")))]
    added: dict[object, Json] = {as_text(message.get("id")): {} for message in new}
    for place, message in enumerate(asked, 1):
        added[id := as_text(message.get("id"))] = message
        if any("<state_snapshot>" in string(text) for text in _said(message.get("content"))):
            added[id] = message | {"type": "summary", "kept": len(asked) - place}
            break
    return added


def _read_session(session: Json, messages: Iterable[Json], into: Reading) -> None:
    side = session.get("kind") == "subagent"
    name = as_text(session.get("sessionId")) or into.name
    thread = Thread(into, name, program="gemini-cli", side=side, agent=into.name * side)
    asked: list[int] = []
    for thread.place, message in enumerate(messages, 1):
        if "$rewindTo" in message:
            thread.restart()
        elif message.get("type") == "summary":  # It cuts only at a message of the user's.
            start = min(asked[::-1][: as_count(message.get("kept"))], default=thread.place)
            thread.compact(LoggedCompaction(), _said(message.get("content")), start.__le__)
        elif message.get("type") == "user" and any(said := _said(message.get("content"))):
            asked.append(thread.place)
            thread.say("user", said)
        elif message.get("type") == "gemini":
            id, usage = as_text(message.get("id")), _usage(as_object(message.get("tokens")))
            model, time = as_text(message.get("model")), as_time(message.get("timestamp"))
            thread.call(usage, key=id and f"{id}/{time}", model=model, time=time)
            thread.reply(_said(message.get("content")))
            for call in objects(message.get("toolCalls")):
                id, result = as_text(call.get("id")), call.get("result")
                thread.ask(id, string(call.get("name")), call.get("args"))
                responses = [as_object(at(part, "functionResponse", "response")) for part in objects(result)]
                shown = [response.get("output", response) for response in responses if response]
                thread.answer(id, shown or _said(result), is_error=call.get("status") == "error")
        elif message.get("tokens"):
            thread.pass_over_counts()
    thread.finish()


def _said(content: object) -> list[object]:
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, str) else at(part, "text") for part in parts if not at(part, "thought")]


def _usage(tokens: Json) -> Usage:
    load, output, thoughts = (as_count(tokens.get(name)) or 0 for name in ("input", "output", "thoughts"))
    cached = min(as_count(tokens.get("cached")) or 0, load)
    return Usage(load, output + thoughts, cached, reasoning_tokens=thoughts)
