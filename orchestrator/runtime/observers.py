"""Tells the journal, the tracer, the streams and the policies what each activation does."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from orchestrator.runtime.activation import Activation
from orchestrator.runtime.signals import Failed, own_error

if TYPE_CHECKING:
    from orchestrator.runtime.run import Run


class Observers:
    """A run has none unless something consumes what they make."""

    def __init__(self, run: Run) -> None:
        self._recorder, self._tracer = run.recorder, run.tracer
        self._streams, self._watches = run.streams, run.watches

    async def starting(self, activation: Activation) -> None:
        if self._recorder is not None:
            self._recorder.starting(activation)
        activation.started = time.time()
        if self._tracer is not None:
            self._tracer.started(activation)
        for stream in self._streams:
            stream.started(activation)
            await stream.room()

    async def finishing(self, activation: Activation, output: Any) -> Sequence[Activation]:
        if activation.signals:
            raise activation.signal()
        recorder = self._recorder
        if recorder is not None and (replay := recorder.replay) is not None:
            await replay.await_turn(activation)
        try:
            ready = activation.scope.settle(activation, output)
        except Failed:
            self._show_policies(activation, output)  # an output that ends the run needs no edge
            raise
        # No await lies between a decision and its record, so records are in order of decision.
        if recorder is not None:
            recorder.finished(activation, output)
        for stream in self._streams:
            stream.finished(activation, output)
        if self._tracer is not None:
            self._tracer.ended(activation, None)
        activation.started = 0.0
        self._show_policies(activation, output)
        if recorder is not None:
            await recorder.commit(activation)
        return ready

    def _show_policies(self, activation: Activation, output: Any) -> None:
        for watch in self._watches:
            watch.see(activation, output)

    def recovering(self, activation: Activation, error: Exception, *, retrying: bool) -> None:
        if self._recorder is not None and retrying:
            self._recorder.retrying(activation)
        if self._tracer is not None:
            self._tracer.recovering(activation, error, retrying)
        for stream in self._streams:
            stream.failed(activation, error, retrying)

    async def interrupted(self, activation: Activation, error: BaseException) -> None:
        if not activation.started:
            return
        if self._tracer is not None:
            self._tracer.ended(activation, error)
        if isinstance(error, Failed):
            for stream in self._streams:
                stream.failed(activation, own_error(error), retrying=False)
        if self._recorder is not None:
            await self._recorder.interrupted(activation, error)
