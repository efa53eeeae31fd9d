"""One session, written as each agent would log it. A step is words, a call's arguments and its result."""

import json

from tests.data.readers.sessions import (
    claude_reply,
    claude_user,
    codex_count,
    codex_line,
    codex_says,
    stamp,
    text,
    usage,
)


def claude_code(system, task, tools, steps):
    entries = [claude_user(task)]
    for n, (words, arguments, result) in enumerate(steps):
        call = {"type": "tool_use", "id": f"t{n}", "name": "run", "input": arguments}
        content = [{"type": "thinking", "thinking": words}, *text(words), call]
        entries.append(claude_reply(f"m{n}", load(n), content, second=n))
        entries.append(claude_user([{"type": "tool_result", "tool_use_id": f"t{n}", "content": result}]))
    return entries


def codex(system, task, tools, steps):
    entries = [
        codex_line("session_meta", id="s", base_instructions={"text": system}),
        codex_line("turn_context", model="m", cwd="/app"),
        codex_says("user", task),
    ]
    for n, (words, arguments, result) in enumerate(steps):
        call = {"call_id": f"t{n}", "name": "run", "arguments": json.dumps(arguments)}
        entries += [
            codex_line("response_item", type="reasoning", summary=text(words, "summary_text")),
            codex_says("assistant", words),
            codex_line("response_item", type="function_call", **call),
            codex_line("response_item", type="function_call_output", call_id=f"t{n}", output=result),
            codex_count(load(n), sum(map(load, range(n + 1)))),
        ]
    return entries


def opencode(system, task, tools, steps):
    messages = [{"info": {"id": "u", "role": "user"}, "parts": text(task)}]
    for n, (words, arguments, result) in enumerate(steps):
        info = {"id": f"m{n}", "role": "assistant", "modelID": "m", "time": {"created": 1.7e12 + n}}
        state = {"status": "completed", "input": arguments, "output": result}
        parts = [*text(words), {"type": "tool", "callID": f"t{n}", "tool": "run", "state": state}]
        messages.append({"info": info | {"tokens": {"input": load(n), "output": 10}}, "parts": parts})
    return {"info": {"id": "s"}, "messages": messages}


def pi(system, task, tools, steps):
    messages = [{"role": "user", "content": text(task)}]
    for n, (words, arguments, result) in enumerate(steps):
        call = {"type": "toolCall", "id": f"t{n}", "name": "run", "arguments": arguments}
        about = {"model": "m", "usage": {"input": load(n), "output": 10}, "timestamp": stamp(n)}
        messages.append({"role": "assistant", "content": [*text(words), call], **about})
        messages.append({"role": "toolResult", "toolCallId": f"t{n}", "content": text(result)})
    linked = (
        {"type": "message", "message": message, "id": f"e{n}", "parentId": f"e{n - 1}" if n else None}
        for n, message in enumerate(messages)
    )
    return [{"type": "session", "version": 3, "id": "s", "cwd": "/app", "timestamp": stamp(0)}, *linked]


def gemini_cli(system, task, tools, steps):
    messages = [{"id": "u", "type": "user", "content": [{"text": task}]}]
    for n, (words, arguments, result) in enumerate(steps):
        response = [{"functionResponse": {"id": f"t{n}", "name": "run", "response": {"output": result}}}]
        call = {"id": f"t{n}", "name": "run", "args": arguments, "result": response, "status": "success"}
        about = {"model": "m", "tokens": {"input": load(n), "output": 10, "total": load(n) + 10}}
        messages.append({"id": f"m{n}", "type": "gemini", "content": words, "toolCalls": [call], **about})
    return {"sessionId": "s", "projectHash": "h", "messages": messages}


def atif(system, task, tools, steps):
    logged = [{"source": "system", "message": system}, {"source": "user", "message": task}]
    for n, (words, arguments, result) in enumerate(steps):
        logged.append(
            {"source": "agent", "message": words, "reasoning_content": words, "metrics": usage(load(n))}
            | {"tool_calls": [{"tool_call_id": f"t{n}", "function_name": "run", "arguments": arguments}]}
            | {"observation": {"results": [{"source_call_id": f"t{n}", "content": result}]}}
        )
    agent = {"name": "a", "model_name": "m", "tool_definitions": tools}
    return {"schema_version": "ATIF-v1.7", "session_id": "s", "agent": agent, "steps": logged}


def openhands(system, task, tools, steps):
    events = [{"source": "user", "kind": "MessageEvent", "llm_message": {"content": text(task)}}]
    for n, (words, arguments, result) in enumerate(steps):
        tool, call = {"tool_call_id": f"t{n}", "tool_name": "run"}, function_call(n, arguments)["function"]
        action = {
            "kind": "ActionEvent",
            "llm_response_id": f"r{n}",
            "thought": text(words),
            "tool_call": call,
        }
        events += [
            action | tool,
            {"kind": "ObservationEvent", "observation": {"content": text(result)}} | tool,
        ]
    counts = [usage(load(n)) | {"model": "m", "response_id": f"r{n}"} for n in range(len(steps))]
    history = [{"id": f"e{n}", "source": "agent"} | event for n, event in enumerate(events)]
    return [{"instance_id": "i", "history": history, "metrics": {"token_usages": counts}}]


def chat(system, task, tools, steps):
    messages = [{"role": "system", "content": system}, {"role": "user", "content": task}]
    for n, (words, arguments, result) in enumerate(steps):
        calls = [function_call(n, arguments)]
        messages.append({"role": "assistant", "content": words, "tool_calls": calls, "usage": usage(load(n))})
        messages.append({"role": "tool", "tool_call_id": f"t{n}", "id": f"t{n}", "content": result})
    return [{"messages": messages, "tools": tools}]


def mini_swe_agent(*session):
    return {"trajectory_format": "mini-swe-agent-1.1", "messages": chat(*session)[0]["messages"]}


def swe_agent(*session):
    return {"environment": "main", "trajectory": [], "info": {}, "history": chat(*session)[0]["messages"]}


def tau2(*session):
    run = {"id": "r", "task_id": "0", "trial": 0, "start_time": stamp(0), "reward_info": {"reward": 1.0}}
    messages = chat(*session)[0]["messages"]
    for call in (call for message in messages for call in message.get("tool_calls", ())):
        call.update(name="run", arguments=json.loads(call.pop("function")["arguments"]))
    return {"info": {"agent_info": {"llm": "m"}}, "simulations": [run | {"messages": messages}]}


def function_call(n, arguments):
    return {
        "id": f"t{n}",
        "type": "function",
        "function": {"name": "run", "arguments": json.dumps(arguments)},
    }


def load(step):
    return 1000 + 500 * step


FORMATS = [
    claude_code,
    codex,
    opencode,
    pi,
    gemini_cli,
    atif,
    openhands,
    chat,
    mini_swe_agent,
    swe_agent,
    tau2,
]
