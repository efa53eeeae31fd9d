"""Traces as Jaeger's interface and API export them."""

from __future__ import annotations

from collections.abc import Iterable

from handofftax.core.wire.content import objects
from handofftax.data.readers.fields import Object, as_text, as_time
from handofftax.data.readers.records import Reading
from handofftax.data.readers.spans import make_span

FORMAT = "Jaeger"


def matches(value: Object) -> bool:
    return any("traceID" in trace and "spans" in trace for trace in _traces(value)[:1])


def read(values: Iterable[Object], into: Reading) -> None:
    for trace in (trace for value in values for trace in _traces(value)):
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


def _traces(value: Object) -> list[Object]:
    return objects(value.get("data")) or [value]
