"""A small file of each format, written for these tests."""

import io
import json
import zipfile
from pathlib import Path

import pytest

DATA = Path(__file__).parents[4] / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="the real files are not beside this checkout")


def write(folder, name, content):
    """Text and bytes as they are; anything else as JSON, or JSON Lines if the name says so."""
    if not isinstance(content, str | bytes):
        content = (
            "".join(json.dumps(x) + "\n" for x in content) if name.endswith("l") else json.dumps(content)
        )
    path = folder / name
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def loads(fit):
    return [run.loads for run in fit.workload.first_runs]


def codes(fit):
    return {warning.code for warning in fit.warnings}


def span(id, parent=None, time=1, trace="t1", name="span", **attributes):
    """`gen_ai__agent__name` stands for `gen_ai.agent.name`."""
    attributes = {key.replace("__", "."): value for key, value in attributes.items()}
    return {"id": id, "parent": parent, "time": time, "trace": trace, "name": name, "attributes": attributes}


def chat(id, load, parent=None, time=1, **more):
    usage = {"gen_ai__usage__input_tokens": load, "gen_ai__usage__output_tokens": 10}
    return span(id, parent, time, gen_ai__operation__name="chat", gen_ai__request__model="m", **usage, **more)


def otlp(spans):
    def typed(value):
        return {"intValue": str(value)} if isinstance(value, int) else {"stringValue": value}

    made = [
        {
            "traceId": s["trace"],
            "spanId": s["id"],
            "parentSpanId": s["parent"] or "",
            "name": s["name"],
            "startTimeUnixNano": str(1_700_000_000_000_000_000 + s["time"] * 10**9),
            "attributes": [{"key": key, "value": typed(value)} for key, value in s["attributes"].items()],
        }
        for s in spans
    ]
    return {"resourceSpans": [{"scopeSpans": [{"spans": made}]}]}


def jaeger(spans):
    made = [
        {
            "spanID": s["id"],
            "operationName": s["name"],
            "references": [{"refType": "CHILD_OF", "spanID": s["parent"]}] if s["parent"] else [],
            "startTime": 1_700_000_000_000_000 + s["time"] * 10**6,
            "tags": [{"key": key, "value": value} for key, value in s["attributes"].items()],
        }
        for s in spans
    ]
    return {"data": [{"traceID": "t1", "spans": made}]}


def console_spans(spans):
    return [
        {
            "name": s["name"],
            "context": {"trace_id": s["trace"], "span_id": s["id"]},
            "parent_id": s["parent"],
            "start_time": f"2025-01-01T00:00:{s['time']:02}Z",
            "attributes": s["attributes"],
        }
        for s in spans
    ]


# The second call comes first, the first is reported twice, and the root holds the total.
SPANS = [
    chat("c", 1500, "root", 3, gen_ai__usage__cache_read__input_tokens=900),
    span("root", gen_ai__usage__input_tokens=2500),
    chat("a", 1000, "root", 2),
    span("b", "a", 2, gen_ai__usage__prompt_tokens=1000, gen_ai__request__model="m"),
]


def phoenix():
    def row(id, kind, load, second, parent="root"):
        return {
            "name": kind.lower(),
            "span_kind": kind,
            "parent_id": parent,
            "start_time": f"2025-01-01 00:00:0{second}+00:00",
            "context.trace_id": "t1",
            "context.span_id": id,
            "attributes.llm.token_count.prompt": load,
            "attributes.llm.token_count.prompt_details.cache_read": 900 if id == "c" else None,
        }

    judge = [row("e", "EVALUATOR", None, 4), row("j", "LLM", 9000, 5, "e")]
    return [row("root", "CHAIN", 2500, 0, None), row("c", "LLM", 1500, 3), row("a", "LLM", 1000, 2), *judge]


def langfuse(trace="t1", session=None, first=1000, minute=0, scores=()):
    def observation(id, kind, second, usage):
        start = f"2025-01-01T00:0{minute}:0{second}Z"
        return {"id": trace + id, "traceId": trace, "type": kind, "startTime": start, "usageDetails": usage}

    cached = {"input": first - 400, "input_cached_tokens": 900, "output": 10, "total": first + 510}
    return {
        "trace": {"id": trace, "sessionId": session, "scores": list(scores)},
        "observations": [
            observation("c", "GENERATION", 3, cached),
            observation("s", "SPAN", 0, {"input": 99_999}),
            observation("a", "GENERATION", 2, {"input": first, "output": 10, "total": first + 10}),
        ],
    }


