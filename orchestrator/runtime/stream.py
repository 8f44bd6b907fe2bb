"""A run's events, handed to one reader with back-pressure."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import asdict
from types import TracebackType
from typing import TYPE_CHECKING, Any, Generic, Self

import anyio
import anyio.from_thread
from anyio.lowlevel import checkpoint_if_cancelled

from orchestrator import events
from orchestrator.errors import InputError, RunError, describe
from orchestrator.runtime.activation import Activation
from orchestrator.runtime.crew import Crew
from orchestrator.runtime.markers import DROP
from orchestrator.runtime.places import place_in
from orchestrator.runtime.question import Question
from orchestrator.runtime.result import Out, Result
from orchestrator.runtime.signals import Halt, Suspended

if TYPE_CHECKING:
    from orchestrator.runtime.run import Run

BUFFER = 64  # events that a run may be ahead of its reader


class Feed:
    """The run's end of a stream. Adding an event never waits; the run waits in `room`."""

    def __init__(self) -> None:
        self._events: deque[events.Event] = deque()
        self._thread = threading.get_ident()
        self._arrival: anyio.Event | None = None
        self._queue = anyio.CapacityLimiter(1)
        self._drained: anyio.Event | None = None
        self._closed = False

    def _put(self, event: events.Event) -> None:
        if not self._closed:
            self._events.append(event)
            if self._arrival is not None:
                self._arrival.set()
                self._arrival = None

    async def room(self) -> None:
        if len(self._events) >= BUFFER:
            async with place_in(self._queue):  # only the first in line is woken
                while len(self._events) >= BUFFER:
                    self._drained = anyio.Event()
                    await self._drained.wait()

    async def take(self) -> events.Event | None:
        """The next event, or None after the last."""
        while not self._events:
            if self._closed:
                return None
            self._arrival = self._arrival or anyio.Event()
            await self._arrival.wait()
        if self._drained is not None and len(self._events) <= BUFFER // 2:
            self._drained.set()
            self._drained = None
        return self._events.popleft()

    def close(self) -> None:
        self._closed = True
        if self._arrival is not None:
            self._arrival.set()

    def run_started(self, run: Run) -> None:
        self._put(events.RunStarted(run_id=run.id, flow=run.plan.name))

    def run_finished(self, result: Result[Any]) -> None:
        stop = result.stop
        output = result.output if stop.kind == "completed" else None
        self._put(
            events.RunFinished(
                run_id=result.run_id,
                kind=stop.kind,
                reason=stop.reason,
                output=output,
                usage=result.usage.as_dict(),
            )
        )

    def started(self, activation: Activation) -> None:
        self._put(events.NodeStarted(**place_of(activation)))

    def finished(self, activation: Activation, output: Any) -> None:
        targets = [] if activation.edge is None else activation.edge.target_names
        self._put(
            events.NodeFinished(
                **place_of(activation),
                output=None if output is DROP else output,
                targets=targets + [target.name for target, _ in activation.sends],
                seconds=time.time() - activation.started,
            )
        )

    def failed(self, activation: Activation, error: Exception, retrying: bool) -> None:
        self._put(
            events.NodeFailed(**place_of(activation), error=describe(error), retrying=retrying)
        )

    def text(self, activation: Activation, text: str, restart: bool) -> None:
        self._put(events.TextDelta(**place_of(activation), text=text, restart=restart))

    def asked(self, activation: Activation, question: Question) -> None:
        self._put(events.QuestionAsked(**place_of(activation) | asdict(question)))

    def emitted(self, activation: Activation, value: Any) -> None:
        event = events.Emitted(**place_of(activation), value=value)
        if threading.get_ident() == self._thread:
            self._put(event)
        elif not self._closed:
            with suppress(RuntimeError):  # the thread was abandoned, and its loop has closed
                anyio.from_thread.run(self._put_and_wait, event)

    async def _put_and_wait(self, event: events.Event) -> None:
        self._put(event)
        await self.room()


def place_of(activation: Activation) -> dict[str, Any]:
    scope = activation.scope
    return {
        "run_id": scope.run.id,
        "node": activation.node.name,
        "activation": activation.key,
        "parent": None if scope.parent is None else scope.parent.key,
        "depth": scope.depth,
        "leaf": activation.node.leaf,
    }


class Stream(Generic[Out]):
    """A run and its events: `async with flow.stream(...) as run: async for event in run: ...`.

    Leaving the block cancels the run. If the run fails, the iteration raises after its last event.
    """

    def __init__(self, run: Run, execute: Callable[[], Awaitable[Result[Out]]]) -> None:
        self._run, self._execute = run, execute
        self._result: Result[Out] | None = None
        self._error: BaseException | None = None

    @property
    def run_id(self) -> str:
        """The id of the run, known before its first event."""
        return self._run.id

    @property
    def result(self) -> Result[Out]:
        """The result, once the events have ended. That of a failed run holds the work so far."""
        if self._result is None:
            raise InputError("the run has not ended: read its events to the end first")
        return self._result

    async def __aenter__(self) -> Self:
        self._feed = Feed()
        self._run.stream_to(self._feed)
        self._crew = await Crew().__aenter__()
        self._crew.spawn(self._produce)
        return self

    async def _produce(self) -> None:
        try:
            self._result = await self._execute()
        except (Exception, Halt, Suspended) as error:
            self._error = error
            if isinstance(error, RunError):
                self._result = error.result
        finally:
            self._feed.close()

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> bool:
        self._feed.close()
        self._crew.dismiss()
        return await self._crew.__aexit__(kind, error, traceback)

    def __aiter__(self) -> Self:
        if not hasattr(self, "_feed"):
            raise InputError("a stream needs a block: async with flow.stream(...) as run: ...")
        return self

    async def __anext__(self) -> events.Event:
        if (event := await self._feed.take()) is not None:
            return event
        await checkpoint_if_cancelled()  # so that a cancellation is not taken for the end
        error, self._error = self._error, None
        raise error or StopAsyncIteration
