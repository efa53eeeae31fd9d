"""Spans into calls. Several spans may report one call, and a span above several may report their sum."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator

from msgspec.structs import replace

from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json
from handofftax.data.files.limits import MAX_NESTING
from handofftax.data.readers.fields import as_text, first
from handofftax.data.readers.records import Call, Span

_USAGE_PREFIXES = ("gen_ai.usage.", "llm.token_count.", "llm.usage.", "ai.usage.")
_KIND = ("gen_ai.operation.name", "openinference.span.kind", "traceloop.span.kind", "llm.request.type")
_CONVERSATION = (
    *("gen_ai.conversation.id", "session.id", "langfuse.session.id", "gcp.vertex.agent.session_id"),
    *("traceloop.association.properties.thread_id", "metadata.thread_id"),
)
_AGENT = ("gen_ai.agent.name", "agent.name", "agent_name")
_MODEL = ("gen_ai.request.model", "gen_ai.response.model", "llm.model_name", "ai.model.id")
_KINDS = {
    **dict.fromkeys(
        ["chat", "text_completion", "completion", "generate_content", "llm", "generation"], "call"
    ),
    **dict.fromkeys(["invoke_agent", "agent"], "agent"),
    **dict.fromkeys(["evaluator", "guardrail"], "grader"),
    **dict.fromkeys(["embeddings", "embedding", "reranker", "retriever"], "other"),
    **dict.fromkeys(["execute_tool", "tool"], "tool"),
    **dict.fromkeys(["chain", "workflow", "invoke_workflow", "create_agent"], "other"),
}
_AGENT_RUN = re.compile(r"(?:invoke_agent (.+)|(.*agent.*) run)", re.IGNORECASE)


def kind_of(word: object) -> str:
    return _KINDS.get(as_text(word).lower(), "")


def make_span(trace: object, id: object, parent: object, name: object, time: float, attributes: Json) -> Span:
    """Build a span from attributes under the OpenTelemetry GenAI or the OpenInference conventions."""
    counts = {
        key.removeprefix(prefix): value
        for key, value in attributes.items()
        if key.startswith(_USAGE_PREFIXES)
        for prefix in _USAGE_PREFIXES
        if key.startswith(prefix)
    }
    return Span(
        trace=as_text(trace),
        id=as_text(id),
        parent=as_text(parent),
        name=as_text(name),
        time=time,
        kind=kind_of(first(attributes, *_KIND)) or ("call" if name == "call_llm" else ""),
        conversation=as_text(first(attributes, *_CONVERSATION)),
        agent=as_text(first(attributes, *_AGENT)),
        model=as_text(first(attributes, *_MODEL)),
        response=as_text(attributes.get("gen_ai.response.id")),
        usage=decode_usage(counts, cache_apart=False),
    )


def calls_of(spans: Iterable[Span], left_out: Counter[str]) -> Iterator[Call]:
    traces: dict[str, dict[str, Span]] = defaultdict(dict)
    for number, span in enumerate(spans):
        traces[span.trace].setdefault(span.id or f"#{number}", span)
    for trace in traces.values():
        yield from _trace_calls(trace, left_out)


def _trace_calls(trace: dict[str, Span], left_out: Counter[str]) -> Iterator[Call]:
    counted = [span for span in trace.values() if span.usage.prompt_tokens and span.kind in ("call", "")]
    above_counted = {span.id for leaf in counted for span in _reporting(leaf, trace)}
    calls = [span for span in counted if span.id not in above_counted]
    accounted = {span.id for span in calls} | above_counted
    for span in trace.values():
        if span.kind == "call" and span.id not in accounted:
            same_call = (other.kind == "call" for other in _ancestors(span, trace))
            left_out["calls with no token count"] += not any(same_call)
    named = next((span.conversation for span in trace.values() if span.conversation), "")
    for call in calls:
        line = [call, *_ancestors(call, trace)]
        if any(span.kind == "grader" for span in line):
            left_out["calls by a grader"] += 1
            continue
        reports = [span for span in line if span.usage.prompt_tokens == call.usage.prompt_tokens]
        model = next((span.model for span in line if span.model), "")
        run = next(
            (span for span in line[1:] if span.kind == "agent" or _AGENT_RUN.fullmatch(span.name)), None
        )
        agent = next((span.agent for span in line if span.agent or span is run), "")
        cached = next(
            (span.usage.cached_tokens for span in reports if span.usage.cached_tokens is not None), None
        )
        yield Call(
            conversation=next((span.conversation for span in line if span.conversation), named or call.trace),
            # With no agent named, a call to another model is another agent's: a title, a router.
            agent=agent or (_agent_name(run) if run else model),
            invocation=run.id if run else call.trace,
            model=model,
            time=call.time,
            key=f"{call.trace}/{call.response}/{call.usage.prompt_tokens}" if call.response else "",
            scored_as=(*(span.id for span in line), call.trace),
            usage=replace(call.usage, cached_tokens=cached),
        )


def _reporting(call: Span, trace: dict[str, Span]) -> Iterator[Span]:
    """Yield the spans whose counts may include this call's.

    One whose tool made it is a call in its own right.
    """
    delegated = False
    for span in _ancestors(call, trace):
        delegated |= span.kind in ("tool", "agent")
        if not (delegated and span.kind == "call"):
            yield span


def _agent_name(span: Span) -> str:
    match = _AGENT_RUN.fullmatch(span.name)
    return match[1] or match[2] if match else span.name


def _ancestors(span: Span, trace: dict[str, Span]) -> Iterator[Span]:
    seen = {span.id}
    while span.parent in trace and span.parent not in seen and len(seen) <= MAX_NESTING:
        seen.add(span.parent)
        span = trace[span.parent]
        yield span
