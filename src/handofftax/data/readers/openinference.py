"""One record a span, as Phoenix exports OpenInference and as OpenTelemetry's console exporter prints."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.core.wire.content import objects
from handofftax.core.wire.usage import dotted
from handofftax.data.readers.fields import Object, as_object, as_time, first
from handofftax.data.readers.records import Reading
from handofftax.data.readers.spans import kind_of, make_span

FORMAT = "OpenInference or OpenTelemetry spans"


def matches(value: Object) -> bool:
    return any(
        "context.trace_id" in s or "trace_id" in as_object(s.get("context")) for s in _spans(value)[:1]
    )


def read(values: Iterable[Object], into: Reading) -> None:
    for record in (span for value in values for span in _spans(value)):
        flat = dotted(record | {"attributes": as_object(record.get("attributes"))})
        attributes = {key.removeprefix("attributes."): value for key, value in flat.items()}
        span = make_span(
            flat.get("context.trace_id"),
            first(flat, "context.span_id", "span_id"),
            flat.get("parent_id"),
            flat.get("name"),
            as_time(flat.get("start_time")),
            attributes,
        )
        span.kind = span.kind or kind_of(flat.get("span_kind"))
        into.spans.append(span)


def _spans(value: Object) -> list[Object]:
    return objects(first(value, "data", "spans")) or [value]
