"""Spans, as each tracing tool exports them."""

from collections.abc import Iterable

from handofftax.core.usage import Usage
from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import Json, objects
from handofftax.core.wire.usage import decode_buckets, dotted
from handofftax.data.files import field_name
from handofftax.data.readers.fields import as_object, as_text, as_time, first
from handofftax.data.readers.records import Reading, Score
from handofftax.data.readers.spans import kind_of, make_span


def is_otlp(value: Json) -> bool:
    return any(map(_scopes, _resources(value)))


def read_otlp(values: Iterable[Json], into: Reading) -> None:
    """Read OpenTelemetry's JSON, from a collector's file exporter or from Tempo."""
    scopes = (scope for value in values for resource in _resources(value) for scope in _scopes(resource))
    for span in (span for scope in scopes for span in objects(scope.get("spans"))):
        attributes = {
            as_text(pair.get("key")): next(iter(as_object(pair.get("value")).values()), None)
            for pair in objects(span.get("attributes"))
        }
        into.spans.append(
            make_span(
                first(span, "traceId", "trace_id"),
                first(span, "spanId", "span_id"),
                first(span, "parentSpanId", "parent_span_id"),
                span.get("name"),
                as_time(first(span, "startTimeUnixNano", "start_time_unix_nano")),
                attributes,
            )
        )


def _resources(value: Json) -> list[Json]:
    value = as_object(first(value, "trace", "result")) or value
    return objects(first(value, "resourceSpans", "resource_spans", "batches"))


def _scopes(resource: Json) -> list[Json]:
    return objects(first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans"))


def is_jaeger(value: Json) -> bool:
    return any("traceID" in trace and "spans" in trace for trace in _page(value)[:1])


def read_jaeger(values: Iterable[Json], into: Reading) -> None:
    """Read traces as Jaeger's interface and API export them."""
    for trace in (trace for value in values for trace in _page(value)):
        for span in objects(trace.get("spans")):
            parents = [link for link in objects(span.get("references")) if link.get("refType") == "CHILD_OF"]
            into.spans.append(
                make_span(
                    trace.get("traceID"),
                    span.get("spanID"),
                    parents[0].get("spanID") if parents else None,
                    span.get("operationName"),
                    as_time(span.get("startTime")),
                    {as_text(tag.get("key")): tag.get("value") for tag in objects(span.get("tags"))},
                )
            )


def is_openinference(value: Json) -> bool:
    return any(
        "context.trace_id" in span
        or "trace_id" in as_object(span.get("context"))
        or {"trace_id", "span_id", "attributes"} <= span.keys()
        for span in _spans(value)[:1]
    )


def read_openinference(values: Iterable[Json], into: Reading) -> None:
    """Read one span a record, as Phoenix exports them and as OpenTelemetry's console exporter prints them."""
    for record in (span for value in values for span in _spans(value)):
        flat = dotted(record | {"attributes": as_object(record.get("attributes"))})
        attributes = {key.removeprefix("attributes."): value for key, value in flat.items()}
        span = make_span(
            first(flat, "context.trace_id", "trace_id"),
            first(flat, "context.span_id", "span_id"),
            first(flat, "parent_id", "parent_span_id"),
            flat.get("name"),
            as_time(flat.get("start_time")),
            attributes,
        )
        span.kind = span.kind or kind_of(flat.get("span_kind"))
        into.spans.append(span)


def _spans(value: Json) -> list[Json]:
    return objects(first(value, "data", "spans")) or [value]


def is_langfuse(value: Json) -> bool:
    value = _page(value)[0]
    return isinstance(value.get("observations"), list) or _is_observation(value)


def read_langfuse(values: Iterable[Json], into: Reading) -> None:
    """Read Langfuse's downloaded traces, the pages of its API, and its exports of observations."""
    for item in (item for value in values for item in _page(value)):
        if _is_observation(item):
            _read_observation(item, {}, into)
            continue
        trace = as_object(item.get("trace")) or item
        for observation in objects(item.get("observations")):
            _read_observation(observation, trace, into)
        for score in objects(trace.get("scores")) or objects(item.get("scores")):
            scored = first(score, "observationId", "traceId") or trace.get("id")
            value = score.get("stringValue") or score.get("value")
            into.scores.append(Score(as_text(scored), as_text(score.get("name")), value))


def _is_observation(value: Json) -> bool:
    return {"trace_id", "start_time", "type"} <= set(map(field_name, value))


def _read_observation(given: Json, trace: Json, into: Reading) -> None:
    observation = {field_name(key): value for key, value in given.items()}
    span = make_span(
        observation.get("trace_id") or trace.get("id"),
        observation.get("id"),
        observation.get("parent_observation_id"),
        observation.get("name"),
        as_time(observation.get("start_time")),
        dotted(as_object(as_object(observation.get("metadata")).get("attributes"))),
    )
    # Only a generation is a call. Any other observation's usage is a sum over those below it.
    span.kind = kind_of(observation.get("type")) or ("agent" if span.kind == "agent" else "other")
    span.conversation = as_text(observation.get("session_id") or trace.get("sessionId")) or span.conversation
    span.model = as_text(first(observation, "model", "provided_model_name")) or span.model
    span.usage = span.usage if span.usage.prompt_tokens else _usage(observation)
    into.spans.append(span)


def _usage(observation: Json) -> Usage:
    """Return the usage.

    Langfuse keeps each kind of token in a bucket of its own, so cached ones lie outside `input`.
    """
    if buckets := as_object(observation.get("usage_details")):
        return decode_buckets(buckets)
    return decode_usage(
        as_object(observation.get("usage"))
        or {
            "input": first(observation, "input_usage", "prompt_tokens"),
            "output": first(observation, "output_usage", "completion_tokens"),
        }
    )


def _page(value: Json) -> list[Json]:
    """Return what a page of an API holds, or else the value itself."""
    return objects(value.get("data")) or [value]
