"""Runs that are saved as a list of chat messages, most of them by a benchmark's harness."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePath

from handofftax.core.messages import estimate_tokens
from handofftax.core.numbers import parse_flag
from handofftax.core.usage import Usage
from handofftax.core.wire import decode_tools, responses
from handofftax.core.wire.content import ROLES, Json, objects, shown_in, string
from handofftax.core.wire.usage import as_count, decode_extra
from handofftax.data.files import field_name
from handofftax.data.readers import names
from handofftax.data.readers.fields import as_list, as_object, as_text, as_time, as_usage, at, first
from handofftax.data.readers.records import Reading
from handofftax.data.readers.transcripts.thread import Thread

_COMMAND = re.compile(r"```\w*bash\w*\s*\n(.*?)\n```", re.DOTALL)
_LONGEST_LABEL = 200
_MOST_AT_ONCE = 500


def is_chat(value: Json) -> bool:
    """Return whether a value is a conversation. A prompt alone, with no reply, is not one."""
    return any(message.get("role") == "assistant" for message in _messages(value))


def read_chat(values: Iterable[Json], into: Reading) -> None:
    """Read `{"messages": [...], "tools": [...]}`, or tau-bench's `traj`.

    Other fields are a table's columns.
    """
    for number, run in _longest(values, into):
        ids = tuple(as_text(run[name]) for name in (*names.SCORED, "task_id") if name in run)
        thread = Thread(into, f"{into.name}#{number}", model=as_text(run.get("model")), scored_as=ids)
        thread.offer(decode_tools(run.get("tools")))
        thread.say("system", run.get("system"))
        _take_all(thread, messages := _messages(run))
        thread.pass_over(sum("role" in each and each["role"] not in ROLES for each in messages))
        add_outcome(thread, run, number, into)


def _longest(values: Iterable[Json], into: Reading) -> Iterator[tuple[int, Json]]:
    """Yield the longest form of each run, with its number.

    A log of requests repeats a run on every line, one reply longer each time.
    """
    growing: dict[int, tuple[int, Json]] = {}
    for number, run in enumerate(values, 1):
        messages = _messages(run)
        replies = [place for place, each in enumerate(messages) if each.get("role") == "assistant"]
        ends = range(max(replies[:-1], default=0) + 1, len(messages)) if growing else ()
        earlier = any(growing.pop(hash(repr(messages[:end])), None) for end in reversed(ends))
        into.left_out["lines that a later one repeats"] += earlier
        is_graded = not {*names.OUTCOMES, "reward"}.isdisjoint(map(field_name, run))
        if is_graded or (replies[1:] and not earlier) or (key := hash(repr(messages))) in growing:
            yield number, run
        else:
            growing[key] = number, run
        if len(growing) > _MOST_AT_ONCE:
            yield growing.pop(next(iter(growing)))
    yield from growing.values()


def is_mini_swe_agent(value: Json) -> bool:
    return as_text(value.get("trajectory_format")).startswith("mini-swe-agent")


def read_mini_swe_agent(values: Iterable[Json], into: Reading) -> None:
    """Read mini-SWE-agent's trajectory. It holds no outcome, since `Submitted` does not mean solved."""
    for number, run in enumerate(values, 1):
        instance = as_text(run.get("instance_id")) or _instance(into)
        model = as_text(at(run, "info", "config", "model", "model_name"))
        thread = Thread(into, f"{into.name}#{number}", model=model, scored_as=(instance,))
        _take_all(thread, objects(run.get("messages")))
        thread.finish(estimate=True)


def is_swe_agent(value: Json) -> bool:
    return any(
        isinstance(run.get("trajectory"), list) and any("role" in m for m in objects(run.get("history")))
        for run in _attempts(value)
    )


def is_attempt(path: Path) -> bool:
    """Return whether this is SWE-agent's second copy of an attempt, which it saves in a folder of its own."""
    return path.suffix == ".traj" and path.match("attempt_*/*") and (path.parent.parent / path.name).is_file()


