"""Harbor's Agent Trajectory Interchange Format."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from handofftax.core.errors import BadInput
from handofftax.core.usage import Usage
from handofftax.core.wire import decode_tools
from handofftax.core.wire.content import Json, objects, string
from handofftax.core.wire.usage import as_count, decode_extra, dotted
from handofftax.data import files
from handofftax.data.readers.fields import as_object, as_text, as_time, as_usage, at
from handofftax.data.readers.records import LoggedCompaction, Reading
from handofftax.data.readers.transcripts.thread import Thread

FORMAT = "ATIF"
# The format has no field for cache writes, so each agent has its own under `extra`.
_WRITTEN = re.compile(r"(^|\.)(input_)?cache_(creation|write)(_input)?(_tokens)?$")
_PROGRAMS = re.compile(r"(claude-code|codex|opencode|gemini-cli|goose|openhands|pi)(-cli|-sdk)?$")


def matches(value: Json) -> bool:
    return as_text(value.get("schema_version")).startswith("ATIF")


def read(values: Iterable[Json], into: Reading) -> None:
    for number, trajectory in enumerate(values, 1):
        _read_trajectory(trajectory, f"{into.name}#{number}", "", into)


def _read_trajectory(trajectory: Json, name: str, agent: str, into: Reading) -> None:
    about = as_object(at(trajectory, "agent", "extra"))
    agent = agent or ("subagent" if "parent_session_id" in about else "")
    written_by = _PROGRAMS.match(as_text(at(trajectory, "agent", "name")).lower().replace("_", "-"))
    program = written_by[1] if written_by else ""
    threads: dict[str, Thread] = {}
    inner: list[Json] = []
    for part in _continued(trajectory, into):
        inner += objects(part.get("subagent_trajectories"))
        for step in objects(part.get("steps")):
            # Claude Code's subagents are among the main agent's steps.
            extra = as_object(step.get("extra"))
            own = f"subagent {as_text(extra.get('agent_id'))}" if extra.get("is_sidechain") is True else agent
            if own not in threads:
                # Harnesses reuse a session's id across trials, so it does not name a run.
                ids = (as_text(trajectory.get("session_id")),)
                facts = {"scored_as": ids, "program": program, "converted": True}
                threads[own] = Thread(into, name, agent=own, side=bool(own), **facts)
                threads[own].offer(decode_tools(at(trajectory, "agent", "tool_definitions")))
            _read_step(threads[own], step, part, into)
    for thread in threads.values():
        if thread.calls and "summarization_index" in about:
            thread.summarised()
        thread.finish(estimate=True)
    for number, each in enumerate(inner, 1):
        _read_trajectory(each, name, f"{agent or 'subagent'} {number}", into)


def _continued(trajectory: Json, into: Reading) -> Iterator[Json]:
    followed = {Path(into.name).name}
    while trajectory:
        yield trajectory
        following = string(trajectory.get("continued_trajectory_ref"))
        trajectory = {} if following in followed else _beside(following, into)
        followed.add(following)


def _beside(name: str, into: Reading) -> Json:
    """Read another file of the same run. It may be read on its own too, so its calls must have keys."""
    if name and Path(name).name == name:
        into.needs_others = True
        with suppress(BadInput):
            found = as_object(files.read_json(Path(into.name).parent / name))
            if all(_key(step, found) for step in objects(found.get("steps")) if _is_call(step)):
                return found
    return {}


def _read_step(thread: Thread, step: Json, trajectory: Json, into: Reading) -> None:
    results = objects(at(step, "observation", "results"))
    seen = [result.get("content") for result in results]
    links = (link for result in results for link in objects(result.get("subagent_trajectory_ref")))
    summaries = [path for link in links if ".summarization-" in (path := string(link.get("trajectory_path")))]
    if summaries or at(step, "extra", "context_management", "boundary") == "replace":
        writer = _beside(summaries[0], into) if summaries else {}
        for call in filter(_is_call, objects(writer.get("steps"))):
            _read_call(thread, call, writer)
            thread.summarised()
        thread.compact(LoggedCompaction(), seen)
    elif _is_call(step):
        _read_call(thread, step, trajectory)
        if at(step, "extra", "pi_event_type") == "compaction":
            thread.summarised()
            thread.compact(LoggedCompaction(load=as_count(at(step, "extra", "tokens_before"))))
    elif step.get("source") == "agent":
        thread.facts["forked"] = not thread.calls
        thread.say("assistant", step.get("message"))
        thread.say("user", seen, typed=False)
    else:
        is_prompt = step.get("source") == "system" and not thread.calls
        thread.say("system" if is_prompt else "user", step.get("message"))


def _is_call(step: Json) -> bool:
    return (
        step.get("source") == "agent"
        and not step.get("is_copied_context")
        and step.get("llm_call_count") != 0
    )


def _key(step: Json, trajectory: Json) -> str:
    session, time = as_text(trajectory.get("session_id")), as_time(step.get("timestamp"))
    load = as_text(at(step, "metrics", "prompt_tokens"))
    return f"{session}/{time}/{as_text(step.get('step_id'))}/{load}" if time and session else ""


def _read_call(thread: Thread, step: Json, trajectory: Json) -> None:
    metrics = as_object(step.get("metrics"))
    extra = as_object(metrics.get("extra"))
    others = tuple(decode_extra(extra))
    usage = as_usage(extra, cache_apart=True) if others else _usage(metrics, extra, trajectory)
    thread.call(
        # The counts of a step that stands for several calls are their sum, which is no load.
        Usage() if (as_count(step.get("llm_call_count")) or 1) > 1 else usage,
        extra=others,
        key=_key(step, trajectory),
        time=as_time(step.get("timestamp")),
        model=as_text(step.get("model_name") or at(trajectory, "agent", "model_name")),
    )
    thread.reply(step.get("message"))
    calls = objects(step.get("tool_calls"))
    for call in calls:
        thread.ask(
            as_text(call.get("tool_call_id")), string(call.get("function_name")), call.get("arguments")
        )
    for number, result in enumerate(objects(at(step, "observation", "results"))):
        if (id := as_text(result.get("source_call_id"))) or number < len(calls):
            thread.answer(id, result.get("content"))
        else:
            thread.say("user", result.get("content"), typed=False)


def _usage(metrics: Json, extra: Json, trajectory: Json) -> Usage:
    counts = {
        name: as_count(metrics.get(name)) for name in ("prompt_tokens", "completion_tokens", "cached_tokens")
    }
    written = next((as_count(count) for name, count in dotted(extra).items() if _WRITTEN.search(name)), None)
    if at(trajectory, "agent", "name") == "opencode":  # Its totals are written without these two.
        for name, apart in (("prompt_tokens", written), ("completion_tokens", extra.get("reasoning_tokens"))):
            counts[name] = (counts[name] or 0) + (as_count(apart) or 0)
    writes = {"cache_write_tokens": written, "cache_creation": as_object(extra.get("cache_creation"))}
    return as_usage(counts | writes, cache_apart=False)
