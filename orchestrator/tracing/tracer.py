"""One span for a run and one for each activation, named by the GenAI conventions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from opentelemetry import context, trace
from opentelemetry.trace import Link, Span, SpanContext, SpanKind, StatusCode, TraceFlags

from orchestrator.errors import describe
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.result import Result
from orchestrator.runtime.run import Run
from orchestrator.runtime.signals import Halt, Suspended, own_error
from orchestrator.tracing.spans import capture_content


@lru_cache(maxsize=1)
def _tracer_of(provider: trace.TracerProvider) -> trace.Tracer:
    return provider.get_tracer("orchestrator")


def _tracer() -> trace.Tracer:
    return _tracer_of(trace.get_tracer_provider())


def _error_text(error: Exception) -> str:
    # An error's text often quotes a prompt or a reply.
    return describe(error) if capture_content() else type(error).__name__


def _mark(span: Span, error: BaseException) -> None:
    if isinstance(error, Exception):
        error = own_error(error)
        span.set_attribute("error.type", type(error).__qualname__)
        span.set_status(StatusCode.ERROR, _error_text(error))
    else:
        kinds: dict[type, str] = {Halt: "stopped", Suspended: "suspended"}
        span.set_attribute("orchestrator.stop.kind", kinds.get(type(error), "cancelled"))


@contextmanager
def child_span(name: str, attributes: Mapping[str, Any], client: bool) -> Iterator[Span]:
    kind = SpanKind.CLIENT if client else SpanKind.INTERNAL
    span = _tracer().start_span(name, kind=kind, attributes=attributes)
    token = context.attach(trace.set_span_in_context(span))
    try:
        yield span
    except BaseException as error:
        _mark(span, error)
        raise
    finally:
        context.detach(token)
        span.end()


class RunTracer:
    """Each span is current while its work runs, so that parents follow from the context."""

    def __init__(self, run: Run) -> None:
        name = run.plan.name
        self._tracer = _tracer()
        self._ids = {"orchestrator.run_id": run.id}
        attributes = {"gen_ai.operation.name": "invoke_workflow", "gen_ai.workflow.name": name}
        if run.conversation is not None:
            attributes["gen_ai.conversation.id"] = run.conversation
        links = [
            Link(SpanContext(int(trace_id, 16), int(span_id, 16), True, TraceFlags(1)))
            for trace_id, span_id in run.earlier_spans
        ]
        self._span = self._tracer.start_span(
            f"invoke_workflow {name}", attributes=attributes | self._ids, links=links
        )
        self._token = context.attach(trace.set_span_in_context(self._span))
        ids = self._span.get_span_context()
        self.trace_id = trace.format_trace_id(ids.trace_id)
        self.span_id = trace.format_span_id(ids.span_id)

    @classmethod
    def start(cls, run: Run) -> RunTracer | None:
        """None if the SDK is switched off, as by OTEL_SDK_DISABLED."""
        return None if isinstance(_tracer(), trace.NoOpTracer) else cls(run)

    def started(self, activation: Activation) -> None:
        node, cause = activation.node, activation.cause
        attributes = {"orchestrator.node": node.name, **self._ids}
        if node.operation is not None:
            attributes["gen_ai.operation.name"] = node.operation
            if node.operation == "invoke_agent":
                attributes["gen_ai.agent.name"] = node.name
        causes = cause if isinstance(cause, list) else (cause,)
        links = [Link(span.get_span_context()) for span in causes if span is not None]
        span = activation.span = self._tracer.start_span(
            node.name, None, SpanKind.INTERNAL, attributes, links
        )
        activation.span_token = context.attach(trace.set_span_in_context(span))

    def recovering(self, activation: Activation, error: Exception, retrying: bool) -> None:
        details = {
            "exception.type": type(error).__qualname__,
            "exception.message": _error_text(error),
        }
        activation.span.add_event("retry" if retrying else "fallback", details)

    def ended(self, activation: Activation, error: BaseException | None) -> None:
        if error is not None:
            _mark(activation.span, error)
        context.detach(activation.span_token)
        activation.span.end()

    def finish(self, result: Result[Any], cause: BaseException | None) -> None:
        stop, usage, reason = result.stop, result.usage, result.stop.reason
        if isinstance(cause, Exception):
            self._span.set_attribute("error.type", type(cause).__qualname__)
            if not capture_content():
                reason = f"{stop.node or 'the run'} failed: {_error_text(cause)}"
        if stop.kind in ("failed", "stalled"):
            self._span.set_status(StatusCode.ERROR, reason)
        self._span.set_attributes(
            {
                "orchestrator.stop.kind": stop.kind,
                "orchestrator.stop.reason": reason,
                "orchestrator.steps": result.steps,
                "orchestrator.usage.tokens": usage.tokens,
                "orchestrator.usage.calls": usage.calls,
                "orchestrator.usage.cost": usage.cost,
            }
        )
        context.detach(self._token)
        self._span.end()
