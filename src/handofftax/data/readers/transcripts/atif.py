"""Harbor's Agent Trajectory Interchange Format."""

from collections.abc import Iterable

from handofftax.core.usage import Usage
from handofftax.core.wire import decode_tools, decode_usage
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count
from handofftax.data.readers.fields import as_object, as_text, as_time, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "ATIF"


def matches(value: Json) -> bool:
    return as_text(value.get("schema_version")).startswith("ATIF")


def read(values: Iterable[Json], into: Reading) -> None:
    for number, trajectory in enumerate(values, 1):
        _read_trajectory(trajectory, f"{into.name}#{number}", "", into)


def _read_trajectory(trajectory: Json, name: str, agent: str, into: Reading) -> None:
    session, about = as_text(trajectory.get("session_id")), as_object(trajectory.get("agent"))
    # Harnesses reuse a session's id across trials, so it does not name a run.
    thread = Thread(into, name, agent=agent, side=bool(agent), scored_as=(session,))
    thread.offer(decode_tools(about.get("tool_definitions")))
    for step in objects(trajectory.get("steps")):
        results = objects(at(step, "observation", "results"))
        if at(step, "extra", "context_management", "boundary") == "replace":
            thread.compact(LoggedCompaction(), [result.get("content") for result in results])
        elif step.get("source") != "agent":
            is_prompt = step.get("source") == "system" and not thread.calls
            thread.say("system" if is_prompt else "user", step.get("message"))
        elif step.get("is_copied_context") or step.get("llm_call_count") == 0:
            thread.facts["forked"] = not thread.calls
            thread.say("assistant", step.get("message"))
            thread.say("user", [result.get("content") for result in results])
        else:
            _read_call(thread, step, results, session, as_text(about.get("model_name")))
    thread.finish(estimate=True)
    for number, inner in enumerate(objects(trajectory.get("subagent_trajectories")), 1):
        _read_trajectory(inner, name, f"{agent or 'subagent'} {number}", into)


def _read_call(thread: Thread, step: Json, results: list[Json], session: str, model: str) -> None:
    metrics, time = as_object(step.get("metrics")), as_time(step.get("timestamp"))
    counts = {name: metrics.get(name) for name in ("prompt_tokens", "completion_tokens", "cached_tokens")}
    written = as_count(at(metrics, "extra", "cache_creation_input_tokens"))
    # The counts of a step that stands for several calls are their sum, which is no load.
    is_sum = (as_count(step.get("llm_call_count")) or 1) > 1
    usage = Usage() if is_sum else decode_usage(counts | {"cache_write_tokens": written}, cache_apart=False)
    key = f"{session}/{time}/{as_text(step.get('step_id'))}/{usage.tokens}" if time and session else ""
    thread.call(usage, key=key, time=time, model=as_text(step.get("model_name")) or model)
    thread.reply(step.get("message"))
    calls = objects(step.get("tool_calls"))
    for call in calls:
        thread.ask(
            as_text(call.get("tool_call_id")), string(call.get("function_name")), call.get("arguments")
        )
    for number, result in enumerate(results):
        if (id := as_text(result.get("source_call_id"))) or number < len(calls):
            thread.answer(id, result.get("content"))
        else:
            thread.say("user", result.get("content"))
