"""OpenTelemetry's JSON, from a collector's file exporter or from Tempo."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.core.wire.content import objects
from handofftax.data.readers.fields import Object, as_object, as_text, as_time, first
from handofftax.data.readers.records import Reading
from handofftax.data.readers.spans import make_span

FORMAT = "OTLP"


def matches(value: Object) -> bool:
    return any(map(_scopes, _resources(value)))


def read(values: Iterable[Object], into: Reading) -> None:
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


def _resources(value: Object) -> list[Object]:
    value = as_object(first(value, "trace", "result")) or value
    return objects(first(value, "resourceSpans", "resource_spans", "batches"))


def _scopes(resource: Object) -> list[Object]:
    return objects(first(resource, "scopeSpans", "scope_spans", "instrumentationLibrarySpans"))
