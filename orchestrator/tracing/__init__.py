"""Spans, metrics and logs. The engine uses the host's providers; `configure` sets up ours."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from orchestrator.tracing.jaeger import Recording, record
    from orchestrator.tracing.providers import Tracing, configure

__all__ = ["Recording", "Tracing", "configure", "record"]

# The engine imports this package, and must not pay for the OpenTelemetry SDK.
_HOMES = {
    "Recording": "jaeger",
    "record": "jaeger",
    "Tracing": "providers",
    "configure": "providers",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
