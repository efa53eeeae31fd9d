"""OpenHands: a conversation's folder, a list of its events, or an evaluation's `output.jsonl`.

The SDK's events have a `kind`, and their counts lie apart. The older application's have an `action` or an
`observation`, and hold the model's whole response.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.core.wire import decode_tools
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data import files
from handofftax.data.readers.fields import as_list, as_object, as_text, as_time, as_usage, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.conversations import add_outcome
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "OpenHands"
STATE = "base_state.json"
_FIRST_EVENT = "events/0.json"
_COUNTS = ("prompt_tokens", "completion_tokens", "cache_read_tokens", "cache_write_tokens")


def matches(value: Json) -> bool:
    return _is_state(value) or any(map(_is_event, [value, *objects(value.get("history"))[:1]]))


def is_part_of_conversation(path: Path) -> bool:
    """Return whether a file is an event that is read with its folder's state, or with the first event."""
    if path.parent.name not in ("events", "event_cache") or path.match(_FIRST_EVENT):
        return False
    return any((path.parent.parent / name).is_file() for name in (STATE, _FIRST_EVENT))


def read(values: Iterable[Json], into: Reading) -> None:
    runs, path = iter(values), Path(into.name).expanduser()
    for number, run in enumerate(runs, 1):
        name, counted = f"{into.name}#{number}", [as_object(run.get("metrics"))]
        events: Iterable[Json] = objects(run.get("history"))
        if _is_state(run):
            events = _saved_events(path.parent.glob("events/event-*.json"), into)
            counted = list(as_object(at(run, "stats", "usage_to_metrics")).values())
        elif path.match(_FIRST_EVENT):
            events = _saved_events(path.parent.glob("*.json"), into)
        elif _is_event(run):
            events = chain([run], runs)
        thread = _Conversation(into, name, as_text(run.get("instance_id")), counted)
        for event in events:
            thread.read(event)
        if "instance_id" in run:
            resolved = at(run, "report", "resolved")
            add_outcome(
                thread,
                {"instance_id": run["instance_id"], "resolved": resolved} if resolved is not None else run,
                number,
                into,
            )
        else:
            thread.finish(estimate=True)


def _is_state(value: Json) -> bool:
    return isinstance(at(value, "agent", "llm"), dict) and isinstance(
        at(value, "stats", "usage_to_metrics"), dict
    )


def _is_event(value: Json) -> bool:
    if "id" not in value or value.get("source") not in ("agent", "user", "environment"):
        return False
    older = ("action" in value and "args" in value) or ("observation" in value and "extras" in value)
    return older or string(value.get("kind")).endswith("Event")


def _saved_events(paths: Iterable[Path], into: Reading) -> Iterator[Json]:
    into.needs_others = True
    for path in sorted(paths, key=lambda path: (len(path.name), path.name)):
        try:
            yield as_object(files.read_json(path))
        except BadInput:
            into.left_out["damaged events"] += 1


