"""Gemini CLI's `chats/session-*` files: one document, or a log of changes to one. They mark no compaction."""

from collections.abc import Iterable

from handofftax.core.usage import Usage
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import Reading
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
        listed = objects(value.get("messages") or at(value, "$set", "messages"))
        for place, message in enumerate(listed or [value]):
            key = as_text(message.get("id")) or (number, place)
            messages[key] = messages.get(key, {}) | {k: v for k, v in message.items() if v is not None}
    _read_session(session, messages.values(), into)


def _read_session(session: Json, messages: Iterable[Json], into: Reading) -> None:
    side = session.get("kind") == "subagent"
    name = as_text(session.get("sessionId")) or into.name
    thread = Thread(into, name, program="gemini-cli", side=side, agent=into.name * side)
    for message in messages:
        if "$rewindTo" in message:
            thread.restart()
        elif message.get("type") == "user":
            thread.say("user", _said(message.get("content")))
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
    thread.finish()


def _said(content: object) -> list[object]:
    parts = content if isinstance(content, list) else [content]
    return [part if isinstance(part, str) else at(part, "text") for part in parts if not at(part, "thought")]


def _usage(tokens: Json) -> Usage:
    load, output, thoughts = (as_count(tokens.get(name)) or 0 for name in ("input", "output", "thoughts"))
    cached = min(as_count(tokens.get("cached")) or 0, load)
    return Usage(load, output + thoughts, cached, reasoning_tokens=thoughts)
