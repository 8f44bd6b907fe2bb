"""Spans, metrics and logs. The engine uses the host's providers; `configure` sets up ours."""

from typing import TYPE_CHECKING

from orchestrator.lazy import lazy_exports

if TYPE_CHECKING:
    from orchestrator.tracing.jaeger import Recording as Recording
    from orchestrator.tracing.jaeger import record as record
    from orchestrator.tracing.providers import Tracing as Tracing
    from orchestrator.tracing.providers import configure as configure
else:
    _EXPORTS = {"jaeger": ["Recording", "record"], "providers": ["Tracing", "configure"]}
    __getattr__, __dir__, __all__ = lazy_exports(__name__, _EXPORTS)
