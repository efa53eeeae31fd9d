"""One made-up job, as each agent would log it.

It is asked to fix a file, reads it (400 characters), and says that it is done. Its two calls have loads of
1000 and 1500, of which 900 were cached. Formats that mark compactions then compact, and call again at 700.
"""

import json

TASK, SOURCE, DONE, SUMMARY = (
    "Fix the secret.",
    "secret(); " * 40,
    "The secret is fixed.",
    "Secret summary. " * 25,
)
READ = {"path": "/app/a.py"}
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
ASKED = {"id": "t1", "type": "function", "function": {"name": "read", "arguments": json.dumps(READ)}}


def text(words, kind="text"):
    return [{"type": kind, "text": words}]


def stamp(second):
    return f"2026-01-01T00:00:{second:02}Z"


def claude_reply(id, load, content=(), cached=0, second=1, usage=None, **more):
    counts = {"input_tokens": load - cached, "cache_read_input_tokens": cached, "output_tokens": 10}
    message = {"id": id, "model": "m", "usage": usage or counts, "content": list(content)}
    return {"type": "assistant", "sessionId": "s", "timestamp": stamp(second), "message": message, **more}


def claude_user(content, **more):
    return {"type": "user", "sessionId": "s", "message": {"role": "user", "content": content}, **more}


def claude_code():
    return [
        claude_user(TASK),
        claude_reply("m1", 1000, [{"type": "thinking", "thinking": "Hmm."}]),
        claude_reply("m1", 1000, [{"type": "tool_use", "id": "t1", "name": "read", "input": READ}]),
        claude_user([{"type": "tool_result", "tool_use_id": "t1", "content": SOURCE}]),
        claude_reply("m2", 1500, text(DONE), 900, 2),
        {"type": "system", "subtype": "compact_boundary", "sessionId": "s"}
        | {"compactMetadata": {"trigger": "manual", "preTokens": 1510}},
        claude_user(SUMMARY, isCompactSummary=True),
        claude_reply("m3", 700, text("More."), second=3),
    ]


def codex_line(kind, **payload):
    return {"type": kind, "timestamp": stamp(1), "payload": payload}


def codex_count(load, total, cached=0, output=10, **more):
    last = {"input_tokens": load, "cached_input_tokens": cached, "output_tokens": output, **more}
    info = {
        "last_token_usage": last,
        "total_token_usage": {"input_tokens": total},
        "model_context_window": 9000,
    }
    return codex_line("event_msg", type="token_count", info=info)


def codex_says(role, words):
    return codex_line("response_item", type="message", role=role, content=text(words, "input_text"))


def codex():
    return [
        codex_line("session_meta", id="s", base_instructions={"text": "Be good."}),
        codex_line("turn_context", model="m", cwd="/app"),
        codex_says("user", TASK),
        codex_line(
            "response_item", type="function_call", call_id="t1", name="read", arguments=json.dumps(READ)
        ),
        codex_line("response_item", type="function_call_output", call_id="t1", output=SOURCE),
        codex_count(1000, 1000),
        codex_says("assistant", DONE),
        codex_count(1500, 2500, 900),
        codex_line("event_msg", type="task_complete"),
        codex_line("compacted", message=SUMMARY),
        codex_says("assistant", "More."),
        codex_count(700, 3200),
    ]


def opencode(session="s", **info):
    def reply(n, load, parts, cached=0, output=10, **more):
        tokens = {"input": load - cached, "output": output - 4, "reasoning": 4, "cache": {"read": cached}}
        about = {"id": f"{session}{n}", "role": "assistant", "modelID": "m", "time": {"created": 1.7e12 + n}}
        return {"info": about | {"tokens": tokens} | more, "parts": parts}

    state = {"status": "completed", "input": READ, "output": SOURCE}
    messages = [
        {"info": {"id": f"{session}0", "role": "user", "summary": {"diffs": []}}, "parts": text(TASK)},
        reply(1, 1000, [{"type": "tool", "callID": "t1", "tool": "read", "state": state}]),
        reply(2, 1500, text(DONE), 900),
        {"info": {"id": f"{session}3", "role": "user"}, "parts": [{"type": "compaction", "auto": True}]},
        reply(4, 1200, text(SUMMARY), output=100, summary=True),
        reply(5, 700, text("More.")),
    ]
    return {"info": {"id": session, **info}, "messages": messages}


def pi():
    def reply(second, load, content, cached=0):
        usage = {"input": load - cached, "output": 10, "cacheRead": cached, "cacheWrite": 0}
        return {
            "role": "assistant",
            "model": "m",
            "content": content,
            "usage": usage,
            "timestamp": stamp(second),
        }

    messages = [
        {"role": "user", "content": text(TASK)},
        reply(1, 1000, [{"type": "toolCall", "id": "t1", "name": "read", "arguments": READ}]),
        {"role": "toolResult", "toolCallId": "t1", "content": text(SOURCE), "isError": False},
        reply(2, 1500, text(DONE), 900),
    ]
    entries = [
        *({"type": "message", "message": message} for message in messages),
        {"type": "compaction", "summary": SUMMARY, "firstKeptEntryId": "e3", "tokensBefore": 1510},
        {"type": "message", "message": reply(3, 700, text("More."))},
    ]
    linked = (
        entry | {"id": f"e{n}", "parentId": f"e{n - 1}" if n else None} for n, entry in enumerate(entries)
    )
    return [{"type": "session", "version": 3, "id": "s", "cwd": "/app", "timestamp": stamp(0)}, *linked]


