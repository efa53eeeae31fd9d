"""Langfuse: a downloaded trace, the API's pages, and exports of observations."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.core.usage import Usage
from handofftax.core.wire import decode_usage
from handofftax.core.wire.content import objects
from handofftax.core.wire.usage import dotted
from handofftax.data.files import field_name
from handofftax.data.readers.fields import Object, as_object, as_text, as_time, first
from handofftax.data.readers.records import Reading, Score
from handofftax.data.readers.spans import kind_of, make_span

FORMAT = "Langfuse"


def matches(value: Object) -> bool:
    value = (objects(value.get("data")) or [value])[0]
    return isinstance(value.get("observations"), list) or _is_observation(value)


def read(values: Iterable[Object], into: Reading) -> None:
    for item in (item for value in values for item in objects(value.get("data")) or [value]):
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


def _is_observation(value: Object) -> bool:
    return {"trace_id", "start_time", "type"} <= set(map(field_name, value))


def _read_observation(given: Object, trace: Object, into: Reading) -> None:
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


def _usage(observation: Object) -> Usage:
    """Langfuse keeps each kind of token in a bucket of its own, so that cached ones lie outside `input`."""
    if buckets := as_object(observation.get("usage_details")):
        return decode_usage(buckets, cache_apart=True)
    return decode_usage(
        as_object(observation.get("usage"))
        or {
            "input": first(observation, "input_usage", "prompt_tokens"),
            "output": first(observation, "output_usage", "completion_tokens"),
        }
    )
