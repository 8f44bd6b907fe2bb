"""Keeping spans in memory, and writing them in the JSON that Jaeger's upload page reads."""

from __future__ import annotations

import math
import threading
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from typing import Any

from opentelemetry.sdk.trace import ReadableSpan, SpanProcessor
from opentelemetry.trace import SpanContext, StatusCode
from pydantic_core import to_json

from orchestrator.tracing.export import CAPACITY
from orchestrator.tracing.logs import logger
from orchestrator.tracing.providers import tracer_provider


class Recording:
    """The spans that ended during a `record` block: the last 131,072, if there were more."""

    def __init__(self) -> None:
        self.spans: deque[ReadableSpan] = deque(maxlen=CAPACITY)
        self.dropped = 0

    def traces(self) -> list[dict[str, Any]]:
        """Each trace as Jaeger's query service would give it, earliest first."""
        traces: defaultdict[int, list[ReadableSpan]] = defaultdict(list)
        for span in sorted(self.spans, key=lambda span: span.start_time or 0):
            traces[span.context.trace_id].append(span)
        return [_trace(spans) for spans in traces.values()]

    def to_json(self) -> str:
        """The text of a file for Jaeger's upload page."""
        return to_json({"data": self.traces()}).decode()


class _Recorder(SpanProcessor):
    """Feeds the open recordings. There is one, because a provider cannot remove a processor."""

    def __init__(self) -> None:
        self.recordings: list[Recording] = []
        self.lock = threading.Lock()

    def on_end(self, span: ReadableSpan) -> None:
        with self.lock:
            for recording in self.recordings:
                recording.dropped += len(recording.spans) == recording.spans.maxlen
                recording.spans.append(span)


@cache
def _recorder() -> _Recorder:
    recorder = _Recorder()
    tracer_provider().add_span_processor(recorder)
    return recorder


@contextmanager
def record() -> Iterator[Recording]:
    """Keep every span that ends in this process during the block. No collector is needed.

    Like `configure`, this sets the global tracer provider if the host has set none.
    """
    recorder, recording = _recorder(), Recording()
    with recorder.lock:
        recorder.recordings.append(recording)
    try:
        yield recording
    finally:
        with recorder.lock:
            recorder.recordings.remove(recording)
        if recording.dropped:
            logger().warning("the recording lacks its earliest spans", count=recording.dropped)


def _trace(spans: list[ReadableSpan]) -> dict[str, Any]:
    """Jaeger labels and colours a row by its service, so each speaker is shown as one."""
    resource = dict(spans[0].resource.attributes)
    service = str(resource.pop("service.name", ""))
    callers = {span.parent.span_id for span in spans if span.parent and _is_model_call(span)}
    speakers: dict[int, str] = {}
    processes = {service: "p1"}
    rows = []
    for span in spans:  # parents start first
        node = (span.attributes or {}).get("orchestrator.node")
        if node and span.context.span_id in callers:
            speakers[span.context.span_id] = str(node)
        elif not node and span.parent and span.parent.span_id in speakers:
            speakers[span.context.span_id] = speakers[span.parent.span_id]
        name = speakers.get(span.context.span_id, service)
        process = processes.setdefault(name, f"p{len(processes) + 1}")
        rows.append(_span(span) | {"processID": process})
    tags = _tags(resource)
    return {
        "traceID": rows[0]["traceID"],
        "spans": rows,
        "processes": {key: {"serviceName": name, "tags": tags} for name, key in processes.items()},
    }


def _is_model_call(span: ReadableSpan) -> bool:
    return (span.attributes or {}).get("gen_ai.operation.name") == "chat"


def _span(span: ReadableSpan) -> dict[str, Any]:
    assert span.context and span.start_time and span.end_time
    attributes = {**(span.attributes or {}), "span.kind": span.kind.name.lower()}
    if span.status.status_code is StatusCode.ERROR:
        attributes |= {"error": True, "otel.status_code": "ERROR"}
        if span.status.description:
            attributes["otel.status_description"] = span.status.description
    references = [{"refType": "CHILD_OF", **_ids(span.parent)}] if span.parent else []
    references += [{"refType": "FOLLOWS_FROM", **_ids(link.context)} for link in span.links]
    start = span.start_time // 1000
    return {
        **_ids(span.context),
        "operationName": _title(span),
        "references": references,
        "startTime": start,
        "duration": span.end_time // 1000 - start,
        "tags": _tags(attributes),
        "logs": [
            {
                "timestamp": event.timestamp // 1000,
                "fields": _tags({"event": event.name, **(event.attributes or {})}),
            }
            for event in span.events
        ],
    }


def _title(span: ReadableSpan) -> str:
    """Jaeger's timeline shows no attributes and cuts long names, so a call's tokens come early."""
    usage = span.attributes or {}
    read, written = (usage.get(f"gen_ai.usage.{way}_tokens") for way in ("input", "output"))
    if not _is_model_call(span) or read is None or written is None:
        return span.name
    return f"chat {read} tokens in, {written} out: {span.name.removeprefix('chat ')}"


def _ids(context: SpanContext) -> dict[str, str]:
    return {"traceID": f"{context.trace_id:032x}", "spanID": f"{context.span_id:016x}"}


def _tags(attributes: Mapping[str, Any]) -> list[dict[str, Any]]:
    return [_tag(key, value) for key, value in attributes.items()]


def _tag(key: str, value: Any) -> dict[str, Any]:
    if isinstance(value, bool):
        kind = "bool"
    elif isinstance(value, int):
        kind = "int64"
    elif isinstance(value, float) and math.isfinite(value):
        kind = "float64"
    elif isinstance(value, str):
        kind, value = "string", value.encode(errors="backslashreplace").decode()
    else:
        kind, value = "string", to_json(value, fallback=str, bytes_mode="base64").decode()
    return {"key": key, "type": kind, "value": value}