def gemini_cli():
    def reply(id, load, cached, **more):
        tokens = {"input": load, "output": 6, "thoughts": 4, "cached": cached, "total": load + 10}
        return {"id": id, "type": "gemini", "model": "m", "content": "", "tokens": tokens, **more}

    result = [{"functionResponse": {"id": "t1", "name": "read", "response": {"output": SOURCE}}}]
    call = {"id": "t1", "name": "read", "args": READ, "result": result, "status": "success"}
    messages = [
        {"id": "0", "type": "user", "content": [{"text": TASK}]},
        reply("1", 1000, 0, toolCalls=[call]),
        reply("2", 1500, 900, content=DONE),
    ]
    return {"sessionId": "s", "projectHash": "h", "messages": messages}


def gemini_log():
    session = gemini_cli()
    asked, called, done = session.pop("messages")
    return [
        session,
        asked,
        called | {"tokens": None, "toolCalls": []},
        called,
        {"$set": {"summary": "x"}},
        done,
    ]


def atif():
    def step(load, cached=0, **more):
        metrics = {"prompt_tokens": load, "completion_tokens": 10, "cached_tokens": cached}
        return {"source": "agent", "message": "", "metrics": metrics, **more}

    call = {"tool_call_id": "t1", "function_name": "read", "arguments": READ}
    steps = [
        {"source": "user", "message": TASK},
        step(1000, tool_calls=[call], observation={"results": [{"source_call_id": "t1", "content": SOURCE}]}),
        step(1500, 900, message=DONE),
        {"source": "system", "observation": {"results": [{"content": SUMMARY}]}}
        | {"extra": {"context_management": {"type": "compaction", "boundary": "replace"}}},
        step(700, message="More."),
    ]
    agent = {"name": "a", "model_name": "m", "tool_definitions": TOOLS}
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": agent, "steps": steps}


def openhands():
    def said(source, words, response=None):
        about = {"source": source, "llm_response_id": response}
        return about | {"kind": "MessageEvent", "llm_message": {"content": text(words)}}

    tool = {"tool_call_id": "t1", "tool_name": "read"}
    events = [
        said("user", TASK),
        {"kind": "ActionEvent", "llm_response_id": "r0", "tool_call": ASKED["function"], **tool},
        {"kind": "ObservationEvent", "observation": {"content": text(SOURCE)}, **tool},
        said("agent", DONE, "r1"),
        {"kind": "Condensation", "summary": SUMMARY, "forgotten_event_ids": ["e0", "e1", "e2"]},
        said("agent", "More.", "r2"),
    ]
    counts = [
        {"model": "m", "prompt_tokens": load, "completion_tokens": 10, "response_id": f"r{n}"}
        | {"cache_read_tokens": 900 * (n == 1)}
        for n, load in enumerate([1000, 1500, 700])
    ]
    history = [{"id": f"e{n}", "source": "agent"} | event for n, event in enumerate(events)]
    return {"instance_id": "i", "history": history, "metrics": {"token_usages": counts}}


def usage(load, cached=0):
    return {
        "prompt_tokens": load,
        "completion_tokens": 10,
        "prompt_tokens_details": {"cached_tokens": cached},
    }


def older_openhands():
    def action(id, counts, **message):
        response = {"id": id, "model": "m", "usage": counts, "choices": [{"message": message}]}
        return {"action": "run", "args": {}, "tool_call_metadata": {"model_response": response}}

    events = [
        {"source": "user", "action": "message", "args": {"content": TASK}},
        action("r0", usage(1000), tool_calls=[ASKED]),
        {
            "observation": "read",
            "extras": {},
            "content": SOURCE,
            "tool_call_metadata": {"tool_call_id": "t1"},
        },
        action("r1", usage(1500, 900), content=DONE),
    ]
    return [{"id": n, "source": "agent"} | event for n, event in enumerate(events)]


def chat(counted=True):
    return [
        {"role": "user", "content": TASK},
        {"role": "assistant", "content": None, "tool_calls": [ASKED], "usage": counted and usage(1000)},
        {"role": "tool", "tool_call_id": "t1", "content": SOURCE},
        {"role": "assistant", "content": DONE, "usage": counted and usage(1500, 900)},
    ]


def tau2():
    asked, called, result, done = chat()
    messages = [
        {"role": "assistant", "content": ""},
        asked | {"usage": usage(77)},
        {"role": "tool", "id": "u1", "requestor": "user", "content": "The user's own."},
        called | {"tool_calls": [{"id": "t1", "name": "read", "arguments": READ}]},
        {"role": "tool", "id": "t1", "requestor": "assistant", "content": result["content"]},
        done,
    ]
    run = {"id": "r", "task_id": "0", "trial": 0, "start_time": stamp(0), "reward_info": {"reward": 1.0}}
    return {"info": {"agent_info": {"llm": "m"}}, "simulations": [run | {"messages": messages}]}


COMPACTED = {
    "claude-job.jsonl": claude_code(),
    "codex-job.jsonl": codex(),
    "opencode.json": opencode(),
    "pi.jsonl": pi(),
    "atif.json": atif(),
    "openhands.jsonl": [openhands()],
}
ONE_JOB = COMPACTED | {
    "gemini.json": gemini_cli(),
    "gemini.jsonl": gemini_log(),
    "older-openhands.json": older_openhands(),
    "chat.jsonl": [{"messages": chat(), "tools": TOOLS}],
    "tau-bench.json": [{"task_id": 0, "trial": 0, "reward": 1.0, "traj": chat()}],
    "tau2.json": tau2(),
    "mini-job.traj.json": {"trajectory_format": "mini-swe-agent-1.1", "messages": chat()},
}
