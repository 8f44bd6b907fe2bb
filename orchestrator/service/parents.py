"""The span of a run's caller, as a W3C `traceparent` that can wait in a journal."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from orchestrator.tracing import spans


def parent_of(traceparent: str | None) -> str | None:
    """`traceparent` if it is valid, else that of the current span. None if tracing is off."""
    if not spans.recording():
        return None
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    propagator = TraceContextTextMapPropagator()
    carrier: dict[str, str] = {}
    propagator.inject(carrier, propagator.extract({"traceparent": traceparent or ""}) or None)
    return carrier.get("traceparent")


@contextmanager
def under(traceparent: str | None) -> Iterator[None]:
    """Spans that start in the block are children of `traceparent`, or roots if it is None."""
    if not spans.recording():
        yield
        return
    from opentelemetry import context
    from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

    parent = TraceContextTextMapPropagator().extract({"traceparent": traceparent or ""})
    token = context.attach(parent)
    try:
        yield
    finally:
        context.detach(token)
