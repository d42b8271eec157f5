"""Spans in OTLP: as JSON lines for a file, and as protobuf over HTTP for a collector."""

import json
import logging
from collections.abc import Iterator, Sequence
from logging.handlers import BufferingHandler
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from nightcrew.core.errors import BadInput, Unavailable
from nightcrew.core.text import one_line
from nightcrew.host.extras import how_to_add
from nightcrew.views.trace.spans import Attribute, Attributes, Span

if TYPE_CHECKING:
    from opentelemetry.sdk.trace import ReadableSpan

_NAME = "nightcrew"
_BATCH = 500  # The collector's file receiver takes lines of up to 1 MiB.
_INTERNAL, _CLIENT, _ERROR = 1, 3, 2


def _batches(spans: Sequence[Span]) -> Iterator[Sequence[Span]]:
    return (spans[at : at + _BATCH] for at in range(0, len(spans), _BATCH))


def json_lines(spans: Sequence[Span]) -> Iterator[str]:
    resource = {"attributes": _pairs({"service.name": _NAME})}
    for batch in _batches(spans):
        scope = {"scope": {"name": _NAME}, "spans": list(map(_as_json, batch))}
        request = {"resourceSpans": [{"resource": resource, "scopeSpans": [scope]}]}
        yield json.dumps(request, separators=(",", ":")) + "\n"


def _as_json(span: Span) -> dict[str, object]:
    """Ids are hex here, unlike in protobuf's own JSON."""
    return {
        "traceId": span.trace_id,
        "spanId": span.id,
        "parentSpanId": span.parent or "",
        "name": span.name,
        "kind": _CLIENT if span.client else _INTERNAL,
        "startTimeUnixNano": str(span.start),
        "endTimeUnixNano": str(span.end),
        "attributes": _pairs(span.attributes),
        "events": [
            {"timeUnixNano": str(at), "name": name, "attributes": _pairs(attributes)}
            for at, name, attributes in span.events
        ],
        "status": {} if span.error is None else {"code": _ERROR, "message": span.error},
    }


def _pairs(attributes: Attributes) -> list[dict[str, object]]:
    return [{"key": key, "value": _value(value)} for key, value in attributes.items()]


def _value(value: Attribute) -> dict[str, object]:
    match value:
        case bool():
            return {"boolValue": value}
        case int():
            return {"intValue": str(value)}
        case float():
            return {"doubleValue": value}
        case str():
            return {"stringValue": value}
        case tuple():
            return {"arrayValue": {"values": list(map(_value, value))}}


def traces_url(written: str) -> str:
    """A bare address gets OTLP's usual path."""
    try:
        url = urlsplit(written)
        usable = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise BadInput(
            f"`{one_line(written)}` is not the URL of an OTLP/HTTP endpoint. "
            "Write it like http://localhost:4318."
        )
    return written if url.path.strip("/") else url._replace(path="/v1/traces").geturl()


def send(spans: Sequence[Span], url: str) -> None:
    """The SDK retries, and takes headers and certificates from its usual variables."""
    try:
        from opentelemetry.exporter.otlp.proto.http import trace_exporter
        from opentelemetry.sdk.trace.export import SpanExportResult
    except ImportError:
        raise Unavailable(
            "Sending spans needs the OpenTelemetry SDK, though `--otlp-file` does not. "
            + how_to_add("otel")
        ) from None
    # The exporter gives its reasons only to the log.
    log, captured = logging.getLogger(trace_exporter.__name__), BufferingHandler(capacity=1_000)
    log.addHandler(captured)
    exporter, sent = trace_exporter.OTLPSpanExporter(endpoint=url), 0
    try:
        for batch in _batches(spans):
            if exporter.export(list(_for_sdk(batch))) is not SpanExportResult.SUCCESS:
                reasons = " ".join(record.getMessage() for record in captured.buffer[-2:])
                raise Unavailable(
                    f"{urlsplit(url).netloc.rpartition('@')[2]} took {sent:,} of {len(spans):,} "
                    f"spans. It must speak OTLP over HTTP, not gRPC. {one_line(reasons, 500)}"
                )
            sent += len(batch)
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]
        log.removeHandler(captured)


def _for_sdk(spans: Sequence[Span]) -> Iterator["ReadableSpan"]:
    from opentelemetry.sdk.resources import Resource
    from opentelemetry.sdk.trace import Event, ReadableSpan
    from opentelemetry.sdk.util.instrumentation import InstrumentationScope
    from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode

    resource, scope = Resource({"service.name": _NAME}), InstrumentationScope(_NAME)
    for span in spans:
        trace_id = int(span.trace_id, 16)
        yield ReadableSpan(
            name=span.name,
            context=SpanContext(trace_id, int(span.id, 16), is_remote=False),
            parent=SpanContext(trace_id, int(span.parent, 16), False) if span.parent else None,
            resource=resource,
            instrumentation_scope=scope,
            kind=SpanKind.CLIENT if span.client else SpanKind.INTERNAL,
            start_time=span.start,
            end_time=span.end,
            attributes=span.attributes,
            events=[Event(name, attributes, at) for at, name, attributes in span.events],
            status=Status() if span.error is None else Status(StatusCode.ERROR, span.error),
        )
