"""pi's sessions, and the events that `--mode json` prints."""

from collections.abc import Iterable

from handofftax.core.wire import decode_tools
from handofftax.core.wire.content import THINKING, Json, objects, string
from handofftax.core.wire.usage import as_count, decode_usage
from handofftax.data.readers.fields import as_object, as_text, as_time, at, named
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "pi"


def matches(value: Json) -> bool:
    if value.get("type") == "session":
        return {"id", "cwd", "timestamp"} <= value.keys()
    return value.get("type") == "message" and "cacheRead" in as_object(at(value, "message", "usage"))


def read(values: Iterable[Json], into: Reading) -> None:
    thread = Thread(into, into.name, program="pi")
    places: dict[str, int] = {}
    for place, entry in enumerate(values):
        kind = entry.get("type")
        if kind == "session":
            thread.finish()
            thread = Thread(into, as_text(entry.get("id")) or into.name, program="pi")
            thread.folder = string(entry.get("cwd"))
        # Entries form a tree. One that does not follow the last starts a branch.
        if places.get(as_text(entry.get("parentId")) or "-", place - 1) != place - 1:
            thread.restart()
        thread.place = places[as_text(entry.get("id"))] = place
        if kind in ("message", "message_end"):
            _read_message(thread, as_object(entry.get("message")), entry.get("timestamp"))
        elif kind == "compaction":
            _read_compaction(thread, entry, places)
        elif kind == "compaction_end" and (result := as_object(entry.get("result"))):
            _read_compaction(thread, result, places)
        elif kind in ("branch_summary", "custom_message", "usage"):
            thread.say("user", entry.get("summary") or entry.get("content"), typed=False)
            _bill_aside(thread, entry)
        elif entry.get("usage") and kind != "message_update":
            thread.pass_over_counts()
    thread.finish()


def _read_compaction(thread: Thread, entry: Json, places: dict[str, int]) -> None:
    usage = decode_usage(as_object(entry.get("usage")), cache_apart=True)
    if usage.prompt_tokens and thread.calls:
        last = thread.calls[-1]
        thread.call(usage, key=last.key and f"{last.key}/{usage.tokens}", model=last.model, time=last.time)
        thread.summarised()
    kept = places.get(as_text(entry.get("firstKeptEntryId")) or "-") or as_count(
        entry.get("firstKeptEntryIndex")
    )
    how = LoggedCompaction(load=as_count(entry.get("tokensBefore")))
    thread.compact(how, entry.get("summary"), range(kept or thread.place, thread.place).__contains__)


def _bill_aside(thread: Thread, entry: Json) -> None:
    """Bill a call that is no step: it kept the cache warm, summed up a branch, or was made by a tool."""
    if (counts := as_object(entry.get("usage"))) and (
        last := next((call for call in reversed(thread.calls) if call.usage.prompt_tokens), None)
    ):
        last.extra += (
            (named(entry.get("provider"), entry.get("model")), decode_usage(counts, cache_apart=True)),
        )


def _read_message(thread: Thread, message: Json, time: object) -> None:
    role, content = message.get("role"), message.get("content")
    if role == "assistant":
        usage = decode_usage(as_object(message.get("usage")), cache_apart=True)
        began = as_time(message.get("timestamp") or time)
        # A branch that is saved as a file copies its past, and older entries have no id.
        key = f"{began}/{usage.tokens}" if began else ""
        thread.call(usage, key=key, model=named(message.get("provider"), message.get("model")), time=began)
        for block in objects(content):
            if block.get("type") == "toolCall":
                thread.ask(as_text(block.get("id")), string(block.get("name")), block.get("arguments"))
            elif block.get("type") not in THINKING:
                thread.reply([block])
    elif role == "toolResult":
        thread.answer(as_text(message.get("toolCallId")), content, is_error=message.get("isError") is True)
        _bill_aside(thread, message)
    elif role == "system":
        thread.say("system", [content, *as_object(message.get("sections")).values()])
        if not thread.calls:
            thread.offer(decode_tools(message.get("toolsAdded")))
    elif role != "bashExecution":
        thread.say("user", content)
    elif not message.get("excludeFromContext"):
        thread.say("user", [message.get("command"), message.get("output")])
