"""OpenTelemetry providers for a script or the command, from the standard OTEL_* variables."""

from __future__ import annotations

import atexit
import os
import sys
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, Self

from orchestrator.errors import InputError

if TYPE_CHECKING:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.trace import TracerProvider

    from orchestrator.tracing.export import SpanQueue

# The SDK keeps 128 links, and a wide join has one for each branch.
MAX_LINKS = 10_000
METRICS_EXIT_MILLISECONDS = 2_000


@dataclass
class Tracing:
    """What `configure` has set up. It shuts down at exit, or at the end of a `with` block."""

    _queues: list[SpanQueue] = field(default_factory=list)
    _meters: MeterProvider | None = None

    @property
    def exporting(self) -> bool:
        """Whether spans are sent anywhere."""
        return bool(self._queues)

    @property
    def dropped(self) -> int:
        """How many spans have been lost."""
        return sum(queue.dropped for queue in self._queues)

    def shutdown(self) -> None:
        """Send what is left. This blocks, but not for long if the collector is down."""
        for queue in self._queues:
            queue.shutdown()
        meters, self._meters = self._meters, None
        if meters is not None:
            with suppress(Exception):  # the SDK raises if the collector is late, and logs why
                meters.shutdown(METRICS_EXIT_MILLISECONDS)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.shutdown()


@cache
def configure() -> Tracing:
    """Export spans, and metrics if asked, as the OTEL_* variables say. Later calls do nothing.

    Nothing is sent anywhere unless a variable names an endpoint or an exporter. This sets the
    process's global providers, so it is for scripts: a service with its own needs no call.
    """
    tracing = Tracing()
    if _setting("SDK_DISABLED") == "true":
        return tracing
    # The general endpoint turns on no metrics, because it is often Jaeger's, which takes none.
    spans = _exporters("TRACES", "EXPORTER_OTLP_TRACES_ENDPOINT", "EXPORTER_OTLP_ENDPOINT")
    metrics = _exporters("METRICS", "EXPORTER_OTLP_METRICS_ENDPOINT")
    try:
        for name in spans:
            tracing._queues.append(_export_spans(name))
        if metrics:
            tracing._meters = _export_metrics(metrics)
    except InputError:
        raise
    except ValueError as error:
        raise InputError(f"an OTEL_* variable has a bad value: {error}") from error
    atexit.register(tracing.shutdown)
    return tracing


def tracer_provider() -> TracerProvider:
    """The global SDK provider, which is made now if the host has set none."""
    from opentelemetry import trace
    from opentelemetry.sdk.trace import SpanLimits, TracerProvider

    if isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider):
        limits = SpanLimits(max_links=None if _setting("SPAN_LINK_COUNT_LIMIT") else MAX_LINKS)
        trace.set_tracer_provider(TracerProvider(resource=_resource(), span_limits=limits))
    provider = trace.get_tracer_provider()
    if not isinstance(provider, TracerProvider):
        raise InputError(f"the tracer provider is a {type(provider).__name__}, not the SDK's")
    return provider


def _setting(name: str) -> str:
    return os.environ.get(f"OTEL_{name}", "").strip().lower()


def _exporters(signal: str, *endpoints: str) -> list[str]:
    for variable in endpoints:
        if _setting(variable) and not _setting(variable).startswith(("http://", "https://")):
            raise InputError(f"OTEL_{variable} must start with http:// or https://")
    default = "otlp" if any(map(_setting, endpoints)) else "none"
    names = {name.strip() for name in (_setting(f"{signal}_EXPORTER") or default).split(",")}
    if not names <= {"otlp", "console", "none"}:
        raise InputError(f"OTEL_{signal}_EXPORTER must be otlp, console or none")
    return sorted(names - {"none"})


def _otlp(signal: str, module: str) -> Any:
    """The module of the OTLP exporter for the chosen protocol."""
    protocol = _setting(f"EXPORTER_OTLP_{signal}_PROTOCOL") or _setting("EXPORTER_OTLP_PROTOCOL")
    transport = {"": "http", "http/protobuf": "http", "grpc": "grpc"}.get(protocol)
    if transport is None:
        raise InputError(f"the OTLP protocol must be http/protobuf or grpc, not {protocol!r}")
    try:
        return import_module(f"opentelemetry.exporter.otlp.proto.{transport}.{module}")
    except ImportError as error:
        package = f"opentelemetry-exporter-otlp-proto-{transport}"
        raise InputError(f"OTLP over {transport} needs: pip install {package}") from error


def _resource() -> Any:
    from opentelemetry.sdk.resources import Resource

    named = _setting("SERVICE_NAME") or "service.name=" in _setting("RESOURCE_ATTRIBUTES")
    return Resource.create({} if named else {"service.name": "orchestrator"})


def _export_spans(name: str) -> SpanQueue:
    from opentelemetry.sdk.trace.export import ConsoleSpanExporter

    from orchestrator.tracing.export import SpanQueue

    queue = SpanQueue(
        _otlp("TRACES", "trace_exporter").OTLPSpanExporter()
        if name == "otlp"
        else ConsoleSpanExporter(out=sys.stderr)
    )
    tracer_provider().add_span_processor(queue)
    return queue


def _export_metrics(names: list[str]) -> MeterProvider:
    from opentelemetry.metrics import set_meter_provider
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import (
        ConsoleMetricExporter,
        PeriodicExportingMetricReader,
    )

    readers = [
        PeriodicExportingMetricReader(
            _otlp("METRICS", "metric_exporter").OTLPMetricExporter()
            if name == "otlp"
            else ConsoleMetricExporter(out=sys.stderr)
        )
        for name in names
    ]
    provider = MeterProvider(readers, _resource(), shutdown_on_exit=False)
    set_meter_provider(provider)
    return provider
