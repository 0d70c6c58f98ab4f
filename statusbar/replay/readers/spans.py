"""OpenTelemetry spans in one form, from OTLP's JSON, Jaeger's, or a plain dump such as the SDK's `to_json`."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from statusbar.logs.node import Node


class Span(NamedTuple):
    trace: str
    id: str
    parent: str
    name: str
    start: float | None
    end: float | None
    failed: bool
    problem: str  # what the status says
    attributes: Node
    events: dict[str, dict[str, Any]]  # the attributes of the last event of each name


def holds_spans(record: Node) -> bool:
    exported = any(key in record for key in ("resourceSpans", "resource_spans", "scopeSpans"))
    exported |= "instrumentationLibrarySpans" in record or ("traceID" in record and "spans" in record)
    identified = any(key in record for key in ("spanId", "span_id", "spanID")) or "span_id" in record["context"]
    return exported or (identified and ("attributes" in record or "tags" in record))


def spans_in(record: Node) -> Iterator[Span]:
    groups = ("resourceSpans", "resource_spans", "scopeSpans", "scope_spans", "instrumentationLibrarySpans", "spans")
    if "resource" in record and len(record.fields) == 1:
        return
    if any(key in record for key in (*groups, "scope", "instrumentationLibrary")) and "name" not in record:
        for inner in record.first(*groups):
            yield from spans_in(inner)
    elif "operationName" in record:
        yield _jaeger(record)
    else:
        yield _span(record)


def _span(span: Node) -> Span:
    context, status = span["context"] or span, span["status"]
    parent = span.first("parentSpanId", "parent_span_id", "parent_id", "parent", "parentSpanContext")
    code = status.first("code", "status_code") if isinstance(status.value, dict) else status or span["status_code"]
    id = context.first("spanId", "span_id")
    if not id:
        raise id.wrong("a span's id")
    return Span(
        context.first("traceId", "trace_id").id,
        id.id,
        (parent.first("span_id", "spanId") if isinstance(parent.value, dict) else parent).id,
        span["name"].text,
        span.first("startTimeUnixNano", "start_time_unix_nano", "start_time", "startTime").time,
        span.first("endTimeUnixNano", "end_time_unix_nano", "end_time", "endTime").time,
        code.id == "2" or code.id.upper().endswith("ERROR"),
        (status.maybe("message") or status.maybe("description")).text,
        Node(_attributes(span["attributes"]), "attributes", span),
        {event["name"].text: _attributes(event["attributes"]) for event in span["events"]},
    )


def _jaeger(span: Node) -> Span:
    tags, start = _attributes(span["tags"]), span["startTime"].time
    events = [_attributes(entry["fields"]) for entry in span["logs"]]
    parents = (reference["spanID"].id for reference in span["references"] if reference["refType"].value == "CHILD_OF")
    return Span(
        span["traceID"].id,
        span["spanID"].id,
        next(parents, span["parentSpanID"].id),
        span["operationName"].text,
        start,
        start and start + span["duration"].number / 1e6,
        tags.get("otel.status_code") == "ERROR" or tags.get("error") in (True, "true"),
        str(tags.get("otel.status_description") or ""),
        Node(tags, "tags", span),
        {str(event.get("event")): event for event in events},
    )


def _attributes(attributes: Node) -> dict[str, Any]:
    if isinstance(attributes.value, list):
        return {entry["key"].name: _value(entry["value"]) for entry in attributes}
    return attributes.fields


def _value(value: Node) -> Any:
    """OTLP wraps each value in an object that names its type."""
    if not isinstance(value.value, dict):
        return value.value
    if array := value.first("arrayValue", "array_value"):
        return [_value(entry) for entry in array["values"]]
    if pairs := value.first("kvlistValue", "kvlist_value"):
        return _attributes(pairs["values"])
    return next(iter(value.fields.values()), None)