def read_swe_agent(values: Iterable[Json], into: Reading) -> None:
    """Read SWE-agent's `.traj`. It has a run's total tokens only, and the history before any is trimmed."""
    runs = ((value, *attempt) for value in values for attempt in enumerate(_attempts(value)))
    for number, (value, attempt, run) in enumerate(runs, 1):
        model = as_text(at(as_object(run.get("replay_config")), "agent", "model", "name"))
        ids = (_instance(into),) if attempt == (at(value, "info", "best_attempt_idx") or 0) else ()
        thread = Thread(into, f"{into.name}#{number}", model=model, program="swe-agent", scored_as=ids)
        for message in (history := objects(run.get("history"))):
            message["tool_call_id"] = next(iter(as_list(message.get("tool_call_ids"))), "")
            if message.get("is_demo") and message.get("role") != "system":
                message |= {"role": "user"}
        _take_all(thread, history)
        thread.finish(estimate=True)
        for call, trimmed in zip(
            thread.calls, _trimmed(history, objects(run.get("trajectory"))), strict=False
        ):
            if call.estimated:
                call.usage = Usage(max(call.usage.prompt_tokens - trimmed, 1), call.usage.output_tokens)
        # A reply that it could not parse is billed, and stays out of the history.
        made = as_count(at(run, "info", "model_stats", "api_calls")) or 0
        into.left_out["calls with no token count"] += max(made - len(thread.calls), 0)


def _attempts(value: Json) -> list[Json]:
    return objects(value.get("attempts")) or [value]


def _trimmed(history: list[Json], trajectory: list[Json]) -> Iterator[int]:
    """Yield for each call the tokens of the history that it was not sent. Newer versions log each `query`."""

    def size(messages: list[Json]) -> int:
        return sum(estimate_tokens(shown_in(message.get("content"))) for message in messages)

    steps, whole = iter(trajectory), 0
    for message in history:
        if message.get("role") == "assistant":
            step = next((each for each in steps if each.get("response") == message.get("content")), {})
            sent = size(objects(step.get("query")))
            yield sent and whole - sent
        whole += size([message])


def is_tau2(value: Json) -> bool:
    """Return whether these are tau2's results: one file, or a folder's index or one of its simulations."""
    if "simulation_index" in value and "tasks" in value:
        return True
    if "simulations" not in value:
        return {"task_id", "messages", "termination_reason", "reward_info"} <= value.keys()
    return any("task_id" in run and "messages" in run for run in objects(value["simulations"])[:1])


def read_tau2(values: Iterable[Json], into: Reading) -> None:
    """Read tau2's results. The user is a model too, whose calls and tools are not the agent's."""
    runs = (
        (value, run)
        for value in values
        for run in objects(value.get("simulations", ([value] if "messages" in value else [])))
    )
    for number, (results, run) in enumerate(runs, 1):
        model = as_text(at(results, "info", "agent_info", "llm"))
        thread = Thread(into, f"{into.name}#{number}", model=model, scored_as=(as_text(run.get("id")),))
        thread.say("system", run.get("policy") or at(results, "info", "environment_info", "policy"))
        messages = [message for message in objects(run.get("messages")) if message.get("requestor") != "user"]
        for message in messages:
            message["tool_call_id"] = message.get("id")
            # Only the provider's own reply has the cache's counts.
            reply = as_object(message.get("raw_data"))
            message |= {name: reply[name] for name in ("usage", "model") if reply.get(name)}
            message["tool_calls"] = [call | {"function": call} for call in objects(message.get("tool_calls"))]
        if messages and messages[0].get("role") == "assistant" and not messages[0].get("usage"):
            thread.say("assistant", messages.pop(0).get("content"))  # A fixed greeting.
        _take_all(thread, messages)
        row = {name: run.get(name) for name in ("task_id", "trial")} | {"cost": run.get("agent_cost")}
        id = as_text(run.get("id")) and f"{run['id']}/{as_text(run.get('start_time'))}"
        for place, call in enumerate(thread.calls if "start_time" in run else ()):
            call.key = f"{id}/{place}"
        add_outcome(thread, row | {"reward": at(run, "reward_info", "reward")}, number, into)
        into.graded.append(id if "start_time" in run else "")


