"""Log lines that carry run, node and trace ids. Nothing here changes global settings."""

from __future__ import annotations

import logging
import os
import sys
from typing import TYPE_CHECKING, Any, cast

if TYPE_CHECKING:
    from structlog.typing import EventDict, FilteringBoundLogger, Processor


def logger(**ids: Any) -> FilteringBoundLogger:
    """A structlog logger whose lines carry `ids` and the ids of the span in which they are written.

    Lines follow the host's structlog configuration, else its `logging` handlers. With neither they
    go to stderr, as ORCHESTRATOR_LOG_LEVEL and ORCHESTRATOR_LOG_FORMAT say.
    """
    import structlog
    from structlog import processors

    chain: list[Processor]
    if structlog.is_configured():
        # As text, since structlog's own renderers show each frame's variables, keys among them.
        chain = [_add_trace_ids, processors.format_exc_info, *structlog.get_config()["processors"]]
        log = structlog.wrap_logger(None, chain, logger_factory_args=("orchestrator",))
        return cast("FilteringBoundLogger", log.bind(**ids))

    chain = [structlog.contextvars.merge_contextvars, _add_trace_ids, processors.format_exc_info]
    sink: Any = logging.getLogger("orchestrator")
    if sink.hasHandlers():
        level = sink.getEffectiveLevel() // 10 * 10
    else:
        sink = structlog.PrintLogger(sys.stderr)
        wanted = os.environ.get("ORCHESTRATOR_LOG_LEVEL", "").upper()
        level = logging.getLevelNamesMapping().get(wanted, logging.INFO)
        chain += [processors.add_log_level, processors.TimeStamper("iso")]
    if os.environ.get("ORCHESTRATOR_LOG_FORMAT", "").lower() == "json":
        chain.append(processors.JSONRenderer())
    else:
        # Values are shown by `repr`, so none can start a line or steer a terminal.
        order = ["timestamp", "level", "event"]
        chain.append(processors.KeyValueRenderer(key_order=order, drop_missing=True))
    filtering = structlog.make_filtering_bound_logger(min(level, logging.CRITICAL))
    log = structlog.wrap_logger(sink, chain, filtering)
    return cast("FilteringBoundLogger", log.bind(**ids))


def _add_trace_ids(_logger: Any, _method: str, line: EventDict) -> EventDict:
    if trace := sys.modules.get("opentelemetry.trace"):  # until it is imported there is no span
        span = trace.get_current_span().get_span_context()
        if span.is_valid:
            line.update(trace_id=f"{span.trace_id:032x}", span_id=f"{span.span_id:016x}")
    return line
