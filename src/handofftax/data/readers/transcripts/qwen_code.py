"""Qwen Code's chats: a line for each turn, with the parts and token counts of the Gemini API."""

from collections.abc import Iterable

from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import decode_usage
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "Qwen Code"


def matches(value: Json) -> bool:
    return {"sessionId", "uuid"} <= value.keys() and isinstance(at(value, "message", "parts"), list)


def read(values: Iterable[Json], into: Reading) -> None:
    threads: dict[str, Thread] = {}
    for value in values:
        session = as_text(value.get("sessionId")) or into.name
        if (thread := threads.get(session)) is None:
            thread = threads[session] = Thread(into, session)
        thread.folder = string(value.get("cwd"))
        parts = objects(at(value, "message", "parts"))
        said = [part["text"] for part in parts if "text" in part and not part.get("thought")]
        if value.get("subtype") == "chat_compression":
            thread.compact(LoggedCompaction())
        elif value.get("type") == "assistant":
            usage = decode_usage(as_object(value.get("usageMetadata")), cache_apart=False)
            model, time = as_text(value.get("model")), as_time(value.get("timestamp"))
            thread.call(usage, key=as_text(value.get("uuid")), model=model, time=time)
            thread.reply(said)
            for call in objects([part.get("functionCall") for part in parts]):
                thread.ask(as_text(call.get("id")), string(call.get("name")), call.get("args"))
        elif results := objects([part.get("functionResponse") for part in parts]):
            for result in results:
                response = as_object(result.get("response"))
                shown = response.get("output", response.get("error"))
                thread.answer(as_text(result.get("id")), shown, is_error="error" in response)
        elif value.get("type") == "user":
            thread.say("user", said)
    for thread in threads.values():
        thread.finish()