def add_outcome(thread: Thread, run: Json, number: int, into: Reading) -> None:
    """Finish a run, and keep its short fields as a row, in case they hold its outcome."""
    row = {field_name(name): value for name, value in _labels(run).items()}
    flags = (
        parse_flag(row[name])
        for name in (*names.SUCCESS, "reward")
        if isinstance(row.get(name), str | int | float)
    )
    thread.succeeded = next(flags, None)
    thread.finish(estimate=True)
    if thread.calls and row.keys().isdisjoint(names.LOAD) and "usage" not in row:
        row["load"] = max(call.usage.prompt_tokens for call in thread.calls) or None
        if row.keys().isdisjoint(names.SAMPLE):
            # Numbered, so that runs of one problem stay repeats although their loads differ.
            into.repeats[problem := as_text(first(row, *names.PROBLEM))] += 1
            row["sample"] = into.repeats[problem]
    if row.keys().isdisjoint(names.TURNS):
        row["turns"] = len(thread.calls)
    into.outcomes.append(
        (number, row | {"model": row.get("model") or (thread.calls and thread.calls[0].model) or None})
    )


def _labels(value: Json, levels: int = 2) -> Json:
    kept: Json = {}
    for name, item in value.items():
        if isinstance(item, dict):
            kept |= {name: _labels(item, levels - 1)} if levels else {}
        elif not isinstance(item, list) and not (isinstance(item, str) and len(item) > _LONGEST_LABEL):
            kept[name] = item
    return kept


def _messages(run: Json) -> list[Json]:
    """Return a run's messages with their roles respelled, since people write these files too."""
    return [
        each | {"role": field_name(as_text(each["role"])).rstrip(".")} if "role" in each else each
        for each in objects(run.get("messages") or run.get("traj"))
    ]


def _instance(into: Reading) -> str:
    return PurePath(into.name).name.partition(".traj")[0]


def _take_all(thread: Thread, messages: list[Json]) -> None:
    command = ""
    for message in messages:
        # A reply of the Responses protocol is kept as the message itself.
        response, items = (
            as_object(at(message, "extra", "response")) or message,
            objects(message.get("output")),
        )
        # mini-swe-agent keeps a reply that it could not parse in its complaint about it.
        is_reply = "usage" in response and ("role" not in message or response is not message)
        if message.get("role") == "assistant" or is_reply:
            counts = as_object(response.get("usage"))
            thread.call(
                as_usage(counts, cache_apart=True),
                extra=tuple(decode_extra(counts)),
                model=thread.facts["model"] or as_text(response.get("model")),
                time=as_time(first(response, "created", "created_at", "timestamp")),
            )
            written = message.get("role") != "user" and _COMMAND.search(shown_in(message.get("content")))
            parsed = at(next(iter(objects(at(message, "extra", "actions"))), {}), "command")
            command = string(message.get("action") or parsed) or (written[1] if written else "")
        elif command:
            if message.get("role") == "user":
                thread.ran(command, message.get("content"))
            command = ""
        for item in items if items and "type" not in message and "role" not in message else [message]:
            _take_item(thread, item)


def _take_item(thread: Thread, item: Json) -> None:
    """Add a message, or an item of the Responses protocol."""
    if call := responses.decode_call(item):
        thread.ask(call.id, call.name, call.arguments)
    elif string(item.get("type")).endswith("_call_output"):
        thread.answer(string(item.get("call_id")), item.get("output"))
    else:
        thread.take(item)