class _Conversation(Thread):
    def __init__(self, into: Reading, name: str, instance: str, metrics: list[Json]) -> None:
        super().__init__(into, name, program="openhands", scored_as=(instance,))
        listed = (counts for each in metrics for counts in objects(at(each, "token_usages")))
        self._counts = {as_text(counts.get("response_id")): counts for counts in listed}
        self._numbers: dict[str, int] = {}
        self._totals = dict.fromkeys(_COUNTS, 0)

    def read(self, event: Json) -> None:
        self.place += 1
        self._numbers[as_text(event.get("id"))] = self.place
        (self._read_new if "kind" in event else self._read_old)(event)

    def _read_new(self, event: Json) -> None:
        kind, response = event.get("kind"), as_text(event.get("llm_response_id"))
        if kind == "SystemPromptEvent":
            self.say("system", [event.get("system_prompt"), event.get("dynamic_context")])
            self.offer(tuple(tool for tool in decode_tools(event.get("tools")) if tool.parameters))
        elif kind == "MessageEvent" and event.get("source") != "agent":
            said = at(event, "llm_message", "content")
            self.say("user", [*as_list(said), *as_list(event.get("extended_content"))])
        elif kind in ("MessageEvent", "ActionEvent"):
            self._open(response, event)
            self.reply(event.get("thought") or at(event, "llm_message", "content"))
            if call := as_object(event.get("tool_call")):
                arguments = call.get("arguments") or at(call, "function", "arguments")
                self.ask(as_text(event.get("tool_call_id")), string(event.get("tool_name")), arguments)
        elif kind == "Condensation":
            if response and response in self._counts:
                self._open(response, event)
                self.summarised()
            self._condense(event.get("summary"), as_list(event.get("forgotten_event_ids")))
        elif "tool_call_id" in event:
            seen = as_object(event.get("observation"))
            content = (
                seen.get("content")
                or seen.get("output")
                or event.get("error")
                or event.get("rejection_reason")
            )
            self.answer(
                as_text(event["tool_call_id"]), content, is_error=not seen or seen.get("is_error") is True
            )

    def _read_old(self, event: Json) -> None:
        action, given, about = (
            event.get("action"),
            as_object(event.get("args")),
            as_object(event.get("tool_call_metadata")),
        )
        response, spent = as_object(about.get("model_response")), self._spent(event)
        if action == "system":
            self.say("system", given.get("content"))
            self.offer(decode_tools(given.get("tools")))
        elif action == "condensation":
            first, last = (
                self._numbers.get(as_text(given.get(f"forgotten_events_{end}_id")), 0)
                for end in ("start", "end")
            )
            if spent:
                self._open("", event, spent)
                self.summarised()
            span = [id for id, place in self._numbers.items() if first <= place <= last]
            self._condense(given.get("summary"), as_list(given.get("forgotten_event_ids")) or span)
        elif action and response:
            if self._open(as_text(response.get("id")), event, response):
                self.take(
                    as_object(at(next(iter(objects(response.get("choices"))), {}), "message"))
                    | {"role": "assistant"}
                )
        elif action == "message" and event.get("source") == "agent":
            # Twice the last load is a sum, with a call that failed.
            last = next((call.usage.prompt_tokens for call in reversed(self.calls) if not call.summary), 0)
            is_sum = spent.get("prompt_tokens", 0) >= 2 * last > 0
            self._open("", event, {} if is_sum else spent)
            self.reply(given.get("content"))
        elif action == "message":
            self.say("user", given.get("content"))
        elif about:
            self.answer(
                as_text(about.get("tool_call_id")),
                event.get("content"),
                is_error=event.get("observation") == "error",
            )

    def _spent(self, event: Json) -> Json:
        """Return what a reply used. One that calls no tool has only the conversation's running totals."""
        totals = as_object(at(event, "llm_metrics", "accumulated_token_usage"))
        if not totals:
            return {}
        before, self._totals = self._totals, {name: as_count(totals.get(name)) or 0 for name in _COUNTS}
        spent = {name: self._totals[name] - before[name] for name in _COUNTS}
        model = self.calls[-1].model if self.calls else ""
        return spent | {"model": model} if spent["prompt_tokens"] > 0 else {}

    def _open(self, response: str, event: Json, whole: Json | None = None) -> bool:
        """Return whether this is a new call. Parallel tool calls are events of one response."""
        if response and self.calls and self.calls[-1].key.startswith(f"{response}/"):
            return False
        counts = self._counts.get(response or "-") or whole or {}
        usage, time = as_usage(counts, cache_apart=False), as_time(event.get("timestamp"))
        window = as_count(counts.get("context_window")) or None
        key = f"{response or event.get('id')}/{time}" if response or time else ""
        self.call(usage, key=key, model=as_text(counts.get("model")), time=time, window=window)
        return True

    def _condense(self, summary: object, forgotten: Iterable[object]) -> None:
        gone = {self._numbers.get(as_text(id)) for id in forgotten}
        self.compact(LoggedCompaction(), summary, lambda place: place not in gone)
