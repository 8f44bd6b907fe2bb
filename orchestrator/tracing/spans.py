"""Spans for the host's OpenTelemetry provider. Without one, nothing is imported or made."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from opentelemetry.trace import Span

    from orchestrator.runtime.result import Result
    from orchestrator.runtime.run import Run
    from orchestrator.tracing.tracer import RunTracer

CAPTURE_VARIABLE = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT"
_NO_SPAN = nullcontext(None)


def recording() -> bool:
    """Whether the host has set a tracer provider."""
    trace = sys.modules.get("opentelemetry.trace")
    return trace is not None and not isinstance(
        trace.get_tracer_provider(), (trace.ProxyTracerProvider, trace.NoOpTracerProvider)
    )


def capture_content() -> bool:
    """Whether the user has asked for prompts and replies in spans."""
    setting = os.environ.get(CAPTURE_VARIABLE, "").strip().lower()
    return setting in ("true", "1", "span_only", "span_and_event")


@cache
def _loaded(module: str) -> Any:
    return import_module(f"orchestrator.tracing.{module}")


def child_span(
    name: str,
    attributes: Mapping[str, Any] | Callable[[], Mapping[str, Any]],
    *,
    client: bool = False,
) -> AbstractContextManager[Span | None]:
    """A span under the current one for the length of a `with` block, or None if tracing is off."""
    if not recording():
        return _NO_SPAN
    span: AbstractContextManager[Span] = _loaded("tracer").child_span(
        name, attributes() if callable(attributes) else attributes, client
    )
    return span


def start_run(run: Run) -> RunTracer | None:
    tracer: RunTracer | None = _loaded("tracer").RunTracer.start(run) if recording() else None
    return tracer


def measure_run(run: Run, result: Result[Any]) -> None:
    _loaded("metrics").run_finished(run.plan.name, result.stop.kind, run.elapsed(), result.steps)
