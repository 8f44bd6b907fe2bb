"""Sending spans in the background, so that none is lost unnoticed and no run waits for them."""

from __future__ import annotations

import logging
import os
import threading
from collections.abc import Sequence

from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import BatchSpanProcessor, SpanExporter, SpanExportResult

from orchestrator.tracing.logs import logger

CAPACITY = 2**17
"""Spans that may wait: a burst of 100,000, with room for their parents."""

# How long the exit waits for the next batch to be taken: by a collector that has never answered,
# and by one that has. The second outlasts the exporter's own time-out of 10 s.
FIRST_ANSWER_SECONDS = 3.0
NEXT_ANSWER_SECONDS = 12.0


class _Tally(SpanExporter, logging.Filter):
    """Counts what an exporter delivers, and reads its log lines for the cause of a failure."""

    def __init__(self, exporter: SpanExporter) -> None:
        logging.Filter.__init__(self)
        self._exporter = exporter
        self.changed = threading.Condition()
        self.sent = self.failed = 0
        self.unreachable = self.closed = False
        self.cause = "it does not answer"
        self._log = logging.getLogger(type(exporter).__module__)
        self._log.addFilter(self)

    def filter(self, record: logging.LogRecord) -> bool:
        if self.closed or record.levelno < logging.WARNING:
            return not self.closed
        with self.changed:
            if any(isinstance(argument, Exception) for argument in record.args or ()):
                self.unreachable, self.cause = True, "it cannot be reached"
                self.changed.notify_all()
            elif record.args:
                self.cause = record.getMessage()
        # One line for the whole outage is ours to write, in place of one for every retry.
        return False

    def export(self, spans: Sequence[ReadableSpan]) -> SpanExportResult:
        if self.closed:
            return SpanExportResult.FAILURE
        result = SpanExportResult.FAILURE
        try:
            result = self._exporter.export(spans)
        finally:
            with self.changed:
                if result is SpanExportResult.SUCCESS:
                    self.sent += len(spans)
                    self.unreachable = False
                else:
                    if not self.failed and not self.closed:
                        logger().warning("the collector is not taking spans", cause=self.cause)
                    self.failed += len(spans)
                self.changed.notify_all()
        return result

    def shutdown(self) -> None:
        self._exporter.shutdown()
        self._log.removeFilter(self)


class SpanQueue(BatchSpanProcessor):
    """The SDK's batch processor with a deep queue, a count of losses, and a bounded shutdown."""

    def __init__(self, exporter: SpanExporter) -> None:
        self._capacity = int(os.environ.get("OTEL_BSP_MAX_QUEUE_SIZE") or CAPACITY)
        self._tally = _Tally(exporter)
        self._lock = threading.Lock()
        self._accepted = self._overflow = 0
        super().__init__(
            self._tally,
            max_queue_size=self._capacity,
            max_export_batch_size=min(
                int(os.environ.get("OTEL_BSP_MAX_EXPORT_BATCH_SIZE") or 512), self._capacity
            ),
            schedule_delay_millis=float(os.environ.get("OTEL_BSP_SCHEDULE_DELAY") or 1000),
        )
        # The SDK's flush cannot be timed out, so a thread does it. Python starts none at exit.
        self._closing = threading.Event()
        threading.Thread(target=self._flush_on_close, name="span-flush", daemon=True).start()

    @property
    def dropped(self) -> int:
        """Spans that did not fit, that the collector refused, or that were left at shutdown."""
        tally = self._tally
        return self._overflow + (self._accepted - tally.sent if tally.closed else tally.failed)

    @property
    def _waiting(self) -> int:
        return self._accepted - self._tally.sent - self._tally.failed

    def on_end(self, span: ReadableSpan) -> None:
        if not (span.context and span.context.trace_flags.sampled) or self._tally.closed:
            return
        with self._lock:
            if self._waiting >= self._capacity:
                self._overflow += 1
                if self._overflow == 1:
                    logger().warning("the span queue is full", capacity=self._capacity)
                return
            self._accepted += 1
        super().on_end(span)

    def _flush_on_close(self) -> None:
        self._closing.wait()
        self.force_flush()

    def shutdown(self, timeout_millis: float = 0) -> None:
        """Wait for as long as the collector keeps taking spans, then log how many were lost."""
        tally = self._tally
        if tally.closed:
            return
        with tally.changed:
            self._closing.set()
            failed_before = tally.failed
            while self._waiting and not tally.unreachable and tally.failed == failed_before:
                if not tally.changed.wait(
                    NEXT_ANSWER_SECONDS if tally.sent else FIRST_ANSWER_SECONDS
                ):
                    break
            tally.closed = True
        if self.dropped:
            cause = "the queue was full" if self.dropped == self._overflow else tally.cause
            logger().warning("spans were dropped", count=self.dropped, cause=cause)
        if not self._waiting:  # else this would wait for the request that is stuck
            super().shutdown()  # type: ignore[no-untyped-call]