def inspect_sample(id=1, epoch=1, grade="C"):
    def model(span_id, **usage):
        return {"event": "model", "span_id": span_id, "model": "m", "output": {"usage": usage}}

    events = [
        {"event": "span_begin", "id": "s", "type": "solver", "name": "react"},
        model("s", input_tokens=1000, output_tokens=10, total_tokens=1010),
        model("s", input_tokens=600, input_tokens_cache_read=900, output_tokens=10, total_tokens=1510),
        {"event": "span_begin", "id": "g", "type": "scorers"},
        {"event": "span_begin", "id": "h", "parent_id": "g", "type": "agent", "name": "judge"},
        model("h", input_tokens=9000, output_tokens=10),
    ]
    scores = {"match": {"value": grade, "answer": grade}, "style": {"value": "I"}}
    return {"id": id, "epoch": epoch, "events": events, "scores": scores}


def inspect_log(*samples):
    spec = {"eval_id": "e", "task": "t", "model": "m"}
    return {"status": "success", "eval": spec, "samples": list(samples) or [inspect_sample()]}


def inspect_archive(*samples):
    log, held = inspect_log(*samples), io.BytesIO()
    with zipfile.ZipFile(held, "w", zipfile.ZIP_DEFLATED) as archive:
        for sample in log.pop("samples"):
            archive.writestr(
                zipfile.ZipInfo(f"samples/{sample['id']}_epoch_{sample['epoch']}.json"), json.dumps(sample)
            )
        archive.writestr(zipfile.ZipInfo("header.json"), json.dumps(log), zipfile.ZIP_DEFLATED)
    return held.getvalue()


def mini_swe(instance="a__b-1", sizes=(1000, 1500)):
    messages = [{"role": "system"}]
    for size, cached in zip(sizes, [0, *[900] * len(sizes)], strict=False):
        usage = {
            "prompt_tokens": size,
            "completion_tokens": 10,
            "prompt_tokens_details": {"cached_tokens": cached},
        }
        messages += [
            {"role": "assistant", "extra": {"response": {"model": "m", "usage": usage}}},
            {"role": "tool"},
        ]
    return {"trajectory_format": "mini-swe-agent-1.1", "instance_id": instance, "messages": messages}


def claude_turn(id, new, cached=0, output=10, session="s1", model="claude-sonnet-4-5", **more):
    usage = {
        "input_tokens": 3,
        "cache_creation_input_tokens": new - 3,
        "cache_read_input_tokens": cached,
        "output_tokens": output,
    }
    return {
        "type": "assistant",
        "sessionId": session,
        "message": {"id": id, "model": model, "usage": usage},
        **more,
    }


def claude_code():
    return [
        {"type": "summary", "summary": "A title"},
        {"type": "user", "sessionId": "s1", "message": {"role": "user", "content": "Hello"}},
        claude_turn("m1", 1000, output=1),
        claude_turn("m1", 1000),
        claude_turn("m2", 600, 900),
    ]


def codex():
    def count(load, cached, total):
        last = {
            "input_tokens": load,
            "cached_input_tokens": cached,
            "output_tokens": 10,
            "total_tokens": load + 10,
        }
        info = {"last_token_usage": last, "total_token_usage": {"input_tokens": total}}
        return {"type": "event_msg", "payload": {"type": "token_count", "info": info}}

    return [
        {"type": "session_meta", "payload": {"id": "s1"}},
        {"type": "turn_context", "payload": {"model": "gpt-5"}},
        {"type": "event_msg", "payload": {"type": "token_count", "info": None}},
        *(count(1000, 0, 1000), count(1000, 0, 1000), count(1500, 900, 2500)),
    ]


def lm_eval():
    return [
        {"doc_id": n, "doc": {"max_length": 4096 << n % 2}, "filtered_resps": ["7"], "filter": name}
        | {"metrics": ["exact_match"], "exact_match": float(n < right)}
        for name, right in (("strict", 1), ("flexible", 3))
        for n in range(4)
    ]


def promptfoo():
    def result(n, success, usage, **more):
        response = {"output": "x", "tokenUsage": usage}
        return {"provider": {"id": "m"}, "vars": {"n": n}, "success": success, "response": response, **more}

    results = [
        result(0, True, {"prompt": 120, "completion": 5, "total": 125}),
        result(1, False, {"cached": 19, "total": 19}),
        result(2, False, {}, failureReason=2),
    ]
    return {"results": {"version": 3, "results": results}}


TWO_CALLS = {
    "otlp.json": otlp(SPANS),
    "otlp.jsonl": [otlp(SPANS[:2]), otlp(SPANS[2:])],
    "jaeger.json": jaeger(SPANS),
    "console.json": "".join(json.dumps(s, indent=4) + "\n" for s in console_spans(SPANS)),
    "phoenix.jsonl": phoenix(),
    "langfuse.json": langfuse(),
    "observations.jsonl": langfuse()["observations"],
    "inspect.json": inspect_log(),
    "inspect.eval": inspect_archive(),
    "mini.traj.json": mini_swe(),
    "claude.jsonl": claude_code(),
    "codex.jsonl": codex(),
    "calls.csv": "session_id,step,prompt_tokens,cached_tokens\ns,2,1500,900\ns,1,1000,0\n",
}
"""Each holds one run with loads 1000 and 1500, of which 900 were cached."""
